//! Replies that are too long, or that Slack will not take.

use std::time::Duration;

use threadline_simulator::{Fault, When};

use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

const SHARE: &str = "files.completeUploadExternal";

#[tokio::test(start_paused = true)]
async fn a_reply_past_twelve_thousand_characters_is_uploaded_unchanged() {
    let mut rig = Rig::new().await;
    let long = ["a".repeat(12_001), "<!here> é\n".repeat(120_000)];
    rig.turn(&"a".repeat(12_000)).await;
    rig.settle().await;
    assert!(rig.posts()[0].files.is_empty());
    for text in long {
        rig.turn(&text).await;
        rig.settle().await;
        let file = rig.posts().pop().unwrap().files.remove(0);
        assert_eq!(file.name, "response.md");
        assert!(rig.slack.file_content(&file.id).unwrap() == text);
    }
    assert_eq!(rig.posts().len(), 3);
    assert!(rig.slack.refused_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_snippet_is_shared_once_whatever_the_upload_meets() {
    for method in ["files.getUploadURLExternal", "files.upload", SHARE] {
        for fault in [Fault::RateLimited(1), Fault::Dropped, Fault::StoredThenDropped, Fault::StoredThenHang]
        {
            let mut rig = Rig::new().await;
            rig.slack.inject(method, fault.clone(), When::Next(1));
            rig.turn(&"a".repeat(13_000)).await;
            rig.kill_and_restart().await;
            rig.settle().await;
            assert_fault_fired(&rig.slack, method);
            let files: Vec<_> = rig.posts().iter().map(|post| post.files.len()).collect();
            assert_eq!(files, [1], "{method} {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_refusal_of_size_or_shape_falls_back_to_a_simpler_form() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::Refuse("msg_blocks_too_long"), When::Next(1));
    rig.turn("Odd").await;
    rig.settle().await;
    assert_eq!(rig.posts()[0].files.len(), 1);

    rig.slack.inject(POST, Fault::Refuse("restricted_action"), When::Next(1));
    rig.turn("Secret").await;
    rig.settle().await;
    rig.assert_reported_undelivered();
    assert_eq!((rig.posts().len(), rig.slack.files().len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_not_tried_again_while_its_notice_is() {
    let mut rig = Rig::new().await;
    rig.slack.withdraw_scope("files:write");
    rig.slack.inject(POST, Fault::StoredThenHang, When::Next(1));
    rig.turn(&"a".repeat(13_000)).await;
    rig.kill_and_restart().await;
    rig.slack.grant_scope("files:write");
    rig.settle().await;
    assert_fault_fired(&rig.slack, POST);
    rig.assert_reported_undelivered();
    assert_eq!(rig.posts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_given_up_only_after_hours_and_before_the_queue_gives_up() {
    for fault in [Fault::ServerError(503), Fault::RateLimited(1)] {
        let mut rig = Rig::new().await;
        rig.slack.inject_if(POST, fault, When::Always, |arguments| arguments["markdown_text"] == "Doomed");
        let began = rig.now();
        rig.turn("Doomed").await;
        rig.settle().await;
        assert!(rig.now().since(began) >= Duration::from_secs(6 * 3600));
        assert!(rig.slack.call_count(POST) < 100);
        rig.assert_reported_undelivered();
    }
}
