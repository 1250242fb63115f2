//! The words that Threadline's functions share.
//!
//! An [`Input`] goes into a session, [`Event`]s come out of it, and its [`history`] is what the
//! model reads. Nothing here knows a channel, and everything stored or queued goes through [`wire`].

mod call;
mod dispatch;
mod event;
pub mod history;
mod id;
mod input;
mod intake;
pub mod json;
mod person;
mod program;
mod request;
mod task;
pub mod text;
mod time;
mod usage;
mod webhook;
pub mod wire;

pub use call::{Need, Note, Response};
pub use dispatch::{Dispatch, Dispatched, Draft, Progress, Status};
pub use event::{
    ActionInfo, ActionStatus, Event, Failure, Notice, NoticeKind, Record, Reply, ReplyKind, TurnInfo,
    TurnOutcome,
};
pub use id::{
    AccountId, BlobKey, CallId, ErrorId, InputKey, MessageId, Principal, ReminderId, RequestId, Seq,
    SessionId, TaskId, TurnId, UseId, digest,
};
pub use input::{Attachment, Audience, Edit, Input, InputBody, Message, Origin, PDF, Post, Standing, Stop};
pub use intake::{Alarm, Halt, Intake, Payload, Start, Target, Timer, Wake};
pub use person::Person;
pub use program::{ProgramCall, ProgramProgress, ProgramResult, ProgramStart, ProgramState};
pub use request::{
    Answer, Choice, Question, QuestionOption, Request, RequestKind, RequestOutcome, RequestRoute, SignIn,
};
pub use task::{Assignment, Grant, Lineage, Spend, Surfaced, TaskInfo, TaskOutcome, TaskReport, Work};
pub use time::Timestamp;
pub use usage::{ModelUse, Purpose, UseOutcome};
pub use webhook::{CallbackAnswer, CallbackRequest, CallbackResult, WebhookEvent};
