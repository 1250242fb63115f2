use std::time::Duration;

use threadline_ports::PortError;

use crate::calls::DeliveryError;

/// Why a channel's call failed, sorted by what to do next. No variant holds a token or message text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// Try again, no sooner than this.
    #[error("rate limited for {} s", retry_after.as_secs())]
    RateLimited { retry_after: Duration },
    /// Try again. The call had no effect.
    #[error("unavailable: {0}")]
    Unavailable(String),
    /// Try again, but the call may have taken effect.
    #[error("no clear answer: {0}")]
    Unclear(String),
    /// The call was refused for good, with the platform's error code.
    #[error("refused: {0}")]
    Refused(String),
    #[error("there is no bot token for this conversation")]
    NoToken,
    #[error("this conversation's bot is no longer configured")]
    EndpointGone,
}

impl ApiError {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::RateLimited { .. } | Self::Unavailable(_) | Self::Unclear(_))
    }

    /// The code of a refusal, such as `channel_not_found`.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(code) => Some(code),
            _ => None,
        }
    }

    pub fn is_unclear(&self) -> bool {
        matches!(self, Self::Unclear(_))
    }

    pub fn retry_after(&self) -> Duration {
        match self {
            Self::RateLimited { retry_after } => *retry_after,
            _ => Duration::ZERO,
        }
    }

    pub fn rate_limited(retry_after_secs: Option<u64>) -> Self {
        // The cap of an hour is far above any real limit, and well within the time for which a queue can hide
        // a message.
        Self::RateLimited { retry_after: Duration::from_secs(retry_after_secs.unwrap_or(1).clamp(1, 3600)) }
    }
}

impl From<PortError> for ApiError {
    fn from(error: PortError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<ApiError> for DeliveryError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::RateLimited { retry_after } => {
                Self::RateLimited { retry_after_secs: retry_after.as_secs() }
            }
            ApiError::Unavailable(cause) | ApiError::Unclear(cause) => Self::Transient(cause),
            ApiError::Refused(code) => Self::Rejected(code),
            ApiError::NoToken => Self::NoToken,
            ApiError::EndpointGone => Self::EndpointGone,
        }
    }
}

/// Delivery cannot start.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{name} {problem}; set it to an address such as {example}, or leave it unset")]
    BaseUrl { name: &'static str, problem: &'static str, example: &'static str },
    #[error("could not read the settings: {0}")]
    Settings(#[from] PortError),
}
