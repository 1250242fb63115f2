//! Telegram as a channel of Threadline: its settings, updates, admission and messages.
//!
//! Nothing here holds a token or speaks HTTP. That is `threadline-telegram-delivery`, which only the
//! delivery function links.

mod address;
mod admit;
mod calls;
mod channel;
mod controls;
mod ingress;
pub mod markdown;
mod rich;
mod settings;
mod split;
mod update;

pub use address::{Address, LABEL, NAME, principal, user_of};
pub use calls::Call;
pub use channel::Telegram;
pub use controls::{Control, Press, Prompt, TurnControl};
pub use ingress::{SECRET_HEADER, TelegramReceiver};
pub use settings::{TelegramAllow, TelegramConfig, TelegramSettings};
pub use split::{MESSAGE_MAX_UTF16, split};
pub use update::{Callback, Command, Message, Migration, Update, UpdateKind, User};
