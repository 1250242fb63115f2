//! An hour's command. A real process cannot live on simulated time, so the machine here is a stand-in.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use serde_json::json;
use threadline::async_trait;
use threadline::testing::{ModelReply, ScriptedModel};
use threadline_machine::wire::{self, Answer, Ended, Request};
use threadline_ports::{MachineId, MachineSpec, Machines, PortError};
use tokio::time::Instant;

use super::stack::Stack;
use super::{answering, pass, say, seconds, told};
use crate::assert_has;

const TAKES: Duration = Duration::from_secs(3590);

#[derive(Default)]
struct Seen {
    started: u32,
    ended: u32,
    calls: Vec<Instant>,
    commands: Vec<(String, Instant)>,
    is_down: bool,
}

#[derive(Default)]
struct StandIn(Mutex<Seen>);

#[async_trait]
impl Machines for StandIn {
    fn image(&self) -> String {
        String::new()
    }

    async fn start(&self, _: &MachineSpec, token: &str) -> Result<MachineId, PortError> {
        self.0.lock().unwrap().started += 1;
        Ok(MachineId(token.into()))
    }

    async fn call(&self, _: &MachineId, request: Bytes) -> Result<Option<Bytes>, PortError> {
        let mut seen = self.0.lock().unwrap();
        seen.calls.push(Instant::now());
        if seen.is_down {
            return Err(PortError::outage("call", "it is down"));
        }
        let request = wire::decode(&request).unwrap().0;
        if let Request::Run { command, .. } = &request
            && seen.commands.iter().all(|(id, _)| *id != command.id)
        {
            seen.commands.push((command.id.clone(), Instant::now()));
        }
        let answer = match request {
            Request::Run { .. } | Request::Status { .. } if seen.commands[0].1.elapsed() < TAKES => {
                Answer::Running
            }
            Request::Run { .. } => Answer::Ended(Ended {
                ending: Ok(0),
                notes: vec![],
                written: vec![],
                removed: vec![],
                is_broken: false,
            }),
            _ => Answer::Done,
        };
        Ok(Some(wire::encode(&answer, b"All built.").into()))
    }

    async fn end(&self, _: &MachineId) -> Result<(), PortError> {
        self.0.lock().unwrap().ended += 1;
        Ok(())
    }
}

async fn building() -> (Stack, ScriptedModel, Arc<StandIn>) {
    let make = ModelReply::call("bash", json!({ "command": "make", "timeout_seconds": 3600 }));
    let ((model, turn), machines) = (answering([make, say("Started.")]), Arc::new(StandIn::default()));
    let mut stack = Stack::start("[sandbox]\nbackend = \"machine\"", turn).await;
    stack.options.machines = Some(machines.clone());
    stack.restart().await;
    (stack, model, machines)
}

#[tokio::test(start_paused = true)]
async fn it_holds_no_compute_outlasts_restarts_and_outages_and_its_machine_ends_with_the_session() {
    let (mut stack, model, machines) = building().await;
    let thread = stack.mention("Build it.").await;
    for minute in 0..59 {
        machines.0.lock().unwrap().is_down = (20..23).contains(&minute);
        if minute % 10 == 5 {
            stack.restart().await;
        }
        pass(60).await;
        if minute % 10 == 9 {
            stack.runtime.idle().await;
            assert!(stack.runtime.local().runs.is_empty());
        }
    }
    assert_eq!(model.request_count(), 2);
    pass(90).await;
    assert_eq!(stack.last_reply(&thread).text, "Done.");
    assert_eq!(told(&model.requests()[2]).matches("All built.").count(), 1);
    {
        let seen = machines.0.lock().unwrap();
        assert_eq!((seen.started, seen.commands.len(), seen.ended), (1, 1, 0));
        assert!(seen.calls.windows(2).all(|pair| pair[1] - pair[0] <= seconds(31)), "AWS would suspend it");
        assert!(seen.calls.len() < 200, "{}", seen.calls.len());
    }
    stack.expire_after(seconds(31 * 24 * 3600)).await;
    assert_eq!(machines.0.lock().unwrap().ended, 1);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_never_answers_again_is_given_up_on() {
    let (stack, model, machines) = building().await;
    stack.mention("Build it.").await;
    machines.0.lock().unwrap().is_down = true;
    pass(3900).await;
    assert_has(&told(&model.requests()[2]), "Outcome unknown: the machine or the workspace's storage failed");
}
