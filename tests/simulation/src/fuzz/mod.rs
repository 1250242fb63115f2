//! What must hold for each of Threadline's own parsers, whatever its input, and valid samples to start from.
//!
//! `scripts/fuzz` lets libFuzzer search for an input that breaks a rule. One that it found, once fixed,
//! joins the target's samples.

mod agent;
mod documents;
mod loopback;
mod mcp;
mod model;
mod rest;
mod scripts;
mod services;
mod slack;
mod telegram;

/// `Err` names the invariant that the input breaks.
type Verdict = Result<(), &'static str>;
type Check = Box<dyn Fn(&[u8]) -> Verdict>;

pub struct Target {
    pub name: &'static str,
    pub samples: Vec<Vec<u8>>,
    pub check: Check,
}

pub fn targets() -> Vec<Target> {
    let channels = [slack::targets(), telegram::targets()];
    let servers = [model::targets(), mcp::targets(), services::targets()];
    let files = [agent::targets(), rest::targets(), documents::targets(), scripts::targets()];
    channels.into_iter().chain(servers).chain(files).flatten().collect()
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
    fn every_parser_keeps_its_invariants_on_its_samples_and_on_their_halves() {
        for target in targets() {
            for sample in &target.samples {
                let (head, tail) = sample.split_at(sample.len() / 2);
                for input in [sample, head, tail] {
                    let text = String::from_utf8_lossy(input);
                    assert_eq!((target.check)(input), Ok(()), "{}: {text:.200}", target.name);
                }
            }
        }
    }
}
