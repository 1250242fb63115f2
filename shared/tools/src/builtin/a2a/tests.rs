use proptest::prelude::*;

use super::peer::{card_addresses, endpoint};
use super::*;

fn configured() -> Url {
    "https://billing.example.com/agents/billing".parse().unwrap()
}

#[test]
fn a_card_may_name_only_the_configured_origin() {
    for named in ["https://billing.example.com/a2a", "https://BILLING.example.com:443/", "/rpc"] {
        assert!(endpoint(&configured(), named).is_ok(), "{named}");
    }
    let others = "http://billing.example.com/a2a https://billing.example.com:8443/ https://billing.example.com.evil.example/ \
        https://billing.example.com@evil.example/ https://a:b@billing.example.com/ //evil.example/ \\\\evil.example/ \
        https://evil.example\\@billing.example.com/ https://x.billing.example.com/ blob:https://billing.example.com/1 file:///a";
    for named in others.split_whitespace() {
        assert!(endpoint(&configured(), named).is_err(), "{named}");
    }
}

#[test]
fn a_card_is_looked_for_below_the_address_and_then_at_its_root() {
    let paths = |url: &str| {
        card_addresses(&url.parse().unwrap()).iter().map(|url| url.path().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(paths("https://a.example"), ["/.well-known/agent-card.json"]);
    assert_eq!(
        paths("https://a.example/b/"),
        ["/b/.well-known/agent-card.json", "/.well-known/agent-card.json"]
    );
    assert_eq!(paths("https://a.example/b/card.json"), ["/b/card.json"]);
}

#[test]
fn only_a_notification_of_progress_is_ignored() {
    let progress = [
        json!({ "statusUpdate": { "status": { "state": "TASK_STATE_WORKING" } } }),
        json!({ "artifactUpdate": {} }),
        json!({ "status": { "state": "submitted" } }),
    ];
    assert!(progress.iter().all(|body| !is_news(&body.to_string())));
    assert!(
        [r#"{"task":{"status":{"state":"TASK_STATE_INPUT_REQUIRED"}}}"#, "{}", "[]", "?"]
            .into_iter()
            .all(is_news)
    );
}

#[test]
fn an_hours_wait_takes_few_looks() {
    let looks = |is_pushed| {
        let times =
            std::iter::successors(Some(Duration::ZERO), |at| Some(*at + next_look_in(*at, is_pushed)));
        times.skip(1).take_while(|at| at.as_secs() <= 3600).count()
    };
    assert_eq!((looks(true), looks(false)), (16, 78));
}

#[test]
fn streamed_pieces_join_as_they_came_and_whole_ones_get_a_line_each() {
    let words = |pieces: &[&str]| answer::words(&pieces.iter().copied().map(Part::text).collect::<Vec<_>>());
    assert_eq!(words(&["It", " is ", "paid", "."]), "It is paid.");
    assert_eq!(words(&["It", " is ", "1", ",", "25", "0", "."]), "It is 1,250.");
    assert_eq!(words(&["Or", "der ", "12", "34"]), "Order 1234");
    assert_eq!(words(&["Total: 12", "34 were late.\n", "Sent."]), "Total: 12\n34 were late.\nSent.");
    assert_eq!(words(&["Paid.", "Sent."]), "Paid.\nSent.");
    assert_eq!(words(&["**Paid**", ".", "Sent."]), "**Paid**.\nSent.");
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_address_in_a_card_leads_to_another_host(
        named in r"((https?|ws|blob):|[/\\@:#?. \t]|billing\.example\.com|evil\.example|443|%2[ef]){0,9}",
    ) {
        if let Ok(url) = endpoint(&configured(), &named) {
            prop_assert!(url.as_str().starts_with("https://billing.example.com/"), "{url}");
        }
    }
}
