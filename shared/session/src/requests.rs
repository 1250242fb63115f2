//! Approvals, questions and sign-ins: showing them, whose answer counts, and what it sets going.
//!
//! The root decides every request of its thread, its tasks' too, so the first valid answer is
//! found by one writer. It passes a task's answer straight on to the session that asked.

use serde_json::json;
use threadline_protocol::{
    ActionStatus, Answer, Choice, Event, Grant, InputBody, InputKey, Message, Notice, NoticeKind, Origin,
    Principal, Request, RequestId, RequestKind, RequestOutcome, RequestRoute, Response, Surfaced, TaskId,
};

use crate::inputs::InputOutcome;
use crate::revisions::MESSAGES_REMEMBERED;
use crate::scope::TurnScope;
use crate::state::{self, Asker, CallIndex, CallState, ExpectedAnswer, OpenRequest};
use crate::{Caller, Effect, Planned, Route, Session, prompt};

const ANSWERS_REMEMBERED: usize = 40;

impl Caller {
    pub(crate) fn can_be_asked(&self) -> bool {
        self.origin != Origin::Bot && self.principal != Principal::app()
    }
}

impl Session {
    pub(crate) fn next_request_id(&mut self) -> RequestId {
        let seq = self.next_seq();
        RequestId::of(&format!("{}:{seq}", self.id), 0)
    }

    pub(crate) fn take_surfaced(&mut self, surfaced: &Surfaced) {
        match surfaced {
            Surfaced::Opened { owner, root_run, request, grant } => {
                let works = |task: &state::Task| {
                    Some(&task.id) == request.task.as_ref() && task.first_run <= *root_run
                };
                let Some(turn) = self.state.turns().find(|turn| turn.tasks.iter().any(works)) else { return };
                if let Some(by) = self.granted_by(&request.requester, grant.as_ref()) {
                    let request = request.id.clone();
                    let answer = Answer { request, by, choice: Choice::Approve, reply_to: None };
                    return self.send(owner.clone(), InputBody::Answer(answer));
                }
                self.in_turn(&turn.id.clone(), |scope| {
                    scope.show_request((**request).clone(), grant.clone(), Asker::Task(owner.clone()));
                });
            }
            Surfaced::Withdrawn(id) => {
                self.in_each_turn(|scope| drop(scope.withdraw(|request| request.id == *id)))
            }
            Surfaced::Reviewed { answer, refusal } => self.count_answer(answer, refusal.clone()),
        }
    }

    pub(crate) fn take_answer(&mut self, input: &InputKey, answer: &Answer) -> InputOutcome {
        // A task is sent only the answers that the root has counted.
        let open = self.state.requests().find(|(_, open)| open.id == answer.request && self.id.is_root());
        let refusal = match open.map(|(_, open)| open) {
            Some(open) if open.is_approval() => {
                let Asker::Task(owner) = &open.asker else { return self.review(input, answer) };
                self.send(owner.clone(), InputBody::Review(answer.clone()));
                return InputOutcome::Consumed;
            }
            Some(open) if !open.responders.contains(&answer.by) => {
                Some(NoticeKind::NotAResponder(open.responders.clone()))
            }
            _ => None,
        };
        // The request may have been withdrawn while this answer was being judged.
        self.reviewing = None;
        self.count_answer(answer, refusal);
        InputOutcome::Consumed
    }

    /// Returns whether the message was an answer to a question.
    pub(crate) fn answer_by_message(&mut self, message: &Message) -> bool {
        let own = self.state.requests().filter(|(turn, _)| turn.is_of(message));
        let question = match (&message.replies_to, &own.collect::<Vec<_>>()[..]) {
            (Some(id), _) => self.state.requests().find(|(_, request)| request.id == *id),
            (None, [sole]) => Some(*sole),
            (None, _) => None,
        };
        let Some((turn, OpenRequest { id, expects: ExpectedAnswer::Question { .. }, responders, asker, .. })) =
            question
        else {
            return false;
        };
        let (turn, choice) = (turn.id.clone(), Choice::Text(message.words().to_owned()));
        let answer = Answer { request: id.clone(), by: message.principal.clone(), choice, reply_to: None };
        let (may_answer, asker) = (responders.contains(&answer.by), asker.clone());
        let call = match asker {
            Asker::Call(index) => self.in_turn(&turn, |scope| scope.tool_call(index).id.clone()),
            _ => None,
        };
        let answered = may_answer && self.decide(&answer).is_ok();
        if let Some(call) = call.filter(|_| answered) {
            state::remember(
                &mut self.state.conversation.typed_answers,
                (message.post.id.clone(), call),
                MESSAGES_REMEMBERED,
            );
        }
        if answered && !message.attachments.is_empty() {
            let entry = self.read_message(message);
            self.in_turn(&turn, |scope| scope.tell_model(entry));
        }
        answered
    }

    /// `refusal` is why this person may not answer, if they may not.
    pub(crate) fn count_answer(&mut self, answer: &Answer, refusal: Option<NoticeKind>) {
        let is_open = self.state.requests().any(|(_, open)| open.id == answer.request);
        let outcome = refusal.filter(|_| is_open).map_or_else(|| self.decide(answer), Err);
        let is_echo =
            answer.choice == Choice::Approve && self.state.conversation.signed_in.contains(&answer.request);
        if let Some(kind) = outcome.err().filter(|_| !is_echo) {
            self.emit(Event::Notice(Notice {
                to: answer.by.clone(),
                kind,
                reply_to: answer.reply_to.clone(),
            }));
        }
    }

    fn decide(&mut self, answer: &Answer) -> Result<(), NoticeKind> {
        let Some((_, request)) = self.state.requests().find(|(_, open)| open.id == answer.request) else {
            let answered = self.state.conversation.answered.iter().find(|(id, _)| *id == answer.request);
            return Err(
                answered.map_or(NoticeKind::NoLongerOpen, |(_, by)| NoticeKind::AlreadyAnswered(by.clone()))
            );
        };
        let outcome = judge(&request.expects, answer).ok_or(NoticeKind::UnfitAnswer)?;
        let serves_others = answer.choice == Choice::Approve && self.id.is_root();
        let served: Vec<_> =
            self.same_sign_in(request).filter(|_| serves_others).map(|other| other.id.clone()).collect();
        if serves_others && request.account().is_some() {
            // Both its own link and another request's may answer it.
            state::remember(
                &mut self.state.conversation.signed_in,
                answer.request.clone(),
                ANSWERS_REMEMBERED,
            );
        }
        self.in_each_turn(|scope| scope.close_request(answer, &outcome));
        for request in served {
            state::remember(&mut self.state.conversation.signed_in, request.clone(), ANSWERS_REMEMBERED);
            let answer = Answer { request, ..answer.clone() };
            self.in_each_turn(|scope| scope.close_request(&answer, &outcome));
        }
        Ok(())
    }
}

impl TurnScope<'_> {
    pub(crate) fn open_request(&mut self, mut request: Request, grant: Option<Grant>, asker: Asker) {
        request.task = self.session.id.root_task();
        if let Some(root_run) = self.turn.caller.lineage.as_ref().map(|lineage| lineage.root_run) {
            let (owner, request) = (self.session.id.clone(), Box::new(request.clone()));
            let opened = Surfaced::Opened { owner, root_run, request, grant: grant.clone() };
            self.session.send(self.session.id.root(), InputBody::Surface(Box::new(opened)));
        }
        self.show_request(request, grant, asker);
    }

    fn show_request(&mut self, request: Request, grant: Option<Grant>, asker: Asker) {
        let expects = match &request.kind {
            RequestKind::Approval { .. } | RequestKind::Budget { .. } => ExpectedAnswer::YesOrNo,
            RequestKind::SignIn(sign_in) => {
                ExpectedAnswer::SignIn { expires_at: sign_in.expires_at, service: sign_in.service.clone() }
            }
            RequestKind::Question(question) => ExpectedAnswer::Question {
                labels: question.options.iter().map(|option| option.label.clone()).collect(),
            },
        };
        let is_root = self.session.id.is_root();
        let mut open = OpenRequest {
            id: request.id.clone(),
            expects,
            responders: request.responders.clone(),
            asker,
            lapses_at: is_root.then(|| self.session.state.now + self.session.rules.lifetime),
            grant: grant.filter(|_| is_root),
            overruled: None,
            is_private: request.route == RequestRoute::DirectMessage,
            unshown: None,
        };
        if is_root && self.turns().flat_map(|turn| &turn.requests).any(|other| open.shares_sign_in(other)) {
            open.unshown = Some(Box::new(request));
            self.session.require_commit();
        } else {
            self.emit(Event::RequestOpened(request));
        }
        self.turn.requests.push(open);
    }

    /// Does nothing unless the request is this turn's.
    fn close_request(&mut self, answer: &Answer, outcome: &RequestOutcome) {
        let Some(request) = self.turn.requests.extract_if(.., |open| open.id == answer.request).next() else {
            return;
        };
        state::remember(
            &mut self.session.state.conversation.answered,
            (request.id.clone(), answer.by.clone()),
            ANSWERS_REMEMBERED,
        );
        self.show_closed(&request, outcome.clone());
        if let Some(grant) = request.grant.or(request.overruled.filter(|_| answer.choice != Choice::Approve))
        {
            self.note_grant(grant, answer);
        }
        match (request.asker, request.expects) {
            (Asker::Budget, _) | (_, ExpectedAnswer::SignIn { .. }) if answer.choice == Choice::Deny => {
                self.cancel_turn()
            }
            (Asker::Budget, _) => self.renew_budget(),
            (Asker::Task(owner), _) => self.session.send(owner, InputBody::Answer(answer.clone())),
            (Asker::Call(index), expects) => self.resume_call(index, &expects, outcome.clone()),
        }
    }

    fn show_closed(&mut self, request: &OpenRequest, outcome: RequestOutcome) {
        self.session.require_commit();
        if request.account().is_some()
            && self.session.id.is_root()
            && !matches!(outcome, RequestOutcome::Approved { .. })
        {
            self.session.effect(Effect::RevokeSignIn(request.id.clone()));
        }
        if request.unshown.is_none() {
            self.emit(Event::RequestClosed { request: request.id.clone(), outcome });
        }
    }

    /// The call is planned again, since the agent may have changed while it waited.
    fn resume_call(&mut self, index: CallIndex, expects: &ExpectedAnswer, outcome: RequestOutcome) {
        let call = self.call(index);
        match (expects, outcome) {
            (_, RequestOutcome::Answered { answer, .. }) => {
                if let Some(Planned { route: Route::Ask(_), .. }) = call.plan {
                    let result = json!({ "status": "answered", "answer": answer }).to_string();
                    return self.settle_as_given(index, &result);
                }
                call.responses.push(Response::Answered(answer));
            }
            (ExpectedAnswer::SignIn { .. }, _) => call.responses.push(Response::SignedIn),
            (_, RequestOutcome::Approved { by }) => (call.approved, call.approved_by) = (true, Some(by)),
            _ => return self.settle(index, ActionStatus::Denied, prompt::DENIED),
        }
        call.state = CallState::Unplanned;
    }

    /// A message never disturbs a task, so the requests of tasks stay open.
    pub(crate) fn withdraw_own_requests(&mut self) {
        for request in self.withdraw(|request| !matches!(request.asker, Asker::Task(_))) {
            match request.asker {
                Asker::Call(index) => {
                    self.interrupt_call(index, matches!(request.expects, ExpectedAnswer::Question { .. }))
                }
                _ => self.renew_budget(),
            }
        }
    }

    pub(crate) fn close_requests_of(&mut self, task: &TaskId) {
        self.withdraw(|request| request.is_of_task(task));
    }

    /// Closes this turn's requests without an answer. What becomes of their calls is the caller's to say.
    pub(crate) fn withdraw(&mut self, which: impl Fn(&OpenRequest) -> bool) -> Vec<OpenRequest> {
        let withdrawn: Vec<_> = self.turn.requests.extract_if(.., |request| which(request)).collect();
        for request in &withdrawn {
            self.show_closed(request, RequestOutcome::Withdrawn);
            if !self.session.id.is_root() {
                let withdrawn = Surfaced::Withdrawn(request.id.clone());
                self.session.send(self.session.id.root(), InputBody::Surface(Box::new(withdrawn)));
            }
        }
        withdrawn
    }
}

fn judge(expects: &ExpectedAnswer, answer: &Answer) -> Option<RequestOutcome> {
    let by = answer.by.clone();
    match (expects, &answer.choice) {
        (ExpectedAnswer::YesOrNo | ExpectedAnswer::SignIn { .. }, Choice::Approve) => {
            Some(RequestOutcome::Approved { by })
        }
        (ExpectedAnswer::YesOrNo | ExpectedAnswer::SignIn { .. }, Choice::Deny) => {
            Some(RequestOutcome::Denied { by })
        }
        (ExpectedAnswer::Question { labels }, Choice::Option(index)) => {
            Some(RequestOutcome::Answered { by, answer: labels.get(*index)?.clone() })
        }
        (ExpectedAnswer::Question { labels }, Choice::Text(words)) if !words.trim().is_empty() => {
            let words = words.trim();
            let label = labels.iter().find(|label| label.to_lowercase() == words.to_lowercase());
            Some(RequestOutcome::Answered { by, answer: label.map_or(words, String::as_str).to_owned() })
        }
        _ => None,
    }
}
