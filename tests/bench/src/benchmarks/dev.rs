//! How quickly `threadline dev` starts and reloads.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::fifty_people;
use crate::Setup;
use crate::report::{Row, Unit, median, millis};
use crate::system::{Options, System};
use crate::world::Script;

const TRIES: usize = 9;
const RELOAD_TIMEOUT_SECS: u64 = 10;

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let system = System::threadline(setup, Options::default()).await?;
    let mut rows =
        Vec::from(starts(&system, "no data", || Ok(fs::remove_dir_all(system.path("data"))?)).await?);
    rows.push(reload(&system).await?);
    fifty_people(&system, 200).await?;
    rows.extend(starts(&system, "10,000 stored threads", || Ok(())).await?);
    system.finish().await?;
    Ok(rows)
}

async fn starts(system: &System, with: &str, while_down: impl Fn() -> Result<()>) -> Result<[Row; 2]> {
    let (mut ready, mut replied) = (Vec::new(), Vec::new());
    for _ in 0..TRIES {
        system.settle().await;
        system.process.borrow_mut().kill();
        while_down()?;
        let spawned = system.restart().await?;
        ready.push(millis(spawned.elapsed()));
        system.thread().ask(Script::Answer).await?;
        replied.push(millis(spawned.elapsed()));
    }
    Ok([
        Row::new(format!("Spawn to ready, with {with}"), median(&ready), Unit::Millis),
        Row::new(format!("Spawn to first reply, with {with}"), median(&replied), Unit::Millis),
    ])
}

async fn reload(system: &System) -> Result<Row> {
    let mut times = Vec::new();
    for edit in 0..TRIES {
        let instructions = format!("This is edit {edit}.");
        let is_shown =
            || String::from_utf8_lossy(&system.world.state().last_model_request).contains(&instructions);
        system.settle().await;
        let saved = Instant::now();
        fs::write(system.path("agent/instructions.md"), &instructions)?;
        while !is_shown() {
            ensure!(saved.elapsed().as_secs() < RELOAD_TIMEOUT_SECS, "the new instructions were never used");
            system.thread().ask(Script::Answer).await?;
        }
        times.push(millis(saved.elapsed()));
    }
    Ok(Row::new("Saving instructions.md to a reply that follows it", median(&times), Unit::Millis))
}
