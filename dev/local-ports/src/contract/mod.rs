//! What each port promises, checked against its local ports and against its AWS side.
//!
//! The AWS side needs `THREADLINE_TEST_AWS_ENDPOINT` to name an emulator on a loopback address.

mod sides;

use std::time::Duration;

use bytes::Bytes;
use secrecy::ExposeSecret;
use sides::Side;
use threadline_ports::{Expect, Fence, Outgoing, Received, Table};
use threadline_protocol::{Alarm, BlobKey, Intake, SessionId, Timer, Timestamp, wire};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

macro_rules! contract {
    ($($rule:ident),* $(,)?) => {
        mod in_memory {$(
            #[tokio::test(start_paused = true)]
            async fn $rule() {
                super::$rule(super::Side::local(false)).await;
            }
        )*}
        mod on_disk {$(
            #[tokio::test(start_paused = true)]
            async fn $rule() {
                super::$rule(super::Side::local(true)).await;
            }
        )*}
        mod on_aws {$(
            #[tokio::test]
            #[ignore = "needs an AWS emulator"]
            async fn $rule() {
                super::$rule(super::Side::aws().await).await;
            }
        )*}
    };
}

contract![
    a_group_arrives_in_order,
    a_message_in_flight_holds_back_only_its_own_group,
    a_repeat_is_dropped_even_after_the_first_was_deleted,
    a_message_comes_again_when_its_visibility_ends,
    a_message_that_keeps_failing_makes_way_for_the_next,
    a_body_of_any_size_arrives_whole,
    a_character_that_sqs_refuses_is_an_error,
    a_timer_arrives_when_due_and_not_before,
    a_distant_timer_may_be_set_twice,
    a_blob_comes_back_under_any_key,
    deleting_a_blob_spares_those_below_it,
    deleting_a_prefix_spares_its_neighbours,
    a_write_happens_only_if_its_expectation_holds,
    an_item_is_added_only_while_it_and_another_are_missing,
    an_expired_item_is_absent,
    a_listing_goes_through_every_page,
    deleting_a_partition_takes_its_expired_items_too,
    a_secret_is_absent_when_missing_or_blank,
];

fn message(group: &str, body: &str) -> Outgoing {
    Outgoing { group: group.into(), dedup: None, body: body.into() }
}

fn bodies(batch: &[Received]) -> Vec<&str> {
    batch.iter().map(|message| message.body.as_str()).collect()
}

async fn a_group_arrives_in_order(side: Side) {
    for body in ["1", "2", "2", "3"] {
        side.queue.send(message("a", body)).await.unwrap();
    }
    let batch = side.consumer.receive().await;
    assert_eq!(bodies(&batch), ["1", "2", "2", "3"]);
    assert!(batch.iter().all(|message| message.group == "a" && message.receive_count == 1));
}

async fn a_message_in_flight_holds_back_only_its_own_group(side: Side) {
    side.queue.send(message("a", "a1")).await.unwrap();
    let first = side.consumer.receive().await;
    side.queue.send(message("a", "a2")).await.unwrap();
    side.queue.send(message("b", "b1")).await.unwrap();
    assert_eq!(bodies(&side.consumer.receive().await), ["b1"]);
    side.consumer.delete(&first[0]).await;
    assert_eq!(bodies(&side.consumer.receive().await), ["a2"]);
}

async fn a_repeat_is_dropped_even_after_the_first_was_deleted(side: Side) {
    let keyed = |body| Outgoing { dedup: Some("key".into()), ..message("a", body) };
    side.queue.send(keyed("first")).await.unwrap();
    side.queue.send(keyed("second")).await.unwrap();
    let batch = side.consumer.receive().await;
    assert_eq!(bodies(&batch), ["first"]);
    side.consumer.delete(&batch[0]).await;
    side.queue.send(keyed("third")).await.unwrap();
    assert!(side.consumer.receive().await.is_empty());
}

async fn a_message_comes_again_when_its_visibility_ends(side: Side) {
    side.queue.send(message("a", "1")).await.unwrap();
    let first = side.consumer.receive().await.remove(0);
    side.queue.change_visibility(&first.receipt, 2 * SECOND).await.unwrap();
    assert!(side.consumer.receive().await.is_empty());
    sleep(3 * SECOND).await;
    let again = side.consumer.receive().await.remove(0);
    assert_eq!((again.id, again.receive_count), (first.id, 2));
}

async fn a_message_that_keeps_failing_makes_way_for_the_next(side: Side) {
    side.queue.send(message("a", "poison")).await.unwrap();
    for _ in 0..sides::MAX_RECEIVES {
        let receipt = side.consumer.receive().await.remove(0).receipt;
        side.queue.change_visibility(&receipt, Duration::ZERO).await.unwrap();
    }
    side.queue.send(message("a", "next")).await.unwrap();
    assert_eq!(bodies(&side.consumer.receive().await), ["next"]);
}

async fn a_body_of_any_size_arrives_whole(side: Side) {
    let body = wire::encode(&"é🦀\u{ffff}".repeat(250_000));
    side.queue.send(message("a", &body)).await.unwrap();
    assert!(side.consumer.receive().await.remove(0).body == body);
}

async fn a_character_that_sqs_refuses_is_an_error(side: Side) {
    assert!(side.queue.send(message("a", "\u{ffff}")).await.is_err());
    assert!(side.consumer.receive().await.is_empty());
}

fn timer(side: &Side, after: Duration) -> Timer {
    Timer { session: SessionId::new("chat:1"), due: side.table.clock.now() + after, alarm: Alarm::Tick }
}

async fn a_timer_arrives_when_due_and_not_before(side: Side) {
    let timer = timer(&side, 2 * SECOND);
    side.timers.set(&timer).await.unwrap();
    assert!(side.timers_consumer.receive().await.is_empty());
    sleep(3 * SECOND).await;
    let arrived = side.timers_consumer.receive().await.remove(0);
    assert!(matches!(wire::decode(arrived.body).unwrap(), Intake::Timer(same) if same == timer));
    assert_eq!(arrived.group, "");
}

async fn a_distant_timer_may_be_set_twice(side: Side) {
    let timer = timer(&side, 30 * 24 * 3600 * SECOND);
    side.timers.set(&timer).await.unwrap();
    side.timers.set(&timer).await.unwrap();
    assert!(side.timers_consumer.receive().await.is_empty());
}

async fn a_blob_comes_back_under_any_key(side: Side) {
    let long = "x".repeat(200);
    let keys = ["s/a", "s/A", "s/a.blob", "s/b/c", "s/a b+c%20?#é&=.txt", "s/..dots", long.as_str()];
    for key in keys {
        assert_eq!(side.blobs.get(&BlobKey::new(key)).await.unwrap(), None, "{key}");
        side.blobs.put(&BlobKey::new(key), Bytes::new()).await.unwrap();
        side.blobs.put(&BlobKey::new(key), Bytes::from(key.to_owned())).await.unwrap();
    }
    for key in keys {
        assert_eq!(side.blobs.get(&BlobKey::new(key)).await.unwrap().unwrap(), key);
    }
}

async fn deleting_a_blob_spares_those_below_it(side: Side) {
    let (blob, below) = (BlobKey::new("a/b"), BlobKey::new("a/b/c"));
    for key in [&blob, &below] {
        side.blobs.put(key, "x".into()).await.unwrap();
    }
    for _ in 0..2 {
        side.blobs.delete(&blob).await.unwrap();
    }
    assert_eq!(side.blobs.get(&blob).await.unwrap(), None);
    assert_eq!(side.blobs.get(&below).await.unwrap().unwrap(), "x");
}

#[tokio::test]
#[ignore = "needs an AWS emulator"]
async fn on_aws_a_grant_opens_its_own_blobs_and_no_others() {
    let (side, holder) = (Side::aws().await, threadline_aws::PresignedBlobs::default());
    let [given, missing, other, made] = ["a/given", "a/missing", "a/other", "a/new/made"].map(BlobKey::new);
    for key in [&given, &other] {
        side.blobs.put(key, key.to_string().into()).await.unwrap();
    }
    let mut grant = side.blobs.grant(vec![given.clone(), missing.clone()], "a/new/".into()).unwrap();
    assert_eq!(holder.get(&grant, &given).await.unwrap().unwrap(), "a/given");
    assert_eq!(holder.get(&grant, &missing).await.unwrap(), None);
    let bytes = Bytes::from_iter((0..=255).cycle().take(100_000).chain(*b"\r\n"));
    holder.put(&grant, &made, bytes.clone()).await.unwrap();
    assert_eq!(side.blobs.get(&made).await.unwrap().unwrap(), bytes);

    let bent = grant.readable[&given].as_ref().map(|url| url.replace("a/given", "a/other"));
    grant.readable.insert(other.clone(), bent);
    assert!(holder.get(&grant, &other).await.unwrap_err().cause.contains("403"));
    assert!(holder.put(&grant, &other, "x".into()).await.unwrap_err().cause.contains("403"));
}

async fn deleting_a_prefix_spares_its_neighbours(side: Side) {
    let keys = ["s/1/a", "s/1/deep/b c+é", "s/10/a"].map(BlobKey::new);
    for key in &keys {
        side.blobs.put(key, Bytes::from("x")).await.unwrap();
    }
    assert!(side.blobs.delete_prefix("").await.is_err());
    side.blobs.delete_prefix("s/1/").await.unwrap();
    side.blobs.delete_prefix("s/never/").await.unwrap();
    for (key, is_kept) in keys.iter().zip([false, false, true]) {
        assert_eq!(side.blobs.get(key).await.unwrap().is_some(), is_kept, "{key}");
    }
}

async fn put(table: &Table, value: u8, expires: Option<Timestamp>, expect: Expect) -> Option<u64> {
    table.put(("p", "s"), &value, expires, expect).await.unwrap()
}

async fn a_write_happens_only_if_its_expectation_holds(Side { table, dir: _dir, .. }: Side) {
    let first = put(&table, 1, None, Expect::Absent).await.unwrap();
    assert_eq!(put(&table, 2, None, Expect::Absent).await, None);
    let second = put(&table, 3, None, Expect::Revision(first)).await.unwrap();
    assert_eq!(put(&table, 4, None, Expect::Revision(first)).await, None);
    let stored = table.get::<u8>("p", "s").await.unwrap().unwrap();
    assert_eq!((stored.value, stored.revision), (3, second));
}

async fn an_item_is_added_only_while_it_and_another_are_missing(Side { table, dir: _dir, .. }: Side) {
    let fence = Fence { pk: "journal".into(), sk: "next".into() };
    table.add_before(&fence, ("files", "a"), &1).await.unwrap();
    table.add_before(&fence, ("files", "a"), &2).await.unwrap();
    table.put(fence.key(), &(), None, Expect::Anything).await.unwrap();
    let refusal = table.add_before(&fence, ("files", "b"), &3).await.unwrap_err();
    assert!(refusal.to_string().contains("another runner"), "{refusal}");
    let stored = table.list::<u8>("files", "").await.unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|(name, it)| (name.as_str(), it.value))), [("a", 1)]);
}

async fn an_expired_item_is_absent(Side { table, dir: _dir, .. }: Side) {
    put(&table, 1, Some(table.clock.now() - SECOND), Expect::Anything).await.unwrap();
    assert!(table.get::<u8>("p", "s").await.unwrap().is_none());
    assert!(table.items("p", "").await.unwrap().is_empty());
    assert!(put(&table, 2, None, Expect::Absent).await.is_some());
}

async fn a_listing_goes_through_every_page(Side { table, dir: _dir, .. }: Side) {
    let value = "x".repeat(50_000);
    let sort_keys: Vec<_> = (0..30).map(|n| format!("h{n:02}")).collect();
    for sk in sort_keys.iter().map(String::as_str).chain(["other"]) {
        table.put(("p", sk), &value, None, Expect::Anything).await.unwrap();
    }
    let listed = table.list::<String>("p", "h").await.unwrap();
    assert_eq!(listed.into_iter().map(|(sk, _)| sk).collect::<Vec<_>>(), sort_keys);
    table.delete_partition("p").await.unwrap();
    assert!(table.items("p", "").await.unwrap().is_empty());
}

async fn deleting_a_partition_takes_its_expired_items_too(Side { table, dir: _dir, .. }: Side) {
    put(&table, 1, Some(table.clock.now() - SECOND), Expect::Anything).await.unwrap();
    table.delete_partition("p").await.unwrap();
    assert_eq!(table.database.get(("p", "s")).await.unwrap(), None);
}

async fn a_secret_is_absent_when_missing_or_blank(side: Side) {
    assert_eq!(side.secrets.get("KEY").await.unwrap().unwrap().expose_secret(), "value");
    assert!(side.secrets.get("BLANK").await.unwrap().is_none());
    assert!(side.secrets.get("MISSING").await.unwrap().is_none());
}
