use serde::Serialize;
use serde_json::Value;

/// What the model reads as a call's result. Made from a string or a JSON value with `into`.
#[derive(Clone, Debug, PartialEq)]
pub struct Output(pub String);

impl Output {
    pub fn json(value: &impl Serialize) -> Result<Self, serde_json::Error> {
        serde_json::to_string(value).map(Self)
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Output {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<Value> for Output {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self(text),
            other => Self(other.to_string()),
        }
    }
}
