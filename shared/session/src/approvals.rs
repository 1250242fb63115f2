//! Approvals: who may give one, and what it covers.
//!
//! A request can wait across deploys, so an answer is judged by the agent as it is when the answer
//! comes. The session that asked plans the call again, and only then does the root count the answer.

use std::time::Duration;

use serde_json::Value;
use threadline_protocol::{
    ActionStatus, Answer, Choice, Event, Grant, InputBody, InputKey, NoticeKind, Principal, Request,
    RequestKind, Surfaced, digest,
};

use crate::inputs::InputOutcome;
use crate::scope::TurnScope;
use crate::state::{self, Asker, CallIndex, CallState, HeldGrant, OpenRequest};
use crate::{CallPlan, Caller, Gate, Job, JobId, Review, Session, prompt};

const DENIALS_REMEMBERED: usize = 100;

/// The answer that is being judged. It stays in the inbox meanwhile, so none of this is stored.
pub(crate) struct Reviewing {
    input: InputKey,
    step: ReviewStep,
}

enum ReviewStep {
    Wanted(Job),
    InFlight(JobId),
    Done(Review),
}

impl Gate {
    /// Who may approve a call of this caller's. Empty means any full member but the caller, and `None` nobody.
    fn responders(&self, caller: &Caller) -> Option<Vec<Principal>> {
        let Some(named) = &self.approvers else {
            return match self.excludes_requester {
                true => Some(Vec::new()),
                false => {
                    (caller.can_be_asked() && !caller.is_outsider).then(|| vec![caller.principal.clone()])
                }
            };
        };
        let may_approve = |person: &&Principal| !self.excludes_requester || **person != caller.principal;
        Some(named.iter().filter(may_approve).cloned().collect::<Vec<_>>())
            .filter(|people| !people.is_empty())
    }

    fn refusal(&self, caller: &Caller, by: &Principal, by_member: bool) -> Option<NoticeKind> {
        match self.responders(caller) {
            _ if self.excludes_requester && *by == caller.principal => Some(NoticeKind::OwnRequest),
            Some(people) if people.contains(by) || (people.is_empty() && by_member) => None,
            Some(people) => Some(NoticeKind::NotAResponder(people)),
            None => Some(NoticeKind::NoLongerOpen),
        }
    }
}

impl Session {
    /// Who gave the grant that covers this person's call, if one does. Only the root has grants, and it answers
    /// for its tasks.
    pub(crate) fn granted_by(&self, person: &Principal, grant: Option<&Grant>) -> Option<Principal> {
        let conversation = &self.state.conversation;
        let grant = grant.filter(|grant| !conversation.denied.contains(grant))?;
        let held =
            conversation.grants.iter().find(|held| held.holder == *person && held.calls == grant.calls)?;
        Some(held.given_by.as_ref().unwrap_or(person).clone())
    }

    /// An answer to the approval of one of this session's own calls.
    pub(crate) fn review(&mut self, input: &InputKey, answer: &Answer) -> InputOutcome {
        let open = self.state.requests().find(|(_, request)| request.id == answer.request);
        let Some((turn, request @ OpenRequest { asker: Asker::Call(index), .. })) = open else {
            self.reviewing = None;
            self.pass_on_review(answer, Some(NoticeKind::NoLongerOpen));
            return InputOutcome::Consumed;
        };
        let (id, caller, request, index) = (turn.id.clone(), turn.caller.clone(), request.clone(), *index);
        let review = match self.reviewing.take() {
            Some(Reviewing { step: ReviewStep::Done(review), .. }) => review,
            unfinished => {
                self.reviewing = unfinished.or_else(|| {
                    let call = self.in_turn(&id, |scope| scope.call_job(index))?;
                    let job = Job::Review { caller, call, by: answer.by.clone() };
                    Some(Reviewing { input: input.clone(), step: ReviewStep::Wanted(job) })
                });
                return InputOutcome::Deferred;
            }
        };
        let refusal = self.in_turn(&id, |scope| scope.judge_approval(index, &request, answer, review));
        self.pass_on_review(answer, refusal.flatten());
        InputOutcome::Consumed
    }

    fn pass_on_review(&mut self, answer: &Answer, refusal: Option<NoticeKind>) {
        if self.id.is_root() {
            return self.count_answer(answer, refusal);
        }
        let reviewed = Surfaced::Reviewed { answer: answer.clone(), refusal };
        self.send(self.id.root(), InputBody::Surface(Box::new(reviewed)));
    }

    /// Whether an earlier answer is still being judged.
    pub(crate) fn is_behind_review(&self, input: &InputKey) -> bool {
        self.reviewing.as_ref().is_some_and(|reviewing| reviewing.input != *input)
    }

    pub(crate) fn start_review(&mut self, can_start: &dyn Fn(Option<Duration>) -> bool) {
        let Some(Reviewing { input, step: ReviewStep::Wanted(job) }) = &self.reviewing else { return };
        let (input, job) = (input.clone(), job.clone());
        if self.has_time(can_start(Some(Duration::ZERO))) {
            self.reviewing = Some(Reviewing { input, step: ReviewStep::InFlight(self.queue_job(job)) });
        }
    }

    pub(crate) fn review_in_flight(&self) -> Option<JobId> {
        if let ReviewStep::InFlight(job) = self.reviewing.as_ref()?.step { Some(job) } else { None }
    }

    pub(crate) fn reviewed(&mut self, job: JobId, review: Review) {
        if self.review_in_flight() == Some(job)
            && let Some(reviewing) = &mut self.reviewing
        {
            reviewing.step = ReviewStep::Done(review);
        }
    }
}

impl TurnScope<'_> {
    /// Leaves the call ready if it has its approval, and otherwise asks for one.
    pub(crate) fn pass_gate(
        &mut self,
        index: CallIndex,
        gate: Gate,
        (tool, title, input): (String, String, Value),
    ) {
        let call = self.call(index);
        if call.approved && call.target.as_ref().is_none_or(|target| *target == gate.target) {
            return;
        }
        (call.approved, call.approved_by, call.target) = (false, None, Some(gate.target.clone()));
        let caller = self.turn.caller.clone();
        let grant = gate.covers.clone().map(|calls| Grant { calls, input: digest(&[&input.to_string()]) });
        if let Some(by) = self.session.granted_by(&caller.principal, grant.as_ref()) {
            let call = self.call(index);
            return (call.approved, call.approved_by) = (true, Some(by));
        }
        let Some(responders) = gate.responders(&caller) else {
            return self.settle(index, ActionStatus::Denied, prompt::NOBODY_TO_APPROVE);
        };
        let id = self.session.next_request_id();
        let request = Request {
            responders,
            groups: gate.groups,
            excludes_requester: gate.excludes_requester,
            covers_later_calls: grant.is_some(),
            route: gate.route,
            ..Request::new(id, RequestKind::Approval { tool, title, input }, caller.principal)
        };
        self.ask(index, request, grant);
    }

    pub(crate) fn note_grant(&mut self, grant: Grant, answer: &Answer) {
        let (holder, calls) = (self.turn.caller.principal.clone(), grant.calls.clone());
        let conversation = &mut self.session.state.conversation;
        conversation.grants.retain(|held| held.holder != holder || held.calls != calls);
        if answer.choice == Choice::Approve {
            conversation.denied.retain(|denied| *denied != grant);
            conversation.grants.insert(HeldGrant { holder, calls, given_by: Some(answer.by.clone()) });
            return;
        }
        state::remember(&mut conversation.denied, grant, DENIALS_REMEMBERED);
        // Cards that were already showing must not bring the grant back, whichever is answered first.
        let turns = self.session.state.turns_mut().chain([&mut self.turn]);
        for turn in turns.filter(|turn| turn.caller.principal == holder) {
            for request in &mut turn.requests {
                if let Some(grant) = request.grant.take_if(|grant| grant.calls == calls) {
                    request.overruled = Some(grant);
                }
            }
        }
    }

    fn judge_approval(
        &mut self,
        index: CallIndex,
        request: &OpenRequest,
        answer: &Answer,
        review: Review,
    ) -> Option<NoticeKind> {
        let caller = self.turn.caller.clone();
        let stands = match &review.plan {
            CallPlan::Go { gate: Some(gate), .. } => {
                if let Some(refusal) = gate.refusal(&caller, &answer.by, review.by_member) {
                    return Some(refusal);
                }
                self.call(index).target.get_or_insert_with(|| gate.target.clone()) == &gate.target
            }
            // The agent now names no approvers for it, so it is left to those who were concerned with it.
            _ if answer.by != caller.principal && !request.responders.contains(&answer.by) => {
                return Some(NoticeKind::NotAResponder(request.responders.clone()));
            }
            CallPlan::Go { gate: None, .. } => true,
            CallPlan::Refuse { .. } | CallPlan::Needs(_) => false,
        };
        if stands || answer.choice != Choice::Approve {
            return None;
        }
        self.withdraw(|open| open.id == request.id);
        self.emit(Event::Note(
            "This call has changed since its approval was requested, so it has not run.".into(),
        ));
        self.call(index).state = CallState::Unplanned;
        Some(NoticeKind::NoLongerOpen)
    }
}
