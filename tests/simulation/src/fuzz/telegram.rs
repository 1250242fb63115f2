//! Telegram's updates, its buttons' data, and the splitting of replies.

use http::Request;
use serde_json::{Value, json};
use threadline_protocol::text::utf16_len;
use threadline_telegram::{
    Control, MESSAGE_MAX_UTF16, Prompt, SECRET_HEADER, Update, UpdateKind, User, split,
};

use super::slack::{SECRET, through_ingress};
use super::{Target, Verdict, require, require_in_proportion};

const CONTROLS: [&str; 3] =
    ["tl/42/0123456789abcdef/y", "tl/-10042:7/0123456789abcdef/12", "Why?\nref 0123456789abcdef -42"];

pub(super) fn targets() -> Vec<Target> {
    let authenticate = |_: &[u8]| Request::post("/telegram").header(SECRET_HEADER, SECRET);
    vec![
        Target::new(
            "telegram-updates",
            updates().map(|update| update.to_string()),
            through_ingress(authenticate, read_update),
        ),
        Target::of_text("telegram-controls", CONTROLS, check_controls),
        Target::of_text(
            "telegram-split",
            ["One 👩‍👩‍👧 two.\n\nThree\n".repeat(200), "é😀".repeat(1_400)],
            check_split,
        ),
    ]
}

fn bot() -> User {
    User { id: 7, is_bot: true, first_name: "Bot".to_owned(), username: Some("the_bot".to_owned()) }
}

fn updates() -> [Value; 3] {
    let from = json!({ "id": 42, "is_bot": false, "first_name": "Ana" });
    let message = json!({
        "message_id": 2, "from": from, "chat": { "id": -10042, "type": "supergroup", "is_forum": true },
        "message_thread_id": 7, "is_topic_message": true, "text": "/ask@the_bot 😀 @the_bot see this",
        "entities": [
            { "type": "bot_command", "offset": 0, "length": 12 },
            { "type": "mention", "offset": 16, "length": 8 },
            { "type": "text_link", "offset": 25, "length": 3, "url": "https://a.com" },
        ],
        "photo": [{ "file_id": "a", "file_size": 1, "width": 1, "height": 1 }],
        "document": { "file_id": "b", "file_name": "a.pdf" },
        "reply_to_message": { "message_id": 1, "from": bot(), "text": CONTROLS[2] },
    });
    [
        json!({ "update_id": 1, "message": message }),
        json!({ "update_id": 2, "edited_message": message }),
        json!({ "update_id": 3, "callback_query": { "id": "1", "from": from, "message": message, "data": CONTROLS[1] } }),
    ]
}

fn read_update(update: &Value) -> Verdict {
    match Update::read(update).ok_or("admit cannot read what ingress queued")?.kind {
        UpdateKind::Message(message) | UpdateKind::Edit(message) => {
            std::hint::black_box((message.command(), message.mentions(&bot()), message.prompt()));
            require_in_proportion(update.to_string().len(), message.words(&bot()).len())
        }
        UpdateKind::Callback(callback) => check_controls(&callback.data),
        UpdateKind::Other => Ok(()),
    }
}

fn check_controls(text: &str) -> Verdict {
    let (control, prompt) = (Control::decode(text), Prompt::read(text));
    require(control.as_ref().and_then(|it| Control::decode(&it.encode())) == control, "a button changes")?;
    require(prompt.as_ref().and_then(|it| Prompt::read(&it.last_line())) == prompt, "a prompt changes")
}

fn check_split(text: &str) -> Verdict {
    let pieces = split(text);
    let fits = |piece: &&str| utf16_len(piece) <= MESSAGE_MAX_UTF16 && !piece.trim().is_empty();
    require(pieces.iter().all(fits), "a piece is too long, or blank")?;
    let visible = |text: &str| text.split_whitespace().collect::<String>();
    require(visible(&pieces.concat()) == visible(text), "text was lost or added")
}
