//! Writing what Slack shows.
