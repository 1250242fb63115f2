//! Requests to read Slack and their results, as they pass between a tool and delivery.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Not;

use serde::{Deserialize, Serialize};
use threadline_channel::calls::DeliveryError;
use url::Url;

const MICROS_PER_SECOND: u64 = 1_000_000;
const MICROS_PER_DAY: u64 = 86_400 * MICROS_PER_SECOND;

/// What a tool asks delivery to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Read {
    /// A channel's messages and their threads. `None` means the session's own channel.
    Channel { channel: Option<ChannelRef>, period: Period },
    /// The thread that holds the linked message. Replies from before `since` are left out.
    Thread { link: Permalink, since: Option<Ts> },
    /// The messages in public channels that best match a query.
    Search { query: String, action_token: Option<String> },
}

/// A message's `ts`, which is both its id and its time, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ts(pub u64);

impl Ts {
    /// Reads Slack's form, such as `1712345678.123456`.
    pub fn parse(ts: &str) -> Option<Self> {
        let (seconds, fraction) = ts.split_once('.')?;
        if !is_digits(seconds) || !is_digits(fraction) || fraction.len() > 6 {
            return None;
        }
        format!("{seconds}{fraction:0<6}").parse().ok().map(Self)
    }

    pub fn as_secs(self) -> u64 {
        self.0 / MICROS_PER_SECOND
    }

    /// Slack's `oldest` excludes the moment that it names, so an inclusive bound is sent as this.
    pub fn just_before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The time in RFC 3339, in UTC and to the second.
    pub fn time(self) -> String {
        let time = jiff::Timestamp::from_second(self.as_secs().cast_signed());
        time.unwrap_or(jiff::Timestamp::MAX).to_string()
    }
}

impl fmt::Display for Ts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.as_secs(), self.0 % MICROS_PER_SECOND)
    }
}

pub(crate) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A span of time that includes `since` and excludes `until`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Ts>,
    pub until: Option<Ts>,
}

impl Period {
    /// Each bound is an RFC 3339 time, a message's `ts`, or a date, which stands for that whole day in UTC.
    pub fn parse(since: Option<&str>, until: Option<&str>) -> Result<Self, DeliveryError> {
        let since = since.map(|text| bound("since", text, 0)).transpose()?;
        let until = until.map(|text| bound("until", text, MICROS_PER_DAY)).transpose()?;
        if since.zip(until).is_some_and(|(since, until)| until <= since) {
            return Err(DeliveryError::invalid("`since` must be earlier than `until`"));
        }
        Ok(Self { since, until })
    }
}

/// `into_day_micros` says which moment of its day a bare date means.
fn bound(name: &str, text: &str, into_day_micros: u64) -> Result<Ts, DeliveryError> {
    let text = text.trim();
    let micros = |time: jiff::Timestamp| time.as_microsecond().max(0).cast_unsigned();
    let day = || Some(Ts(micros(format!("{text}T00:00:00Z").parse().ok()?) + into_day_micros));
    let time = text.parse().ok().map(micros).map(Ts);
    time.or_else(day).or_else(|| Ts::parse(text)).ok_or_else(|| {
        DeliveryError::invalid(format!(
            "`{name}` must be a time with its offset, such as 2027-01-04T09:00:00+01:00, or a date"
        ))
    })
}

/// A channel as a person or a model names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelRef {
    Id(String),
    /// The name in lower case, without its `#`.
    Name(String),
}

impl ChannelRef {
    /// Reads an id, a name with or without its `#`, or a mention such as `<#C0123ABCD|general>`.
    pub fn parse(text: &str) -> Result<Self, DeliveryError> {
        let target = without_brackets(text);
        let name = target.trim_start_matches('#');
        if is_channel_id(name) {
            Ok(Self::Id(name.to_owned()))
        } else if (1..=80).contains(&name.chars().count()) && !name.contains([' ', '/', '@', '\n']) {
            Ok(Self::Name(name.to_lowercase()))
        } else {
            Err(DeliveryError::invalid(
                "`channel` must be a channel's id or name, such as C0123ABCD or #general",
            ))
        }
    }
}

/// Names are in lower case, so they cannot be mistaken for an id.
fn is_channel_id(text: &str) -> bool {
    let is_id_byte = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
    (2..=64).contains(&text.len()) && text.starts_with(['C', 'G', 'D']) && text.bytes().all(is_id_byte)
}

/// The target of Slack's `<target|label>`, or else the text itself.
fn without_brackets(text: &str) -> &str {
    let text = text.trim();
    let inside = text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(text);
    inside.split('|').next().unwrap_or_default()
}

/// What a link to a message says about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permalink {
    pub channel: String,
    pub ts: Ts,
    /// The thread's root, when the link is to a reply and names it.
    pub thread_ts: Option<Ts>,
}

impl Permalink {
    /// Reads what Slack's "Copy link" gives. The host is ignored, because the link is never fetched.
    pub fn parse(link: &str) -> Result<Self, DeliveryError> {
        let read = || {
            let url = Url::parse(&without_brackets(link).replace("&amp;", "&")).ok()?;
            let path: Vec<_> = url.path_segments()?.filter(|segment| !segment.is_empty()).collect();
            let [.., "archives", channel, message] = path[..] else { return None };
            let ts = Ts(message.strip_prefix('p').filter(|digits| is_digits(digits))?.parse().ok()?);
            let thread_ts = url.query_pairs().find(|(name, _)| name == "thread_ts");
            let thread_ts = thread_ts.and_then(|(_, root)| Ts::parse(&root));
            is_channel_id(channel).then(|| Self { channel: channel.to_owned(), ts, thread_ts })
        };
        read().ok_or_else(|| {
            DeliveryError::invalid(
                "`link` must be a link to a Slack message, such as \
                 https://example.slack.com/archives/C0123ABCD/p1712345678123456",
            )
        })
    }

    /// The link under a workspace's address, such as `https://example.slack.com/`.
    pub fn url(&self, workspace_url: &str) -> String {
        let Self { channel, ts, thread_ts } = self;
        let thread = thread_ts.map(|root| format!("?thread_ts={root}&cid={channel}")).unwrap_or_default();
        format!("{}/archives/{channel}/p{}{thread}", workspace_url.trim_end_matches('/'), ts.0)
    }
}

/// The result of a [`Read`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    pub summary: Summary,
    /// Oldest first, with each thread's replies after its root. A search puts its best match first.
    pub messages: Vec<Entry>,
    /// Set when the messages come from outside a conversation in which other people can start turns.
    /// Those people may be allowed to read less than the caller.
    pub is_for_caller_only: bool,
}

/// What the model needs to know about a [`Transcript`] as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel_name: Option<String>,
    /// False when something that was asked for is missing, in which case `notes` says what and why.
    pub complete: bool,
    pub notes: Vec<String>,
    /// The names of the people whom the messages mention, by id.
    pub people: BTreeMap<String, String>,
}

/// One message of a [`Transcript`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub time: String,
    /// Set only by a search, whose results come from several channels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    pub author_id: String,
    #[serde(skip_serializing_if = "Not::not")]
    pub is_bot: bool,
    /// The author is known to be from another organisation.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_external: bool,
    /// The message in Markdown, with its attachments and the names of its files.
    pub text: String,
    pub link: String,
    pub ts: String,
    /// On a reply, this is the `ts` of its thread's root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_ts: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_count: Option<u64>,
    /// This message begins a thread that could not be read to its end.
    #[serde(skip_serializing_if = "Not::not")]
    pub replies_missing: bool,
}

impl Transcript {
    /// One JSON object, so that no message's text can pass for another message or for a note.
    ///
    /// The summary comes first, where it survives if the result is cut. Each message has a line of its own,
    /// so that the file in which a long result is saved can be searched and read in parts.
    pub fn to_json_text(&self) -> Result<String, serde_json::Error> {
        let summary = serde_json::to_string(&self.summary)?;
        let lines = self.messages.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        let open = summary.strip_suffix('}').unwrap_or(&summary);
        Ok(format!("{open},\"messages\":[\n{}\n]}}", lines.join(",\n")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_period_takes_times_dates_and_message_timestamps() {
        let times = |since, until| {
            let period = Period::parse(Some(since), Some(until)).unwrap();
            [period.since, period.until].map(|bound| bound.unwrap().time())
        };
        assert_eq!(times("2027-01-04", "2027-01-04"), ["2027-01-04T00:00:00Z", "2027-01-05T00:00:00Z"]);
        assert_eq!(
            times("2027-01-04T09:00:00+01:00", "1800000000.000100"),
            ["2027-01-04T08:00:00Z", "2027-01-15T08:00:00Z"]
        );
        assert_eq!(times("1960-01-01", "1970-01-01T00:00:01Z")[0], "1970-01-01T00:00:00Z");
    }

    #[test]
    fn a_bound_that_could_mean_several_times_is_refused() {
        for text in ["yesterday", "2027-01-04T09:00:00", "04/01/2027", "7", "-1.5", "1.1234567", ""] {
            let error = Period::parse(Some(text), None).unwrap_err().to_string();
            assert!(error.contains("`since` must be a time with its offset"), "{text}: {error}");
        }
        assert!(Period::parse(Some("2027-01-05"), Some("2027-01-04")).is_err());
    }

    #[test]
    fn a_channel_is_named_by_id_mention_or_name() {
        for text in ["C0OPS", " <#C0OPS|ops> ", "<#C0OPS>", "#C0OPS"] {
            assert_eq!(ChannelRef::parse(text), Ok(ChannelRef::Id("C0OPS".into())));
        }
        for text in ["design", "#Design"] {
            assert_eq!(ChannelRef::parse(text), Ok(ChannelRef::Name("design".into())));
        }
        for text in ["#", "the ops channel", "<@U0ANA>", "https://a.slack.com/archives/C1"] {
            assert!(ChannelRef::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_link_is_read_as_copied_or_as_slack_escapes_it() {
        let reply = Permalink {
            channel: "C1".into(),
            ts: Ts(1_712_345_678_123_456),
            thread_ts: Some(Ts(1_712_345_600_000_100)),
        };
        let escaped =
            "<https://a.slack.com/archives/C1/p1712345678123456?cid=C1&amp;thread_ts=1712345600.000100|x>";
        assert_eq!(Permalink::parse(escaped), Ok(reply));
        for link in ["https://a.slack.com/archives/C1", "https://a.slack.com/archives/c1/p1", "C1/p1"] {
            assert!(Permalink::parse(link).is_err(), "{link}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_link_that_we_write_reads_back(channel in "[CGD][A-Z0-9]{1,12}", ts: u64, root: Option<u64>) {
            let link = Permalink { channel, ts: Ts(ts), thread_ts: root.map(Ts) };
            prop_assert_eq!(Permalink::parse(&link.url("https://a.slack.com/")), Ok(link));
        }

        #[test]
        fn no_text_adds_a_message_or_a_line(texts in prop::collection::vec("[a\"{}\\[\\],:\\\\\n]{0,12}", 1..4)) {
            let messages = texts.iter().map(|text| Entry { text: text.clone(), ..Entry::default() }).collect();
            let written = Transcript { messages, ..Transcript::default() }.to_json_text().unwrap();
            let read: serde_json::Value = serde_json::from_str(&written).unwrap();
            let read = read["messages"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap());
            prop_assert_eq!(written.lines().count(), texts.len() + 2);
            prop_assert_eq!(read.collect::<Vec<_>>(), texts);
        }
    }
}
