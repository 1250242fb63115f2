use std::sync::{Arc, OnceLock};

use threadline_channel::calls::Page;
use threadline_local_ports::{Fault, Verdict};
use threadline_protocol::{
    Answer, Choice, InputKey, Need, Principal, RequestId, Response, SessionId, SignIn, TaskId,
};

use super::*;
use crate::{Invocation, Toolkit};

const HOUR: Duration = Duration::from_secs(3600);

async fn guarded(more: &str) -> (McpServer, Rig) {
    let (fake, rig) = linear(more).await;
    fake.world().guarded = Some("");
    (fake, rig)
}

fn prompt(result: Result<String, ToolError>) -> (RequestId, SignIn) {
    let Err(ToolError::Needs(need)) = result else { panic!("expected a sign-in, got {result:?}") };
    let Need::SignIn { id, sign_in } = *need else { panic!("expected a sign-in, got a question") };
    (id, sign_in)
}

impl Rig {
    async fn list_issues(&self, call: &Invocation) -> Result<String, ToolError> {
        self.call(call, EXECUTE, list_issues()).await
    }

    async fn link(&self, call: &Invocation) -> String {
        prompt(self.list_issues(call).await).1.url
    }

    pub(super) async fn callback(&self, query: &str) -> (Page, Vec<(SessionId, Answer, InputKey)>) {
        let answers = std::cell::RefCell::new(Vec::new());
        let submit = |answer| {
            answers.borrow_mut().push(answer);
            std::future::ready(Ok(()))
        };
        (Toolkit::finish_sign_in(&self.services, query, submit).await.unwrap(), answers.into_inner())
    }

    async fn refuses(&self, query: &str) -> bool {
        let (page, answers) = self.callback(query).await;
        page.status == 400 && answers.is_empty()
    }
}

async fn signed_in() -> (McpServer, Rig) {
    let (fake, rig) = guarded("auth = \"oauth\"").await;
    assert_eq!(rig.callback(&fake.consent(&rig.link(&ana()).await, "Ana")).await.0.status, 200);
    (fake, rig)
}

#[tokio::test]
async fn a_call_parks_for_sign_in_and_goes_on_after_the_callback() {
    // Configured or not, and whether the server guards everything or only calls.
    for (settings, methods) in [("auth = \"oauth\"", ""), ("", ""), ("", "tools/call")] {
        let (fake, rig) = linear(settings).await;
        fake.world().guarded = Some(methods);
        let task = Invocation { session: ana().session.child(&TaskId::new("task_1")), ..ana() };
        let (request, sign_in) = prompt(rig.list_issues(&task).await);
        assert_eq!(sign_in.service, "Linear");
        assert_has(&sign_in.url, "%2Foauth%2Fconnection");
        assert_has(&sign_in.url, "scope=issues");

        let (page, answer) = rig.other_process().callback(&fake.consent(&sign_in.url, "Ana")).await;
        assert_has(page.text, "Linear is connected");
        let approved = Answer { request, by: ana().caller, choice: Choice::Approve, reply_to: None };
        assert_eq!(
            Vec::from_iter(answer.into_iter().map(|(session, answer, _)| (session, answer))),
            [(ana().session, approved)]
        );
        let resumed = Invocation { responses: vec![Response::SignedIn], ..task };
        assert_has(rig.list_issues(&resumed).await.unwrap(), "for Ana");
    }
}

#[tokio::test]
async fn search_prompts_only_when_told_to() {
    let (locked, open) = (fake::start().await, fake::start().await);
    locked.world().guarded = Some("");
    let rig =
        Rig::new(&(connection("linear", &locked.url(), "") + &connection("wiki", &open.url(), "")), &[]);
    let found = rig.json(&ana(), SEARCH, json!({})).await;
    assert_eq!((&found["total"], &found["unavailable"][0]["requires_sign_in"]), (&json!(2), &json!(true)));
    assert_eq!(locked.count("register"), 0);
    let asking = json!({ "connection": "linear", "sign_in": true });
    let (_, sign_in) = prompt(rig.call(&ana(), SEARCH, asking.clone()).await);
    rig.callback(&locked.consent(&sign_in.url, "Ana")).await;
    assert_eq!(rig.json(&ana(), SEARCH, asking).await["total"], 2);
}

#[tokio::test]
async fn one_persons_sign_in_never_serves_another() {
    let (fake, rig) = signed_in().await;
    assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");
    let ben = by("UBEN", "C1", "100.1");
    assert_eq!(rig.json(&ben, SEARCH, json!({})).await["total"], 0);
    rig.callback(&fake.consent(&rig.link(&ben).await, "Ben")).await;
    assert_has(rig.list_issues(&ben).await.unwrap(), "for Ben");
    assert_has(rig.list_issues(&by("UANA", "D1", "5")).await.unwrap(), "for Ana");
    let schedule = Invocation { caller: Principal::app(), ..ana() };
    assert_has(failure(rig.list_issues(&schedule).await), "nobody can sign in");
}

#[tokio::test]
async fn a_token_does_not_follow_a_connection_to_another_server() {
    let (_old, rig) = signed_in().await;
    let (_new, mut moved) = guarded("auth = \"oauth\"").await;
    moved.services = rig.services.clone();
    assert_eq!(moved.json(&ana(), SEARCH, json!({})).await["unavailable"][0]["requires_sign_in"], true);
}

#[tokio::test]
async fn tokens_and_links_are_neither_stored_in_the_clear_nor_returned() {
    let (_fake, rig) = signed_in().await;
    let link = url::Url::parse(&rig.link(&by("UBEN", "C1", "1")).await).unwrap();
    let state = link.query_pairs().find(|(name, _)| name == "state").unwrap().1;
    let stored = rig.stored().await;
    assert!(["-token-", "code_verifier", &state].iter().all(|secret| !stored.contains(secret)), "{stored}");
    assert_eq!(
        failure(rig.call(&ana(), EXECUTE, execute("close_ticket", json!({ "act": "fail" }))).await),
        "no: [secret]"
    );
}

#[tokio::test]
async fn a_link_works_once_and_expires() {
    let (fake, rig) = guarded("").await;
    let (first, second) = (rig.link(&ana()).await, rig.link(&by("UBEN", "C1", "1")).await);
    let query = fake.consent(&first, "Ana");
    let (one, other) = tokio::join!(rig.callback(&query), rig.callback(&query));
    assert_ne!(one.1.is_empty(), other.1.is_empty());
    let refused = async |query: &str| rig.refuses(query).await;
    assert!(refused(&fake.consent(&first, "Ben")).await);
    assert!(refused("code=x&state=made-up").await && refused("").await);
    skip(HOUR).await;
    assert!(refused(&fake.consent(&second, "Ben")).await);
    assert_eq!(fake.count("authorization_code"), 1);
}

#[tokio::test]
async fn declining_at_the_service_cancels_the_request() {
    let (fake, rig) = guarded("").await;
    let query = fake.consent(&rig.link(&ana()).await, "Ana").replace("code=", "error=access_denied&x=");
    assert_eq!(rig.callback(&query).await.1[0].1.choice, Choice::Deny);
}

#[tokio::test]
async fn a_callback_that_fails_leaves_the_link_usable() {
    let (fake, rig) = guarded("").await;
    let query = fake.consent(&rig.link(&ana()).await, "Ana");
    assert_has(
        rig.callback(&format!("{query}&iss=https://other.example")).await.0.text,
        "another authorisation server",
    );
    fake.world().token_endpoint_down = true;
    assert!(rig.refuses(&query).await);
    fake.world().token_endpoint_down = false;
    assert_eq!(rig.callback(&query).await.1[0].1.choice, Choice::Approve);
}

#[tokio::test]
async fn a_sign_in_whose_answer_was_not_stored_resumes_its_turn_at_the_next_visit() {
    let (fake, rig) = guarded("").await;
    let query = fake.consent(&rig.link(&ana()).await, "Ana");
    let failing = |_| async { Err(threadline_ports::PortError::outage("PutItem", "throttled")) };
    assert!(Toolkit::finish_sign_in(&rig.services, &query, failing).await.is_err());
    assert_eq!(rig.callback(&query).await.1[0].1.choice, Choice::Approve);
    assert!(rig.refuses(&query).await);
    assert_eq!(fake.count("authorization_code"), 1);
}

#[tokio::test]
async fn a_refresh_under_way_does_not_bring_back_the_tokens_of_someone_who_was_forgotten() {
    let (fake, rig) = signed_in().await;
    fake.world().token_delay = Duration::from_millis(300);
    skip(HOUR).await;
    let (call, sign_ins) = (ana(), crate::SignIns(rig.services.table.clone()));
    let forgetting = async {
        refresh_token_spent(&fake).await;
        sign_ins.forget(&call.caller).await.unwrap();
    };
    let _ = tokio::join!(rig.list_issues(&call), forgetting);
    assert_eq!(sign_ins.count(&call.caller).await.unwrap(), 0);
}

#[tokio::test]
async fn a_configured_client_is_used_in_place_of_registration() {
    let settings =
        "auth = \"oauth\"\nclient_id = \"ours\"\nclient_secret = \"${API_KEY}\"\nscopes = [\"a\", \"b\"]";
    for wants_id_beside_basic in [false, true] {
        let (fake, rig) = guarded(settings).await;
        fake.world().wants_id_beside_basic = wants_id_beside_basic;
        let link = rig.link(&ana()).await;
        assert!(link.contains("client_id=ours") && link.contains("scope=a+b"));
        assert_eq!(rig.callback(&fake.consent(&link, "Ana")).await.0.status, 200);
        assert_eq!(fake.world().client_authorization.as_deref(), Some("Basic b3VyczprZXktMDEyMzQ1Njc4OQ=="));
        fake.world().access_tokens.clear();
        assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");
        assert_eq!([fake.count("register"), fake.count("refresh_token")], [0, 1]);
    }
}

#[tokio::test]
async fn an_issuer_that_differs_from_its_address_works_only_once_it_is_configured() {
    let published = "https://login.example.com";
    let with = async |issuer: &str| {
        let (fake, rig) = guarded(&format!("auth = \"oauth\"\n{issuer}")).await;
        fake.world().issuer = Some(published.into());
        (fake, rig)
    };
    for wrong in ["", "issuer = \"https://other.example.com\""] {
        let (_fake, rig) = with(wrong).await;
        let said = failure(rig.list_issues(&ana()).await);
        assert!(said.contains(&format!("calls itself {published}")) && said.contains("`issuer`"), "{said}");
    }
    let (fake, rig) = with(&format!("issuer = \"{published}\"")).await;
    let query = fake.consent(&rig.link(&ana()).await, "Ana");
    assert!(rig.refuses(&format!("{query}&iss=https://other.example.com")).await);
    assert_eq!(rig.callback(&query).await.0.status, 200);
    assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");
}

#[tokio::test]
async fn a_revoked_link_connects_nothing() {
    let (fake, rig) = guarded("").await;
    // The call runs twice, as it may after a crash.
    let call = ana();
    let ((request, first), second) = (prompt(rig.list_issues(&call).await), rig.link(&call).await);
    Toolkit::revoke_sign_in(&rig.services, &call.session, &request).await.unwrap();
    for link in [first.url, second] {
        assert!(rig.refuses(&fake.consent(&link, "Ana")).await);
    }
    assert_eq!(fake.count("authorization_code"), 0);
    assert_eq!(rig.callback(&fake.consent(&rig.link(&ana()).await, "Ana")).await.1.len(), 1);
}

#[tokio::test]
async fn one_sign_in_answers_all_of_that_persons_requests_and_ends_their_links() {
    let (fake, rig) = guarded("").await;
    let (mut expected, mut links) = (Vec::new(), Vec::new());
    for call in [ana(), ana(), ana(), by("UANA", "D1", "7")] {
        let (request, sign_in) = prompt(rig.list_issues(&call).await);
        expected.push((call.session, request, Choice::Approve));
        links.push(sign_in.url);
    }
    let bens = rig.link(&by("UBEN", "C1", "100.1")).await;
    let (_, answers) = rig.callback(&fake.consent(&links[1], "Ana")).await;
    let keys: Vec<_> = answers.iter().map(|(.., key)| key.clone()).collect();
    let answers: Vec<_> =
        answers.into_iter().map(|(session, answer, _)| (session, answer.request, answer.choice)).collect();
    assert!(answers.len() == 4 && expected.iter().all(|answer| answers.contains(answer)), "{answers:?}");

    // The first answer may have come before its request was open, so this one must not count as its copy.
    let (page, again) = rig.callback(&fake.consent(&links[0], "Someone else")).await;
    assert_has(page.text, "connected already");
    assert!(
        matches!(&again[..], [(_, answer, key)] if answer.request == expected[0].1 && !keys.contains(key))
    );
    assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");
    assert_has(rig.callback(&fake.consent(&bens, "Ben")).await.0.text, "is connected");
}

#[tokio::test]
async fn only_what_used_a_sign_in_is_personal() {
    let is_personal = async |rig: &Rig, tool, input| {
        let context = rig.context(&ana());
        let _ = rig.tool(tool).run(input, context.clone()).await;
        context.is_personal()
    };
    let ((_open, public), (_locked, own)) = (linear("").await, signed_in().await);
    let failing = execute("close_ticket", json!({ "act": "fail" }));
    // The second search is served from the remembered list.
    for (tool, input) in
        [(SEARCH, json!({})), (SEARCH, json!({})), (EXECUTE, list_issues()), (EXECUTE, failing)]
    {
        assert!(is_personal(&own, tool, input.clone()).await && !is_personal(&public, tool, input).await);
    }
}

#[tokio::test]
async fn workers_that_contest_a_rotating_refresh_token_spend_it_once() {
    let (fake, rig) = signed_in().await;
    fake.world().token_delay = Duration::from_millis(50);
    let (workers, call) = ([(); 4].map(|()| rig.other_process()), ana());
    for round in 1..=3 {
        // Twice by the clock, and once because the server has dropped the access token early.
        if round < 3 {
            skip(HOUR).await;
        }
        fake.world().access_tokens.clear();
        for result in futures::future::join_all(workers.iter().map(|worker| worker.list_issues(&call))).await
        {
            assert_has(result.unwrap(), "for Ana");
        }
        assert_eq!(fake.count("refresh_token"), round);
    }
}

async fn refresh_token_spent(fake: &McpServer) {
    while fake.count("refresh_token") == 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn a_slow_refresh_restores_what_a_worker_that_took_over_its_lease_erased() {
    let (fake, rig) = signed_in().await;
    fake.world().token_delay = Duration::from_millis(300);
    skip(HOUR).await;
    // This worker's clock is ahead, so to it the lease has run out.
    let mut hasty = rig.other_process();
    let ahead = threadline_ports::Clock::simulated(rig.services.table.clock.now() + HOUR);
    Arc::make_mut(&mut hasty.services).table.clock = ahead;
    let call = ana();
    let taking_over = async {
        refresh_token_spent(&fake).await;
        hasty.json(&call, SEARCH, json!({})).await
    };
    let (slow, _) = tokio::join!(rig.list_issues(&call), taking_over);
    assert_eq!(fake.count("refresh_token"), 2, "both workers refreshed");
    assert_has(slow.unwrap(), "for Ana");
    assert_has(rig.other_process().list_issues(&call).await.unwrap(), "for Ana");
}

#[tokio::test]
async fn a_refresh_survives_its_calls_cancellation() {
    let (fake, rig) = signed_in().await;
    fake.world().token_delay = Duration::from_millis(100);
    skip(HOUR).await;
    let call = ana();
    tokio::select! {
        biased;
        () = refresh_token_spent(&fake) => {}
        _ = rig.list_issues(&call) => {}
    }
    let requests = || rig.local.probe.counts().total;
    let before = requests();
    rig.services.settle().await;
    assert!(requests() > before, "the new token is stored by the time that the process may freeze");
    assert_has(rig.list_issues(&call).await.unwrap(), "for Ana");
    assert_eq!(fake.count("refresh_token"), 1);
}

#[tokio::test]
async fn a_new_refresh_token_outlasts_a_burst_of_failed_writes() {
    let (fake, rig) = signed_in().await;
    skip(HOUR).await;
    let first_failure = Arc::new(OnceLock::<Instant>::new());
    let (server, began) = (fake.clone(), first_failure.clone());
    rig.local.probe.set_hook(move |call| {
        let fails = call.operation == "PutItem"
            && server.count("refresh_token") > 0
            && began.get_or_init(Instant::now).elapsed() < Duration::from_millis(400);
        Verdict { fault: fails.then_some(Fault::Before), ..Verdict::default() }
    });
    assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");
    assert!(first_failure.get().is_some(), "no write failed");
    skip(HOUR).await;
    assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");
    assert_eq!(fake.count("refresh_token"), 2);
}

#[tokio::test]
async fn a_dead_workers_lease_runs_out() {
    let (_fake, rig) = signed_in().await;
    skip(HOUR).await;
    let _fault = rig.local.probe.fail_once(Fault::After, |call| call.operation == "PutItem");
    let _ = rig.list_issues(&ana()).await;
    skip(Duration::from_secs(16)).await;
    assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");
}

#[tokio::test]
async fn an_outage_keeps_the_sign_in_and_a_revocation_asks_again() {
    let (fake, rig) = signed_in().await;
    skip(HOUR).await;
    fake.world().token_endpoint_down = true;
    assert!(matches!(rig.list_issues(&ana()).await, Err(ToolError::Transient(_))));
    fake.world().token_endpoint_down = false;
    assert_has(rig.list_issues(&ana()).await.unwrap(), "for Ana");

    fake.world().access_tokens.clear();
    fake.world().refresh_tokens.clear();
    prompt(rig.list_issues(&ana()).await);
    let just_signed_in = Invocation { responses: vec![Response::SignedIn], ..ana() };
    assert_has(failure(rig.list_issues(&just_signed_in).await), "still refuses");
}
