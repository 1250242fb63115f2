use http::StatusCode;
use threadline_aws::PortError;
use threadline_slack::inbound::SignatureError;

use crate::BODY_MAX_BYTES;

/// Why a request got no 200. The text is for the caller, and holds nothing of the request.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("not found")]
    NotFound,
    #[error("this path takes only {0}")]
    WrongMethod(http::Method),
    #[error("this channel is off: {0} is not set")]
    ChannelOff(String),
    #[error("the body is larger than {BODY_MAX_BYTES} bytes")]
    TooLarge,
    #[error("{0}")]
    Malformed(String),
    #[error(transparent)]
    BadSignature(#[from] SignatureError),
    #[error("the secret token does not match the webhook's")]
    BadSecretToken,
    /// The sender should try again. The cause goes to the log alone.
    #[error("temporarily unavailable: try again")]
    Unavailable(#[from] PortError),
}

impl Refusal {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::NotFound | Self::ChannelOff(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::BadSignature(_) | Self::BadSecretToken => StatusCode::UNAUTHORIZED,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
