//! A strict Slack and Telegram on loopback, with a chat page.
