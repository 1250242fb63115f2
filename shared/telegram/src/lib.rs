//! Telegram's updates and messages for Threadline, with no HTTP.
