//! As much of Telegram's Bot API as a turn uses.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use super::World;
use super::slack::Arguments;

pub(super) async fn call(
    State(world): State<Arc<World>>,
    Path((_bot, method)): Path<(String, String)>,
    body: Bytes,
) -> Json<Value> {
    let arguments = Arguments::read(&body);
    let result = match method.as_str() {
        "getMe" => json!({ "id": 1, "is_bot": true, "first_name": "Bench", "username": "bench_bot" }),
        "sendMessage" => {
            world.judge(arguments.text("chat_id"), arguments.text("text"));
            json!({ "message_id": world.next_id() })
        }
        _ => json!(true),
    };
    Json(json!({ "ok": true, "result": result }))
}
