use futures::{SinkExt, StreamExt};
use serde_json::json;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use super::*;

type Socket = WebSocketStream<MaybeTlsStream<tokio::net::TcpStream>>;

async fn next(socket: &mut Socket) -> Value {
    serde_json::from_slice(&socket.next().await.unwrap().unwrap().into_data()).unwrap()
}

async fn connect(bot: &Bot) -> Socket {
    let opened = bot.call("apps.connections.open", json!({})).await;
    let (mut socket, _) = connect_async(opened["url"].as_str().unwrap()).await.unwrap();
    assert!(connect_async(opened["url"].as_str().unwrap()).await.is_err(), "a ticket works once");
    assert_eq!(next(&mut socket).await["type"], "hello");
    socket
}

#[tokio::test]
async fn an_unacknowledged_envelope_comes_again_after_a_reconnect() {
    let mut bot = Bot::on(Slack::serve(Options::default()).await.unwrap());
    assert_eq!(bot.outcome("apps.connections.open", json!({})).await, "not_allowed_token_type");
    bot.token = bot.slack.app(ids::APP).app_token;
    let mut socket = connect(&bot).await;
    tokio::spawn(bot.slack.user(ids::ANA).dm("hi").into_future());
    let first = next(&mut socket).await;
    bot.slack.refresh_sockets(ids::APP);
    assert_eq!(next(&mut socket).await["type"], "disconnect");

    let mut socket = connect(&bot).await;
    let second = next(&mut socket).await;
    assert_eq!((&second["payload"], &second["retry_attempt"]), (&first["payload"], &json!(1)));

    let ana = bot.slack.user(ids::ANA);
    let (ack, ()) = tokio::join!(ana.command(ids::GENERAL, "/ask", ""), async {
        let reply =
            json!({ "envelope_id": next(&mut socket).await["envelope_id"], "payload": { "text": "ok" } });
        socket.send(Frame::text(reply.to_string())).await.unwrap();
    });
    assert_eq!(ack.unwrap().json()["text"], "ok");
}
