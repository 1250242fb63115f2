//! What an invocation must know by now, whatever faults it has met.
//!
//! A Stop takes effect within a second of being stored, but no runner can read through an outage. So an
//! invocation is held to what was stored before it began, or before a second in which AWS served it well.

use std::time::Duration;

use threadline_protocol::Timestamp;

const NOTICE_WITHIN: Duration = Duration::from_secs(1);
/// The longest that a runner waits before it repeats a failed commit.
const RECOVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Attention {
    informed_to: Timestamp,
    /// `None` once a second handler has had its session, which may take an input away unseen.
    calm_from: Option<Timestamp>,
    faults_under_way: u32,
}

impl Attention {
    pub(crate) fn begin(&mut self, now: Timestamp) {
        (self.informed_to, self.calm_from) = (now, Some(now));
    }

    pub(crate) fn meet_rival(&mut self) {
        self.calm_from = None;
    }

    pub(crate) fn fault_begins(&mut self, now: Timestamp) {
        self.informed_to(now);
        self.faults_under_way += 1;
    }

    pub(crate) fn fault_ends(&mut self, now: Timestamp) {
        self.faults_under_way -= 1;
        self.calm_from = self.calm_from.map(|_| now + RECOVERY);
    }

    /// It has had every chance to see what was stored before this time.
    pub(crate) fn informed_to(&mut self, now: Timestamp) -> Timestamp {
        if self.faults_under_way == 0 && self.calm_from.is_some_and(|from| from + NOTICE_WITHIN <= now) {
            self.informed_to = Timestamp(now.0 - NOTICE_WITHIN.as_millis() as u64);
        }
        self.informed_to
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invocation_is_held_only_to_what_a_calm_second_could_show_it() {
        let mut attention = Attention::default();
        attention.begin(Timestamp(10_000));
        assert_eq!(attention.informed_to(Timestamp(10_900)), Timestamp(10_000));
        attention.fault_begins(Timestamp(13_000));
        assert_eq!(attention.informed_to(Timestamp(20_000)), Timestamp(12_000));
        attention.fault_ends(Timestamp(20_000));
        assert_eq!(attention.informed_to(Timestamp(21_900)), Timestamp(12_000));
        assert_eq!(attention.informed_to(Timestamp(22_000)), Timestamp(21_000));
        attention.meet_rival();
        assert_eq!(attention.informed_to(Timestamp(30_000)), Timestamp(21_000));
    }
}
