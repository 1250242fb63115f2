//! A seeded mutation fuzzer for the parsers that Threadline has of its own.
//!
//! It has no coverage to steer by. It starts from valid samples, and its mutations know JSON, the
//! marks of each format, and that repeating a fragment is how a parser is made slow.

mod agent;
mod loopback;
mod mcp;
mod model;
mod mutate;
mod slack;
mod telegram;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// `Err` names the invariant that the input breaks.
type Verdict = Result<(), &'static str>;
type Check = Box<dyn Fn(&[u8]) -> Verdict>;

pub struct Target {
    pub name: &'static str,
    samples: Vec<Vec<u8>>,
    check: Check,
}

#[derive(Debug)]
pub struct Finding {
    pub flaw: &'static str,
    pub input: Vec<u8>,
}

pub fn targets() -> Vec<Target> {
    [slack::targets(), telegram::targets(), agent::targets(), model::targets(), mcp::targets()]
        .into_iter()
        .flatten()
        .collect()
}

impl Target {
    fn new<S: Into<Vec<u8>>>(
        name: &'static str,
        samples: impl IntoIterator<Item = S>,
        check: impl Fn(&[u8]) -> Verdict + 'static,
    ) -> Self {
        let samples = samples.into_iter().map(Into::into).collect();
        Self { name, samples, check: Box::new(check) }
    }

    fn of_text<S: Into<Vec<u8>>>(
        name: &'static str,
        samples: impl IntoIterator<Item = S>,
        check: fn(&str) -> Verdict,
    ) -> Self {
        Self::new(name, samples, move |input| check(&String::from_utf8_lossy(input)))
    }

    /// Tries the input that this seed gives. One that is slower than `patience` three times over is a finding.
    pub fn try_seed(&self, seed: u64, patience: Duration) -> Result<(), Finding> {
        let input = mutate::input(&mut Rng::with_seed(seed), &self.samples);
        for _ in 0..3 {
            let began = Instant::now();
            if let Err(flaw) =
                catch_unwind(AssertUnwindSafe(|| (self.check)(&input))).unwrap_or(Err("it panics"))
            {
                return Err(Finding { flaw, input });
            }
            if began.elapsed() <= patience {
                return Ok(());
            }
        }
        Err(Finding { flaw: "it takes too long", input })
    }
}

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// No escape or conversion makes more than eight bytes of one.
fn require_in_proportion(input_bytes: usize, output_bytes: usize) -> Verdict {
    require(output_bytes <= 8 * input_bytes + 1024, "the output is out of proportion")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_parser_keeps_its_invariants_on_mutated_input() {
        for target in targets() {
            for sample in &target.samples {
                assert_eq!((target.check)(sample), Ok(()), "{}", target.name);
            }
            for seed in 0..100 {
                let flaw = target.try_seed(seed, Duration::MAX).err().map(|finding| finding.flaw);
                assert_eq!(flaw, None, "scripts/fuzz --target {} --replay {seed}", target.name);
            }
        }
    }

    #[test]
    fn a_parser_that_trips_on_a_cut_character_is_found() {
        let target =
            Target::of_text("naive", ["plain words"], |text| require(text.is_char_boundary(1), "cut"));
        assert!((0..1000).any(|seed| target.try_seed(seed, Duration::MAX).is_err()));
    }
}
