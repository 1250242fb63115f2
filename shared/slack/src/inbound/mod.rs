//! Reading what Slack sends.
