use threadline_protocol::{Principal, Standing};

use super::*;

fn standing_of(user: &str) -> CommonCall {
    CommonCall::Standing { session: session_in(ids::GENERAL), person: bot().principal(user) }
}

#[tokio::test(start_paused = true)]
async fn a_person_is_a_member_a_guest_or_an_outsider_and_a_sister_workspace_is_ours() {
    let world = World::new("");
    let guest = world.slack.add_guest("Gita");
    let colleague = world.slack.add_user(&world.slack.add_sister_workspace("Labs"), "Lena");
    for (user, standing) in [
        (ids::ANA, Standing::Member),
        (&colleague, Standing::Member),
        (&guest, Standing::Guest),
        (ids::GUEST, Standing::Outsider),
    ] {
        assert_eq!(world.ask(standing_of(user)).await, Ok(standing), "{user}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standing_is_kept_for_a_minute_and_is_an_error_when_slack_will_not_say() {
    let world = World::new("");
    let delivery = world.start().await;
    assert_eq!(ask(&delivery, standing_of(ids::ANA)).await, Ok(Standing::Member));
    world.slack.withdraw_scope("users:read");
    assert_eq!(ask(&delivery, standing_of(ids::ANA)).await, Ok(Standing::Member));
    assert_eq!(world.slack.call_count("*"), 1);
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_fails(ask::<Standing>(&delivery, standing_of(ids::ANA)).await, "missing_scope");
}

#[tokio::test(start_paused = true)]
async fn a_conversation_is_shared_when_an_outsider_reads_it() {
    let world = World::new("");
    let sister = world.slack.add_sister_workspace("Labs");
    world.slack.set_member(ids::INCIDENTS, &world.slack.add_user(&sister, "Lena"), true);
    let opened = world.web_api("conversations.open", json!({ "users": ids::GUEST })).await.unwrap();
    for (channel, is_shared) in [
        (ids::GENERAL, false),
        (ids::INCIDENTS, false),
        (&world.slack.user(ids::ANA).dm_channel(), false),
        (ids::ANA, false),
        (ids::SHARED, true),
        (opened["channel"]["id"].as_str().unwrap(), true),
        (ids::GUEST, true),
    ] {
        assert_eq!(
            world.ask(CommonCall::IsShared { session: session_in(channel) }).await,
            Ok(is_shared),
            "{channel}"
        );
    }
    assert_fails(
        world.ask::<bool>(CommonCall::IsShared { session: session_in("C0NOWHERE") }).await,
        "not_found",
    );
}

#[tokio::test(start_paused = true)]
async fn a_groups_members_are_read_afresh_each_time() {
    let world = World::new("");
    let delivery = world.start().await;
    let members = |group: &str| {
        let call = CommonCall::GroupMembers { session: session_in(ids::GENERAL), group: group.into() };
        ask::<Vec<Principal>>(&delivery, call)
    };
    assert_eq!(members(ids::ON_CALL).await.unwrap(), [ids::BEN, ids::CHLOE].map(|it| bot().principal(it)));
    world.slack.set_user_group("oncall", &[ids::CHLOE]);
    assert_eq!(members(ids::ON_CALL).await.unwrap(), [bot().principal(ids::CHLOE)]);
    assert_fails(members("S0NOBODY").await, "no_such_subteam");
}
