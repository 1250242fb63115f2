//! The step, token and task budgets that a turn shares with its subagents.

use threadline_protocol::{Request, RequestKind, Spend};

use crate::scope::TurnScope;
use crate::state::{Asker, Budget, Phase, Turn};

impl Turn {
    /// What counts against the budgets, as far as this session knows.
    pub(crate) fn spent(&self) -> Spend {
        let Budget { own, delegated, shared, .. } = self.budget;
        match &self.caller.lineage {
            None => own + delegated,
            Some(lineage) => {
                let tasks = shared.tasks.max(own.tasks + delegated.tasks);
                lineage.root_spend + Spend { tasks, ..shared }
            }
        }
    }
}

impl TurnScope<'_> {
    /// Asks the caller whether to go on, or fails where nobody can be asked. Returns whether it did either.
    pub(crate) fn stop_if_over_budget(&mut self) -> bool {
        // A task can use up the rest while a step waits for a summary or a retry. That step may hold a new
        // message, which must not wait behind a question.
        if !self.turn.steered && matches!(&self.turn.phase, Phase::Thinking(attempts) if attempts.is_budgeted)
        {
            return false;
        }
        let (spent, limit) = (self.turn.spent(), self.session.rules.budget);
        let used_up = if spent.steps >= limit.steps {
            format!("{} steps", limit.steps)
        } else if spent.tokens >= limit.tokens {
            format!("{} tokens", limit.tokens)
        } else if spent.tasks > limit.tasks {
            format!("{} tasks", limit.tasks)
        } else {
            return false;
        };
        if self.session.id.is_root() && self.turn.steered {
            self.renew_budget();
            return true;
        }
        let reason = format!("I've used this turn's budget of {used_up}.");
        let id = self.session.next_request_id();
        let kind = RequestKind::Budget { prompt: format!("{reason} Should I continue?") };
        let caller = self.turn.caller.clone();
        if self.session.id.is_root() && caller.can_be_asked() {
            self.open_request(Request::new(id, kind, caller.principal), None, Asker::Budget);
            self.turn.phase = Phase::OverBudget;
        } else {
            self.fail_turn(&reason, format!("the budget of {used_up} ran out"));
        }
        true
    }

    pub(crate) fn renew_budget(&mut self) {
        let round = self.session.next_seq();
        self.turn.budget = Budget { round, ..Budget::default() };
        self.begin_step();
    }
}
