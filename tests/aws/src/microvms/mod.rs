//! The machine port on Lambda MicroVMs, against a stand-in for AWS and the real server.

mod stand_in;
mod turns;

use std::collections::BTreeMap;
use std::time::Duration;

use threadline_aws::{MicrovmApi, Microvms};
use threadline_machine::wire::{self, Answer, Command, Limits, Listing, Request};
use threadline_ports::{Clock, MachineId, MachineSpec, Machines, PortErrorKind, random_token};

use self::stand_in::StandIn;

const IMAGE: &str = "arn:aws:lambda:us-east-1:123456789012:microvm-image:agent-machine";
const CLOSED_NETWORK: &str = "arn:aws:lambda:us-east-1:123456789012:network-connector:nc-closed";
const KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/12345678-1234-1234-1234-123456789012";
const CLOSED: MachineSpec = MachineSpec { network: false, memory_mb: 2048, disk_mb: 1024 };
const MINUTE: Duration = Duration::from_secs(60);

/// As a function that has just started has it, but for the setting named `without`.
fn port(stand_in: &StandIn, without: &str) -> Microvms {
    let mut settings = BTreeMap::from([
        (Microvms::IMAGE_SETTING, IMAGE),
        (Microvms::VERSION_SETTING, "1.0"),
        (Microvms::CLOSED_NETWORK_SETTING, CLOSED_NETWORK),
        (Microvms::KEY_SETTING, KEY),
    ]);
    settings.remove(without);
    let get = |name: &str| settings.get(name).map(|value| (*value).to_owned());
    Microvms::from_settings(&stand_in.aws, Clock::System, get).unwrap().unwrap()
}

/// What a script prints, or `None` if the machine is gone.
async fn run(port: &Microvms, id: &MachineId, script: &str) -> Option<String> {
    let limits = Limits { seconds: 60, processes: 256, memory_mb: 2048 };
    let command = Command { id: random_token(), script: script.into(), environment: BTreeMap::new(), limits };
    let request = Request::Run { command, listing: Listing::default(), wait_ms: wire::WAIT_MAX_MS };
    let body = port.call(id, wire::encode(&request, &[]).into()).await.unwrap()?;
    let (Answer::Ended(_), output) = wire::decode(&body).unwrap() else { panic!("{script} did not end") };
    Some(String::from_utf8(output.into()).unwrap())
}

#[tokio::test]
#[ignore = "needs the binaries and botocore"]
async fn a_machine_boots_sleeps_wakes_and_ends_by_calls_that_match_botocores_model() {
    let aws = StandIn::start().await;
    let machines = port(&aws, "");
    aws.world().await.lost_answers.push_back((500, "InternalServerException"));
    let id = machines.start(&CLOSED, "first").await.unwrap();
    assert!(aws.world().await.lost_answers.is_empty(), "no answer was lost");
    assert_eq!(aws.states().await, ["PENDING"], "the repeated call started no second machine");
    let server = run(&machines, &id, "echo $PPID").await.unwrap();

    let calls = aws.world().await.calls.len();
    assert_eq!(run(&machines, &id, "echo $((6 * 7))").await.unwrap(), "42\n");
    assert_eq!(aws.world().await.calls.len(), calls, "a warm command calls no AWS service");

    // Its token has lapsed by then too.
    aws.pass(45 * MINUTE).await;
    assert_eq!(aws.states().await, ["SUSPENDED"]);
    assert_eq!(run(&machines, &id, "echo $PPID").await.unwrap(), server);
    aws.world().await.refusals.push_back((429, "ThrottlingException"));
    assert_eq!(run(&port(&aws, ""), &id, "echo $PPID").await.unwrap(), server);
    assert!(aws.world().await.refusals.is_empty(), "no call was throttled");

    let other = machines.start(&CLOSED, "second").await.unwrap();
    let api = MicrovmApi(aws.aws.clone());
    assert_eq!(api.started_from(IMAGE).await.unwrap().len(), 2);
    let base = api.newest_base_version("arn:aws:lambda:us-east-1:aws:microvm-image:al2023-1").await;
    assert_eq!(base.unwrap().unwrap(), "3");

    let unknown = MachineId("microvm-unknown".into());
    for id in [&id, &id, &unknown] {
        machines.end(id).await.unwrap();
        assert_eq!(run(&machines, id, "true").await, None);
    }
    assert_ne!(run(&machines, &other, "echo $PPID").await.unwrap(), server);
    let operations = [
        "CreateMicrovmAuthToken",
        "GetMicrovm",
        "ListManagedMicrovmImageVersions",
        "ListMicrovms",
        "RunMicrovm",
        "TerminateMicrovm",
    ];
    assert!(aws.check_calls().await.iter().eq(operations));
}

#[tokio::test]
#[ignore = "needs the binaries"]
async fn a_machine_has_no_role_and_no_way_out_unless_the_network_is_opened() {
    let aws = StandIn::start().await;
    let machines = port(&aws, "");
    machines.start(&CLOSED, "closed").await.unwrap();
    machines.start(&MachineSpec { network: true, ..CLOSED }, "open").await.unwrap();
    let error = port(&aws, Microvms::CLOSED_NETWORK_SETTING).start(&CLOSED, "unsafe").await.unwrap_err();
    assert!(error.kind == PortErrorKind::Bug && error.cause.contains("cannot be closed"), "{error}");

    let world = aws.world().await;
    let egress: Vec<_> =
        world.machines.iter().map(|it| it.input["egressNetworkConnectors"].clone()).collect();
    let internet = "arn:aws:lambda:us-east-1:aws:network-connector:aws-network-connector:INTERNET_EGRESS";
    assert_eq!(egress, [CLOSED_NETWORK, internet].map(|connector| serde_json::json!([connector])));
    assert!(world.machines.iter().all(|it| it.input.get("executionRoleArn").is_none()));
    assert!(world.machines.iter().all(|it| it.input["kmsKeyIdentifier"] == KEY));
}

#[tokio::test]
#[ignore = "needs the binaries"]
async fn a_machine_that_is_forgotten_too_old_or_deaf_is_gone() {
    let aws = StandIn::start().await;
    let machines = port(&aws, "");
    let forgotten = machines.start(&CLOSED, "forgotten").await.unwrap();
    let busy = machines.start(&CLOSED, "busy").await.unwrap();
    for hour in 1..=8 {
        assert!(run(&machines, &busy, "true").await.is_some(), "{hour}");
        aws.pass(60 * MINUTE).await;
        assert_eq!(aws.states().await[0], if hour < 3 { "SUSPENDED" } else { "TERMINATED" });
    }
    assert_eq!((run(&machines, &forgotten, "true").await, run(&machines, &busy, "true").await), (None, None));

    let deaf = machines.start(&CLOSED, "deaf").await.unwrap();
    run(&machines, &deaf, "true").await.unwrap();
    aws.world().await.machines[2].server.kill().await.unwrap();
    assert_eq!(run(&machines.with_patience(Duration::ZERO), &deaf, "true").await, None);
    assert_eq!(aws.states().await, ["TERMINATED"; 3]);
}

#[tokio::test]
#[ignore = "needs the binaries"]
async fn an_outage_is_not_taken_for_a_lost_machine_and_a_refusal_names_its_cause() {
    let aws = StandIn::start().await;
    let machines = port(&aws, "").with_patience(Duration::ZERO);
    let id = machines.start(&CLOSED, "first").await.unwrap();
    let ping = async |refusal, times| {
        aws.world().await.refusals.extend(std::iter::repeat_n(refusal, times));
        machines.call(&id, wire::encode(&Request::Ping, &[]).into()).await.unwrap_err().kind
    };
    assert_eq!(ping((500, "InternalServerException"), 6).await, PortErrorKind::Outage);
    assert_eq!(ping((403, "AccessDeniedException"), 2).await, PortErrorKind::Bug);
    assert_eq!(aws.states().await, ["PENDING"]);

    aws.world().await.refusals.push_back((402, "ServiceQuotaExceededException"));
    let error = machines.start(&CLOSED, "second").await.unwrap_err();
    assert!(error.cause.contains("Service Quotas"), "{error}");
}
