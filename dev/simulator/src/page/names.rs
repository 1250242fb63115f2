//! Between what a person types (`@ana`) and what Slack sends (`<@U0ANA>`).

use std::collections::BTreeMap;

use crate::slack::{State, mrkdwn};

pub(super) struct Names {
    /// What stands for an id in a message: `@Ana Ortiz` or `#general`.
    shown: BTreeMap<String, String>,
    /// What can be typed, and its token; longest first.
    typed: Vec<(String, String)>,
}

impl Names {
    pub(super) fn of(state: &State) -> Self {
        let mut shown = BTreeMap::new();
        let mut typed: Vec<_> =
            ["here", "channel", "everyone"].map(|all| (format!("@{all}"), format!("<!{all}>"))).into();
        for user in state.directory.users.values() {
            shown.insert(user.id.clone(), format!("@{}", user.name));
            typed.extend(
                [&user.name, &user.handle()].map(|name| (format!("@{name}"), format!("<@{}>", user.id))),
            );
        }
        for channel in state.directory.channels.values() {
            shown.insert(channel.id.clone(), format!("#{}", channel.name));
            typed.push((format!("#{}", channel.name), format!("<#{}>", channel.id)));
        }
        typed.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        Self { shown, typed }
    }

    pub(super) fn shown(&self, id: &str) -> Option<&str> {
        self.shown.get(id).map(String::as_str)
    }

    /// What Slack's composer makes of typed text.
    pub(super) fn to_wire(&self, text: &str) -> String {
        let mut wire = String::new();
        let mut rest = text;
        let mut in_code = false;
        while let Some(letter) = rest.chars().next() {
            let starts_word = !in_code && !wire.ends_with(char::is_alphanumeric);
            let (length, piece) = starts_word
                .then(|| self.token_at(rest))
                .flatten()
                .unwrap_or_else(|| (letter.len_utf8(), mrkdwn::escape(&rest[..letter.len_utf8()])));
            rest = &rest[length..];
            in_code ^= letter == '`' && (in_code || rest.contains('`'));
            wire += &piece;
        }
        wire
    }

    fn token_at(&self, text: &str) -> Option<(usize, String)> {
        if let Some(url) = leading_url(text) {
            return Some((url.len(), format!("<{}>", mrkdwn::escape(url))));
        }
        let (name, token) = self.typed.iter().find(|(name, _)| {
            text.split_at_checked(name.len()).is_some_and(|(head, tail)| {
                head.eq_ignore_ascii_case(name) && !tail.starts_with(char::is_alphanumeric)
            })
        })?;
        Some((name.len(), token.clone()))
    }

    /// The text to put back in the composer for an edit.
    pub(super) fn to_typed(&self, wire: &str) -> String {
        let mut pieces = wire.split('<');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (token, after) = piece.split_once('>').unwrap_or((piece, ""));
            match token.split_at_checked(1) {
                Some(("@" | "#", id)) => text += self.shown(id).unwrap_or(token),
                Some(("!", group)) => text += &format!("@{group}"),
                _ => text += token,
            }
            text += after;
        }
        mrkdwn::unescape(&text)
    }
}

/// The web address that `text` starts with, without the punctuation that ends a sentence.
pub(super) fn leading_url(text: &str) -> Option<&str> {
    text.strip_prefix("https://").or(text.strip_prefix("http://"))?;
    let word =
        text.split(|letter: char| letter.is_whitespace() || matches!(letter, '<' | '>' | '|')).next()?;
    Some(word.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '"', '\'', '*']))
}
