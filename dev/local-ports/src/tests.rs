//! What only the local ports promise: restarts, exact timing and the probe.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;
use threadline_ports::{Blobs, Clock, Expect, Invoke, Outgoing, Queue, Received, Timers};
use threadline_protocol::{Alarm, BlobKey, SessionId, Timer, Timestamp};
use tokio::time::sleep;

use crate::{Fault, LocalInvoke, LocalPorts, LocalQueue, Probe, QueueSpec, Service, Verdict};

const SECOND: Duration = Duration::from_secs(1);

fn clock() -> Clock {
    Clock::simulated(Timestamp(1_800_000_000_000))
}

fn keyed(body: &str) -> Outgoing {
    Outgoing { group: "a".into(), dedup: Some(threadline_protocol::digest(&[body])), body: body.into() }
}

fn bodies(batch: Vec<Received>) -> Vec<String> {
    batch.into_iter().map(|message| message.body).collect()
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_everything_and_shows_what_was_in_flight_at_once() {
    let (dir, clock) = (TempDir::new().unwrap(), clock());
    let before = LocalPorts::on_disk(dir.path(), clock).unwrap();
    before.turns.send(keyed("done")).await.unwrap();
    before.turns.drain();
    before.turns.send(keyed("in flight")).await.unwrap();
    before.turns.try_receive();
    before.timers.push_at(clock.now() + 10 * SECOND, "later".into()).unwrap();
    before.sessions.put(("p", "s"), &7, None, Expect::Absent).await.unwrap();
    before.blobs.put(&BlobKey::new("k"), Bytes::from("blob")).await.unwrap();
    // No destructor gets to flush anything, as after `kill -9`.
    std::mem::forget(before);

    let after = LocalPorts::on_disk(dir.path(), clock).unwrap();
    after.turns.send(keyed("done")).await.unwrap();
    let batch = after.turns.try_receive();
    assert_eq!(batch[0].receive_count, 2);
    assert_eq!(bodies(batch), ["in flight"]);
    assert_eq!(after.sessions.get::<u8>("p", "s").await.unwrap().unwrap().value, 7);
    assert_eq!(after.blobs.get(&BlobKey::new("k")).await.unwrap().unwrap(), "blob");
    assert!(after.timers.try_receive().is_empty());
    assert_eq!(bodies(after.timers.receive().await), ["later"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_cut_short_at_any_byte_loses_only_itself() {
    let (dir, clock) = (TempDir::new().unwrap(), clock());
    let open = || LocalQueue::open(QueueSpec::TURNS, Some(dir.path()), clock, Probe::default()).unwrap();
    let path = dir.path().join("turns.queue");
    open().send(keyed("kept")).await.unwrap();
    let confirmed = fs::read(&path).unwrap().len();
    open().send(keyed("cut é")).await.unwrap();
    let whole = fs::read(&path).unwrap();
    for length in confirmed..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        open().send(keyed("cut é")).await.unwrap();
        assert_eq!(bodies(open().peek()), ["kept", "cut é"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_queues_file_does_not_grow_with_its_history() {
    let (dir, clock) = (TempDir::new().unwrap(), clock());
    let spec = QueueSpec { max_receives: 1, ..QueueSpec::TURNS };
    let open = || LocalQueue::open(spec, Some(dir.path()), clock, Probe::default()).unwrap();
    let queue = open();
    queue.send(keyed("dead")).await.unwrap();
    queue.try_receive();
    queue.release_in_flight();
    queue.push_at(clock.now() + SECOND, "waiting".into()).unwrap();
    for n in 0..100 {
        queue.send(keyed(&format!("{n:50000}"))).await.unwrap();
        assert_eq!(queue.drain().len(), 1);
    }
    assert!(fs::metadata(dir.path().join("turns.queue")).unwrap().len() < 1024 * 1024);

    let queue = open();
    queue.send(keyed("dead")).await.unwrap();
    assert_eq!(bodies(queue.peek()), ["waiting"]);
    assert_eq!(bodies(queue.dead_letters()), ["dead"]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_after_five_minutes_is_a_new_message() {
    let queue = LocalPorts::in_memory(clock()).turns;
    for pause in [299 * SECOND, SECOND, SECOND] {
        queue.send(keyed("same")).await.unwrap();
        sleep(pause).await;
    }
    assert_eq!(queue.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn timers_fire_to_the_millisecond_in_the_order_of_their_times() {
    let local = LocalPorts::in_memory(clock());
    let dues = [Duration::from_millis(1), Duration::from_millis(1234), 30 * 86_400 * SECOND]
        .map(|after| local.clock.now() + after);
    for due in dues.into_iter().rev() {
        local
            .timers
            .set(&Timer { session: SessionId::new("chat:1"), due, alarm: Alarm::Tick })
            .await
            .unwrap();
    }
    local.idle().await;
    for due in dues {
        local.timers.delete(&local.timers.receive().await[0].receipt);
        assert_eq!(local.clock.now(), due);
    }
    let counts = local.probe.counts();
    assert_eq!((counts.of("SendMessage"), counts.of("CreateSchedule")), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_old_receipt_can_neither_delete_nor_hide() {
    let queue = LocalPorts::in_memory(clock()).turns;
    queue.send(keyed("1")).await.unwrap();
    let old = queue.receive().await.remove(0).receipt;
    queue.receive().await;
    queue.delete(&old);
    assert!(queue.change_visibility(&old, SECOND).await.is_err());
    assert_eq!(queue.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn under_random_use_and_restarts_each_group_is_handled_in_order_and_nothing_is_lost() {
    for seed in 0..20 {
        let (mut rng, dir, clock) = (fastrand::Rng::with_seed(seed), TempDir::new().unwrap(), clock());
        let open = || LocalQueue::open(QueueSpec::TURNS, Some(dir.path()), clock, Probe::default()).unwrap();
        let mut queue = open();
        let mut unhandled: BTreeMap<String, VecDeque<String>> = BTreeMap::new();
        let mut in_flight: Vec<Vec<Received>> = Vec::new();
        for step in 0..400 {
            match rng.u8(..20) {
                0..8 => {
                    let (group, body) = (rng.u8(..4).to_string(), step.to_string());
                    unhandled.entry(group.clone()).or_default().push_back(body.clone());
                    queue.send(Outgoing { group, dedup: None, body }).await.unwrap();
                }
                8..13 => {
                    let batch = queue.try_receive();
                    let Some(first) = batch.first() else { continue };
                    assert!(in_flight.iter().all(|other| other[0].group != first.group), "seed {seed}");
                    let front = unhandled[&first.group].iter().take(10);
                    assert!(batch.iter().map(|message| &message.body).eq(front), "seed {seed}");
                    in_flight.push(batch);
                }
                13..18 if !in_flight.is_empty() => {
                    let batch = in_flight.swap_remove(rng.usize(..in_flight.len()));
                    let (handled, failed) = batch.split_at(rng.usize(..=batch.len()));
                    for message in handled {
                        queue.delete(&message.receipt);
                        unhandled.get_mut(&message.group).unwrap().pop_front();
                    }
                    failed.iter().for_each(|message| queue.hide(&message.receipt, Duration::ZERO).unwrap());
                }
                18 => (queue, in_flight) = (open(), Vec::new()),
                _ => {
                    sleep(queue.spec.visibility_timeout).await;
                    in_flight.clear();
                }
            }
        }
        assert_eq!(open().drain().len(), unhandled.values().map(VecDeque::len).sum::<usize>(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_comes_before_or_after_the_effect_on_every_port() {
    for (fault, takes_effect) in [(Fault::Before, false), (Fault::After, true)] {
        let local = LocalPorts::in_memory(clock());
        local.probe.set_hook(move |_| fault.into());
        assert!(local.turns.send(keyed("1")).await.is_err());
        assert!(local.threads.put(("p", "s"), &1, None, Expect::Absent).await.is_err());
        assert!(local.blobs.put(&BlobKey::new("k"), Bytes::new()).await.is_err());
        local.probe.clear_hook();
        assert_eq!(!local.turns.is_empty(), takes_effect);
        assert_eq!(local.threads.get::<u8>("p", "s").await.unwrap().is_some(), takes_effect);
        assert_eq!(local.blobs.get(&BlobKey::new("k")).await.unwrap().is_some(), takes_effect);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_are_counted_with_their_units_and_can_be_delayed() {
    let local = LocalPorts::in_memory(clock());
    let started = local.clock.now();
    local.probe.set_hook(|call| match call.service {
        Service::DynamoDb => Verdict { delay_before: SECOND, delay_after: 2 * SECOND, fault: None },
        _ => Verdict::default(),
    });
    local.sessions.put(("p", "s"), &"x".repeat(4500), None, Expect::Anything).await.unwrap();
    local.sessions.get::<String>("p", "s").await.unwrap();
    let echo = LocalInvoke::new("delivery", &local.probe, |payload| async { Ok(payload) });
    assert_eq!(echo.invoke("{}".into()).await.unwrap(), "{}");
    assert!(echo.invoke("x".repeat(7 << 20)).await.is_err());

    assert_eq!(local.clock.now().since(started), 6 * SECOND);
    let expected = serde_json::json!({
        "total": 4,
        "calls": {"dynamodb": {"GetItem": 1, "PutItem": 1}, "lambda": {"Invoke": 2}},
        "read_units": 2.0,
        "write_units": 5.0,
    });
    assert_eq!(serde_json::to_value(local.probe.take_counts()).unwrap(), expected);
    assert_eq!(local.probe.counts().total, 0);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_deletes_only_what_has_expired() {
    let local = LocalPorts::in_memory(clock());
    let now = local.clock.now();
    for (sk, expires) in [("soon", Some(now + SECOND)), ("late", Some(now + 100 * SECOND)), ("never", None)] {
        local.sessions.put(("p", sk), &1, expires, Expect::Anything).await.unwrap();
    }
    sleep(10 * SECOND).await;
    assert_eq!(local.sweep_expired().unwrap(), 1);
    assert_eq!(local.sessions.items("p", "").await.unwrap().len(), 2);
}

#[tokio::test]
async fn no_blob_key_leads_out_of_its_folder_and_only_the_prefix_expires() {
    let dir = TempDir::new().unwrap();
    let blobs = LocalPorts::on_disk(&dir.path().join("data"), clock()).unwrap().blobs;
    let keys = ["../../out", "a/../../../out", "transient/x/y"].map(BlobKey::new);
    for key in &keys {
        blobs.put(key, Bytes::new()).await.unwrap();
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    blobs.expire("transient/", Duration::ZERO).unwrap();
    for (key, is_kept) in keys.iter().zip([true, true, false]) {
        assert_eq!(blobs.get(key).await.unwrap().is_some(), is_kept);
    }
}

#[tokio::test]
async fn a_second_user_of_a_folder_shares_its_tables_and_not_its_queues() {
    let dir = TempDir::new().unwrap();
    let server = LocalPorts::on_disk(dir.path(), clock()).unwrap();
    server.turns.send(keyed("1")).await.unwrap();
    let visitor = LocalPorts::beside(dir.path(), clock()).unwrap();
    server.sessions.put(("p", "s"), &7, None, Expect::Absent).await.unwrap();
    assert_eq!(visitor.sessions.get::<u8>("p", "s").await.unwrap().unwrap().value, 7);
    assert!(visitor.turns.is_empty());
}
