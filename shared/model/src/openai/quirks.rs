//! How servers differ from OpenAI's protocol, and how each difference is detected.

use std::collections::HashMap;

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quirk {
    /// The model takes tools only through Responses.
    WantsResponses,
    /// `max_tokens` is refused under its old name.
    WantsMaxCompletionTokens,
    RefusesStreamOptions,
    /// A user's message may not follow a tool's result.
    WantsAnswerAfterResults,
    /// A call's id is nine letters or digits.
    WantsShortCallIds,
    RefusesReasoning,
    /// Every assistant message has `reasoning_content`.
    WantsReasoningContent,
    /// A response's first call has a signature in `extra_content`.
    WantsSignedCalls,
    /// A response with calls has a signature in `reasoning_details`.
    WantsReasoningDetails,
    /// A request that offers the provider's web search is refused.
    RefusesWebSearch,
}

/// A text matches when it contains every word of any one of these lists.
type Patterns = &'static [&'static [&'static str]];

struct Detector {
    quirk: Quirk,
    /// These are looked for in the server's host and the model's name.
    known: Patterns,
    /// These are looked for in the error for a refused request, since a gateway or an alias hides the names.
    objection: Patterns,
}

const MISTRAL_MODELS: Patterns = &[&["stral"], &["mixtral"], &["pixtral"]];

const DETECTORS: [Detector; 9] = [
    Detector { quirk: Quirk::WantsResponses, known: &[], objection: &[&["v1/responses"]] },
    Detector {
        quirk: Quirk::WantsMaxCompletionTokens,
        known: &[&["api.openai.com"], &["openai.azure.com"]],
        objection: &[&["max_tokens", "max_completion_tokens", "instead"]],
    },
    Detector {
        quirk: Quirk::RefusesStreamOptions,
        known: &[&["mistral.ai"]],
        objection: &[&["stream_options"]],
    },
    Detector {
        quirk: Quirk::WantsAnswerAfterResults,
        known: MISTRAL_MODELS,
        objection: &[&["after role", "tool"], &["must alternate"]],
    },
    Detector { quirk: Quirk::WantsShortCallIds, known: MISTRAL_MODELS, objection: &[&["call id", "9"]] },
    Detector {
        quirk: Quirk::RefusesReasoning,
        known: &[&["mistral.ai"], &["api.openai.com"], &["openai.azure.com"]],
        objection: &[
            &["messages", "reasoning", "not permitted"],
            &["messages", "reasoning", "is unsupported"],
        ],
    },
    Detector {
        quirk: Quirk::WantsReasoningContent,
        known: &[&["deepseek.com"]],
        objection: &[&["reasoning_content", "passed back"], &["reasoning_content", "missing"]],
    },
    Detector {
        quirk: Quirk::WantsSignedCalls,
        known: &[&["googleapis.com", "gemini"]],
        objection: &[&["missing", "thought_signature"]],
    },
    Detector {
        quirk: Quirk::WantsReasoningDetails,
        known: &[&["openrouter.ai", "gemini"]],
        objection: &[
            &["reasoning details"],
            &["reasoning_details", "missing"],
            &["provider returned", "thought_signature"],
        ],
    },
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Quirks(u16);

impl From<Quirk> for Quirks {
    fn from(quirk: Quirk) -> Self {
        Self(1 << quirk as u16)
    }
}

impl Quirks {
    pub(super) fn has(self, quirk: Quirk) -> bool {
        self.0 & (1 << quirk as u16) != 0
    }

    fn found_in(text: &str, patterns: fn(&Detector) -> Patterns) -> Self {
        let is_found = |detector: &&Detector| {
            patterns(detector).iter().any(|all| all.iter().all(|word| text.contains(word)))
        };
        Self(DETECTORS.iter().filter(is_found).fold(0, |set, detector| set | (1 << detector.quirk as u16)))
    }
}

/// What is known of one server's models, by name. It lasts as long as the process.
pub(super) struct KnownQuirks {
    host: String,
    learnt: Mutex<HashMap<String, Quirks>>,
}

impl KnownQuirks {
    pub(super) fn new(host: &str) -> Self {
        Self { host: host.to_owned(), learnt: Mutex::default() }
    }

    pub(super) fn of(&self, model: &str) -> Quirks {
        let known =
            Quirks::found_in(&format!("{} {model}", self.host).to_lowercase(), |detector| detector.known);
        let learnt = self.learnt.lock().get(model).copied();
        Quirks(known.0 | learnt.unwrap_or_default().0)
    }

    pub(super) fn learn(&self, model: &str, objection: &str) {
        self.add(model, Quirks::found_in(objection, |detector| detector.objection));
    }

    pub(super) fn add(&self, model: &str, quirks: Quirks) {
        let mut learnt = self.learnt.lock();
        learnt.entry(model.to_owned()).or_default().0 |= quirks.0;
    }
}
