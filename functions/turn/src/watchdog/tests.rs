use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use threadline_agent::Agent;
use threadline_channel::Channels;
use threadline_local_ports::{LocalInvoke, LocalPorts, LocalQueue};
use threadline_model::{Reply, ScriptedModel};
use threadline_ports::{Clock, Received};
use threadline_protocol::{
    Input, InputBody, InputKey, Message, MessageId, Origin, Post, Principal, SessionId, Timestamp,
};
use tokio::time::sleep;

use super::*;
use crate::inbox::{CHECK_AFTER, Inbox};
use crate::{Extensions, Ports, TurnFunction};

/// The turn function behind Lambda's polling, with a model that takes `model_secs` to answer.
struct Rig {
    local: LocalPorts,
    inbox: Inbox,
    model: ScriptedModel,
    /// How many of the next wake-ups are received and never run.
    throttled: Arc<AtomicUsize>,
}

impl Rig {
    async fn start(model_secs: u64, throttled: usize) -> Self {
        let local = LocalPorts::in_memory(Clock::simulated(Timestamp(1_800_000_000_000)));
        let ports = Ports::of_local(
            &local,
            LocalInvoke::new("delivery", &local.probe, |_| async { Ok(String::new()) }),
        );
        let agent = Agent::from_files(
            [("agent.toml", "[model]\nprovider = 'demo'"), ("instructions.md", "Help.")],
            &[],
        );
        let model =
            ScriptedModel::with(move |_| Reply::text("Answered.").after(Duration::from_secs(model_secs)));
        let extensions = Extensions::default().model(Arc::new(model.clone()));
        let turn = Arc::new(
            TurnFunction::new(Channels(&[]), Arc::new(agent.unwrap()), extensions, ports.clone())
                .await
                .unwrap(),
        );
        let rig = Self { inbox: Inbox::new(&ports), model, throttled: Arc::new(throttled.into()), local };

        let (admit, clock, throttled) = (turn.clone(), rig.local.clock, rig.throttled.clone());
        poll(rig.local.timers.clone(), move |batch| {
            let turn = admit.clone();
            async move { turn.admit(batch, clock.now() + Duration::from_secs(60)).await }
        });
        poll(rig.local.runs.clone(), move |batch| {
            let turn = turn.clone();
            let is_throttled =
                throttled.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
            async move {
                match is_throttled {
                    Ok(_) => vec![batch[0].id.clone()],
                    Err(_) => turn.run(batch, clock.now() + Duration::from_secs(900)).await,
                }
            }
        });
        rig
    }

    async fn say(&self, id: &str) {
        let post = Post { id: MessageId::new(id), attributes: Default::default(), text: "Hello.".into() };
        let body =
            InputBody::Message(Box::new(Message::new(post, Principal::new("test:ana"), Origin::Person)));
        let input = Input { key: InputKey::new(id), at: self.local.clock.now(), body };
        self.inbox.submit(&SessionId::new("test:1"), &input, "").await.unwrap();
    }

    /// The model's calls and the replies, once this many more seconds have passed.
    async fn after(&self, secs: u64) -> (usize, usize) {
        sleep(Duration::from_secs(secs)).await;
        let replies = self.local.deliveries.peek().into_iter().filter(|it| it.body.contains("Answered."));
        (self.model.requests().len(), replies.count())
    }

    fn is_at_rest(&self) -> bool {
        self.local.runs.is_empty() && self.local.timers.is_empty()
    }
}

fn poll<F>(queue: Arc<LocalQueue>, handle: impl Fn(Vec<Received>) -> F + Send + 'static)
where
    F: Future<Output = Vec<String>> + Send + 'static,
{
    tokio::spawn(async move {
        loop {
            let batch = queue.receive().await;
            let (handling, queue) = (Box::pin(handle(batch.clone())), queue.clone());
            tokio::spawn(async move {
                let failed = handling.await;
                batch.iter().filter(|it| !failed.contains(&it.id)).for_each(|it| queue.delete(&it.receipt));
            });
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_throttled_run_is_made_good_within_two_minutes_even_if_its_spare_is_throttled_too() {
    for throttled in [1, 2] {
        let rig = Rig::start(1, throttled).await;
        rig.say("1").await;
        assert_eq!(rig.after(115).await, (1, 1));
        assert_eq!(rig.throttled.load(Ordering::SeqCst), 0);

        // The session's own group is still held up.
        rig.say("2").await;
        assert_eq!(rig.after(60).await, (2, 2));

        assert_eq!(rig.after(3600).await, (2, 2), "the lost wake-ups come back, and find nothing to do");
        assert!(rig.is_at_rest());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_run_that_lives_gets_no_rival() {
    let rig = Rig::start(200, 0).await;
    rig.say("1").await;
    assert_eq!(rig.after(300).await, (1, 1));
    assert!(rig.is_at_rest());
}

#[tokio::test(start_paused = true)]
async fn a_wake_up_that_comes_back_while_a_spare_runs_waits_for_it() {
    let rig = Rig::start(200, 1).await;
    rig.say("1").await;
    assert_eq!(rig.after(60).await, (1, 0));

    // As if Lambda's throttle had ended.
    let lost = rig.local.runs.peek().remove(0);
    rig.local.runs.hide(&lost.receipt, Duration::ZERO).unwrap();

    assert_eq!(rig.after(1000).await, (1, 1));
    assert!(rig.is_at_rest());
}

#[tokio::test(start_paused = true)]
async fn the_check_of_an_earlier_turn_leaves_a_later_one_alone() {
    let rig = Rig::start(8, 0).await;
    rig.say("1").await;
    rig.after(CHECK_AFTER.as_secs() - 2).await;
    rig.say("2").await;
    assert_eq!(rig.after(200).await, (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_quick_turn_pays_one_read_after_its_timer() {
    let rig = Rig::start(1, 0).await;
    rig.say("1").await;
    rig.after(5).await;
    assert_eq!(rig.local.probe.take_counts().of("PutItem"), 1, "the commit, and no lease");
    rig.after(3600).await;
    assert_eq!(rig.local.probe.take_counts().total, 1);
}

#[tokio::test(start_paused = true)]
async fn spares_end_when_no_run_ever_starts() {
    let rig = Rig::start(1, usize::MAX).await;
    rig.say("1").await;
    rig.after(2 * 3600).await;
    assert!(rig.local.timers.is_empty() && rig.local.runs.len() < 40);

    rig.throttled.store(0, Ordering::SeqCst);
    assert_eq!(rig.after(1000).await, (1, 1));
    assert!(rig.is_at_rest());
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_check_set_one_next_check_between_them() {
    let rig = Rig::start(0, usize::MAX).await;
    rig.say("1").await;
    let (session, since) = (SessionId::new("test:1"), rig.local.clock.now());
    for _ in 0..3 {
        rig.inbox.watch_wake(&session, since, since).await.unwrap();
    }
    assert_eq!(rig.local.timers.peek().len(), 4);
    for _ in 0..3 {
        rig.after(56).await;
        assert_eq!(rig.local.timers.peek().len(), 1);
    }
}
