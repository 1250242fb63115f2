//! Slack through the real engines. Hooks, renderers and proactive turns are tested here too, since Slack
//! has the most of each.

mod admission;
mod calls;
mod delivery;
mod hooks;
mod proactive;

/// Fails unless a call of `method` (`*` for any) met an injected fault.
#[track_caller]
fn assert_fault_fired(slack: &threadline_simulator::Slack, method: &str) {
    assert!(slack.calls(method).iter().any(|call| call.fault.is_some()), "no call of {method} met a fault");
}
