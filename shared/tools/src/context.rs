use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use secrecy::SecretString;
use threadline_channel::Channels;
use threadline_channel::calls::Call;
use threadline_channel::tools::{ToolHost, call_patiently};
use threadline_ports::{Blobs, Invoke, Machines, Secrets, Table, Timers};
use threadline_protocol::{
    Attachment, Audience, Need, Origin, Principal, Question, RequestId, Response, SessionId, digest,
};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::ToolError;

/// What the built-in tools are given to work with. There is no bot token among it.
#[derive(Clone)]
pub struct Services {
    pub channels: Channels,
    /// The sessions table. Tools keep their own partitions in it, and its clock tells the time.
    pub table: Table,
    pub blobs: Arc<dyn Blobs>,
    pub timers: Arc<dyn Timers>,
    /// The delivery function, which holds the tokens.
    pub delivery: Arc<dyn Invoke>,
    /// The sandbox function, which runs scripts and parses files.
    pub sandbox: Arc<dyn Invoke>,
    /// Where commands run, for an agent that asks for a machine.
    pub machines: Option<Arc<dyn Machines>>,
    pub secrets: Arc<dyn Secrets>,
    /// Where ingress is reached from a browser, for OAuth callbacks. Ends in `/`.
    pub public_url: Option<Url>,
    pub transport: Option<Transport>,
    /// Work that outlives a stopped call. A token refresh that is frozen midway loses the sign-in.
    pub background: TaskTracker,
}

/// Answers, in the network's place, the requests to an author's APIs, token endpoints and remote agents.
pub type Transport = Arc<dyn Fn(reqwest::Request) -> BoxFuture<'static, reqwest::Response> + Send + Sync>;

impl Services {
    pub(crate) async fn send(
        &self,
        client: &reqwest::Client,
        request: reqwest::Request,
    ) -> reqwest::Result<reqwest::Response> {
        match &self.transport {
            Some(transport) => Ok(transport(request).await),
            None => client.execute(request).await,
        }
    }

    /// Waits for the background work, which must end before the process may freeze.
    pub async fn settle(&self) {
        // A closed tracker still takes tasks.
        self.background.close();
        self.background.wait().await;
    }
}

/// The facts of one call, from the runner.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub session: SessionId,
    /// The session whose workspace it uses: its own, or the root's for the root's twin.
    pub workspace: SessionId,
    pub caller: Principal,
    /// What opened the turn.
    pub origin: Origin,
    /// The caller is from another organisation.
    pub is_outsider: bool,
    /// As far as the message told. Delivery can find out what is unknown here.
    pub audience: Audience,
    /// The message said that another organisation reads it. Delivery learns that up to a minute later.
    pub is_shared: bool,
    /// The short-lived token that came with the caller's message, which a search of the channel needs.
    pub action_token: Option<String>,
    /// The same for every run of this call, and for no other call.
    pub idempotency_key: String,
    /// How the call's earlier requests ended, in order.
    pub responses: Vec<Response>,
    /// The model has read things that are the caller's own, so what this call makes is theirs alone.
    pub personal: bool,
    /// The web addresses in the call's input that came whole from a person, the instructions or outside.
    pub given_links: Vec<String>,
    /// Who approved the call, or gave the approval that covers it.
    pub approved_by: Option<Principal>,
    /// A program reads the result, and not the model.
    pub in_program: bool,
}

/// What a running tool knows, and can do.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) call: Arc<Invocation>,
    pub(crate) services: Arc<Services>,
    pub(crate) hidden_connections: Arc<BTreeSet<String>>,
    pub(crate) hidden_tools: Arc<BTreeSet<String>>,
    cancel: CancellationToken,
    attempt: Arc<Attempt>,
}

/// What one run of a call has done or found out so far.
#[derive(Default)]
struct Attempt {
    questions: AtomicUsize,
    actions: AtomicUsize,
    audience: OnceCell<Audience>,
    personal: AtomicBool,
    saved_files: AtomicBool,
    shown: Mutex<Vec<Attachment>>,
}

impl ToolContext {
    pub fn new(call: Invocation, services: Arc<Services>, cancel: CancellationToken) -> Self {
        Self {
            call: Arc::new(call),
            services,
            hidden_connections: Arc::default(),
            hidden_tools: Arc::default(),
            cancel,
            attempt: Arc::default(),
        }
    }

    /// For this caller, the named connections do not exist.
    pub fn hiding_connections(self, names: Arc<BTreeSet<String>>) -> Self {
        Self { hidden_connections: names, ..self }
    }

    /// For this caller, the named tools are hidden, and so is what other tools could reach of theirs.
    pub fn hiding_tools(self, names: Arc<BTreeSet<String>>) -> Self {
        Self { hidden_tools: names, ..self }
    }

    pub fn session(&self) -> &SessionId {
        &self.call.session
    }

    /// Whose turn this is.
    pub fn caller(&self) -> &Principal {
        &self.call.caller
    }

    /// Who can read this conversation. `Unknown` when not even delivery can find out.
    pub async fn audience(&self) -> Audience {
        if self.call.audience != Audience::Unknown {
            return self.call.audience;
        }
        let call = Call::Audience { session: self.session().root() };
        let ask = || async { call_patiently(self, &call).await.unwrap_or_default() };
        *self.attempt.audience.get_or_init(ask).await
    }

    /// The same for every run of this call. Pass it to any service that takes one.
    pub fn idempotency_key(&self) -> &str {
        &self.call.idempotency_key
    }

    /// Resolves when the turn is cancelled or the call times out. The tool is dropped shortly afterwards.
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// A secret of the turn function, by the name of its environment variable.
    pub async fn secret(&self, name: &str) -> Result<SecretString, ToolError> {
        let secret = self.services.secrets.get(name).await?;
        secret.ok_or_else(|| ToolError::new(format!("the secret {name} is not set")))
    }

    /// Asks the caller, and gives the option's label or their words.
    ///
    /// Pass the error on with `?`. The turn then waits without holding compute, and the tool runs
    /// again from its start with the answer in hand, so ask before doing anything that must happen once.
    pub fn ask(&self, question: Question) -> Result<String, ToolError> {
        let mut answers = self.call.responses.iter().filter_map(|response| match response {
            Response::Answered(answer) => Some(answer),
            Response::SignedIn => None,
        });
        let answer = answers.nth(self.attempt.questions.fetch_add(1, Ordering::Relaxed)).cloned();
        answer
            .ok_or_else(|| ToolError::Needs(Box::new(Need::Answer { id: self.next_request_id(), question })))
    }

    /// Says that the result is the caller's own, so that it reaches the model only in their turns.
    pub fn mark_personal(&self) {
        self.attempt.personal.store(true, Ordering::Relaxed);
    }

    /// Whether what this call makes belongs to its caller alone.
    pub fn is_personal(&self) -> bool {
        self.call.personal || self.attempt.personal.load(Ordering::Relaxed)
    }

    /// Shows the model a stored image or PDF after the call's result.
    #[doc(hidden)]
    pub fn show(&self, file: Attachment) {
        self.attempt.shown.lock().push(file);
    }

    #[doc(hidden)]
    pub fn take_shown(&self) -> Vec<Attachment> {
        std::mem::take(&mut self.attempt.shown.lock())
    }

    /// Whether this run stored a file, which must be removed when the session expires.
    #[doc(hidden)]
    pub fn has_saved_files(&self) -> bool {
        self.attempt.saved_files.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_saved_files(&self) {
        self.attempt.saved_files.store(true, Ordering::Relaxed);
    }

    pub(crate) fn next_request_id(&self) -> RequestId {
        // The call's approval, if it had one, was its request number zero.
        RequestId::of(self.idempotency_key(), 1 + self.call.responses.len())
    }
}

impl ToolHost for ToolContext {
    fn session(&self) -> &SessionId {
        &self.call.session
    }

    fn caller(&self) -> &Principal {
        &self.call.caller
    }

    fn action_token(&self) -> Option<&str> {
        self.call.action_token.as_deref()
    }

    fn mark_personal(&self) {
        Self::mark_personal(self);
    }

    fn next_action_key(&self) -> String {
        let nth = self.attempt.actions.fetch_add(1, Ordering::Relaxed);
        digest(&[self.idempotency_key(), "action", &nth.to_string()])
    }

    fn blobs(&self) -> &dyn Blobs {
        &*self.services.blobs
    }

    fn delivery(&self) -> &dyn Invoke {
        &*self.services.delivery
    }
}
