//! The `threadline` command from spawn to exit, at a usual size and at ten times that.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::{fifty_people, tenfold};
use crate::Setup;
use crate::agent::{Agent, model_settings};
use crate::process::Launch;
use crate::prose::prose;
use crate::report::{Row, Unit, millis};
use crate::system::{Options, System};
use crate::world::{PERSON, Script, World};

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let (init, _) = command(setup, tempfile::tempdir()?.path(), &["init", "project"])?;
    let mut rows = vec![Row::new("`init`", init, Unit::Millis)];
    for name in ["check", "manifest"] {
        let on_folder = async |count| {
            let dir = tempfile::tempdir()?;
            write_agent(&dir.path().join("agent"), count)?;
            Ok(command(setup, dir.path(), &[name])?.0)
        };
        rows.push(
            tenfold(&format!("`{name}`, with 10 each of tools, skills and schedules"), 10, on_folder).await?,
        );
    }
    rows.push(tenfold("`eval`, of 5 cases", 5, async |count| eval(setup, count).await).await?);
    rows.extend(sessions(setup).await?);
    Ok(rows)
}

/// Its milliseconds and what it printed.
fn command(setup: &Setup, dir: &Path, args: &[&str]) -> Result<(f64, String)> {
    timed(launch(setup, dir, args)?)
}

fn launch(setup: &Setup, dir: &Path, args: &[&str]) -> Result<Launch> {
    Ok(Launch::new(&setup.binaries.join("threadline"), dir)?.args(args))
}

fn timed(launch: Launch) -> Result<(f64, String)> {
    let began = Instant::now();
    let output = launch.output()?;
    Ok((millis(began.elapsed()), output))
}

fn write_agent(dir: &Path, count: usize) -> Result<()> {
    Agent::Equipped.write(dir, "http://127.0.0.1:1")?;
    fs::create_dir(dir.join("schedules"))?;
    for number in 0..count {
        fs::copy(dir.join("tools/gated.toml"), dir.join(format!("tools/tool_{number}.toml")))?;
        let skill = format!("---\ndescription: Skill {number}.\n---\n{}", prose(4000));
        fs::write(dir.join(format!("skills/skill-{number}.md")), skill)?;
        let when =
            format!("cron: \"{} 9 * * 1-5\"\ntimezone: Europe/Paris\nchannel_id: C0123456789", number % 60);
        fs::write(
            dir.join(format!("schedules/run-{number}.md")),
            format!("---\n{when}\n---\n{}", prose(400)),
        )?;
    }
    Ok(())
}

/// Each case has two turns, which each search the handbook. The world's model stands in for the demo model,
/// which pauses on purpose.
async fn eval(setup: &Setup, count: usize) -> Result<f64> {
    let (world, _server) = World::serve(Duration::ZERO).await?;
    let dir = tempfile::tempdir()?;
    command(setup, dir.path(), &["init", ".", "--template", "company-knowledge"])?;
    let (settings, evals) = (dir.path().join("agent/agent.toml"), dir.path().join("evals"));
    let template = fs::read_to_string(&settings)?;
    let (before, after) = template.split_once("provider = \"demo\"\n").context("no demo model to replace")?;
    fs::write(settings, format!("{before}{}{after}", model_settings(&world.url)))?;

    fs::remove_dir_all(&evals)?;
    fs::create_dir(&evals)?;
    let turn = |person: &str, query: &str, found: &str| {
        let search = Script::Call("search_knowledge", json!({ "query": query }));
        let job = world.add_job(search, String::new(), vec![found.to_owned()]);
        format!(
            "[[turns]]\nas = '{person}'\nsay = '{}'\ncalls = ['search_knowledge']\nreply_contains = ['{}']\n",
            job.question(),
            job.answer_mark()
        )
    };
    for number in 0..count {
        let turns = [turn("ana", "holiday", "28 days"), turn("ben", "hotel", "160 a night")];
        fs::write(evals.join(format!("case-{number}.toml")), turns.concat())?;
    }
    // The world answers on this thread.
    let launch = launch(setup, dir.path(), &["eval"])?.env(&[("OPENAI_API_KEY", "bench")]);
    let (time, output) = spawn_blocking(move || timed(launch)).await??;
    world.verdict()?;
    ensure!(output.contains(&format!("{count} passed, 0 failed")), "not every case passed: {output}");
    Ok(time)
}

/// A data folder of size `n` has `10 * n` short threads, and then one of `n` turns.
async fn sessions(setup: &Setup) -> Result<Vec<Row>> {
    const USUAL: usize = 50;
    let mut systems = HashMap::new();
    for size in [USUAL, 10 * USUAL] {
        let system = System::threadline(setup, Options::default()).await?;
        fifty_people(&system, size / 5).await?;
        let mut thread = system.thread();
        for _ in 0..size {
            thread.add_words(prose(300));
            thread.ask(Script::Ramble(1000)).await?;
        }
        system.finish().await?;
        systems.insert(size, system);
    }
    let sessions = |size: usize, args: &[&str]| {
        command(setup, &systems[&size].path("."), &[&["sessions", "--data", "data"], args].concat())
    };
    let mut longest = HashMap::new();
    for size in systems.keys() {
        let listed: Vec<Value> = serde_json::from_str(&sessions(*size, &["list", "--json"])?.1)?;
        ensure!(listed.len() == 10 * size + 1, "{} sessions were listed", listed.len());
        longest.insert(*size, listed[0]["session"].as_str().context("a session has no id")?.to_owned());
    }
    let mut rows =
        vec![tenfold("`sessions list`, of 500", USUAL, async |size| Ok(sessions(size, &["list"])?.0)).await?];
    for name in ["show", "export"] {
        let of_longest = async |size| Ok(sessions(size, &[name, &longest[&size]])?.0);
        rows.push(tenfold(&format!("`sessions {name}`, of 50 turns"), USUAL, of_longest).await?);
    }
    for (name, args) in [("usage", &["usage"][..]), ("person export", &["person", "export", PERSON])] {
        let args = [args, &["--data", "data"]].concat();
        let of_all = async |size| Ok(command(setup, &systems[&size].path("."), &args)?.0);
        rows.push(tenfold(&format!("`{name}`, among 500 sessions"), USUAL, of_all).await?);
    }
    Ok(rows)
}
