use threadline_protocol::{Message, Principal};

/// What a hook decides.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Accept(Admission),
    Drop,
}

/// What a hook adds to what it accepts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Admission {
    /// Who acts, when that is not the sender.
    pub principal: Option<Principal>,
    pub context: Vec<String>,
    pub title: Option<String>,
}

impl Verdict {
    /// Accepts it as it is, from its sender.
    pub fn accept() -> Self {
        Self::Accept(Admission::default())
    }

    pub fn accept_if(condition: bool) -> Self {
        if condition { Self::accept() } else { Self::Drop }
    }

    /// The turn acts as `principal`, whose approvals, sign-ins and memory it then uses.
    #[must_use]
    pub fn with_principal(self, principal: Principal) -> Self {
        self.amend(|admission| admission.principal = Some(principal))
    }

    /// Adds a note that the model reads beside the message.
    #[must_use]
    pub fn with_context(self, note: impl Into<String>) -> Self {
        self.amend(|admission| admission.context.push(note.into()))
    }

    /// Titles the session, if it is a public one.
    #[must_use]
    pub fn with_title(self, title: impl Into<String>) -> Self {
        self.amend(|admission| admission.title = Some(title.into()))
    }

    fn amend(mut self, change: impl FnOnce(&mut Admission)) -> Self {
        if let Self::Accept(admission) = &mut self {
            change(admission);
        }
        self
    }
}

impl Admission {
    pub(crate) fn apply(self, message: &mut Message) {
        if let Some(principal) = self.principal {
            message.principal = principal;
        }
        message.context.extend(self.context);
        message.title = self.title;
    }
}
