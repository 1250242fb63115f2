//! Many long conversations at once, first in peace and then with the process killed at random.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::{try_join, try_join_all};
use tokio::time::sleep;

use crate::Setup;
use crate::report::{Row, Unit, median, percentile};
use crate::system::{Options, System};
use crate::world::Script;

const THREADS: usize = 500;
const TURNS: usize = 10_000;
/// Caches may fill and the allocator may keep pages, but a leak would pass this.
const FLAT_MEMORY_RATIO: f64 = 1.25;

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let seed = setup.seed.unwrap_or_else(|| fastrand::u64(..));
    let mut rows = Vec::from(in_peace(setup).await?);
    rows.extend(under_fire(setup, seed).await.with_context(|| format!("with --seed {seed}"))?);
    Ok(rows)
}

struct Load {
    system: System,
    answered: Cell<usize>,
}

impl Load {
    async fn start(setup: &Setup) -> Result<Self> {
        Ok(Self { system: System::threadline(setup, Options::default()).await?, answered: Cell::new(0) })
    }

    /// Every turn's milliseconds, and the turns a second. One turn in five calls the tool.
    async fn converse(&self) -> Result<(Vec<f64>, f64)> {
        let conversation = async |number: usize| {
            let (mut thread, mut times) = (self.system.thread(), Vec::new());
            for turn in number..number + TURNS / THREADS {
                times.push(thread.ask(if turn % 5 == 0 { Script::Fire } else { Script::Answer }).await?);
                self.answered.update(|count| count + 1);
            }
            anyhow::Ok(times)
        };
        let began = Instant::now();
        let times = try_join_all((0..THREADS).map(conversation)).await?.concat();
        Ok((times, TURNS as f64 / began.elapsed().as_secs_f64()))
    }

    async fn until_answered(&self, count: usize) {
        while self.answered.get() < count {
            sleep(Duration::from_millis(2)).await;
        }
    }
}

/// A restart resets the memory, so only an unbroken run can show that it stays flat.
async fn in_peace(setup: &Setup) -> Result<[Row; 4]> {
    let load = Load::start(setup).await?;
    let watch_memory = async {
        let memory_at = async |count| {
            load.until_answered(count).await;
            load.system.process.borrow().memory_mib()
        };
        Ok((memory_at(TURNS / 4).await?, memory_at(TURNS).await?))
    };
    let ((times, rate), (early, late)) = try_join(load.converse(), watch_memory).await?;
    load.system.finish().await?;
    Ok([
        Row::new("Without kills: turns", rate, Unit::PerSecond),
        Row::new("Without kills: median turn", median(&times), Unit::Millis),
        Row::new("Memory after 2,500 turns", early, Unit::Mebibytes),
        Row::new("Memory after 10,000 turns", late, Unit::Mebibytes).must(early * FLAT_MEMORY_RATIO),
    ])
}

async fn under_fire(setup: &Setup, seed: u64) -> Result<[Row; 4]> {
    let load = Load::start(setup).await?;
    let kill = async {
        let (mut random, mut kills) = (fastrand::Rng::with_seed(seed), 0.0);
        loop {
            let next = load.answered.get() + random.usize(1..400);
            if next >= TURNS {
                return Ok(kills);
            }
            load.until_answered(next).await;
            sleep(Duration::from_millis(random.u64(..100))).await;
            load.system.restart().await?;
            kills += 1.0;
        }
    };
    let ((times, rate), kills) = try_join(load.converse(), kill).await?;
    // A restart sends whatever is still owed, so a late duplicate would show now.
    load.system.restart().await?;
    sleep(Duration::from_secs(2)).await;
    load.system.finish().await?;
    Ok([
        Row::new("Kills", kills, Unit::Count),
        Row::new("With kills: turns answered exactly once", times.len() as f64, Unit::Count),
        Row::new("With kills: turns", rate, Unit::PerSecond),
        Row::new("With kills: slowest turn", percentile(&times, 1.0), Unit::Millis),
    ])
}
