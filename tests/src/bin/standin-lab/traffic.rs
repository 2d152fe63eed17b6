//! Routes that the real image lacks, under `/test`: every shape of traffic that a gateway must
//! carry, and the answers of a lab that misbehaves.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Path, Query, Request, WebSocketUpgrade, ws::Message},
    http::{HeaderMap, StatusCode},
    response::{AppendHeaders, IntoResponse, Response},
    routing::{any, get},
};
use futures::{StreamExt, stream};

static BLOCK: [u8; 64 * 1024] = [b'x'; 64 * 1024];

pub fn routes() -> Router {
    Router::new()
        .route("/kilobyte", get(async || &BLOCK[..1024]))
        .route("/megabytes/{count}", get(download))
        .route("/count", any(count))
        .route("/events", get(events))
        .route("/stall", any(stall))
        .route("/headers", any(headers))
        .route("/set", get(async |Query(set): Query<Vec<(String, String)>>| AppendHeaders(set)))
        .route("/switch", get(StatusCode::SWITCHING_PROTOCOLS))
        .route("/echo-ws", get(echo))
}

async fn download(Path(count): Path<usize>) -> Body {
    let blocks = stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&BLOCK)));
    Body::from_stream(blocks.take(count * 16))
}

async fn count(body: Body) -> String {
    let lengths = body.into_data_stream().map(|data| data.map_or(0, |data| data.len()));
    lengths.fold(0, async |sum, length| sum + length).await.to_string()
}

/// One event, on a stream that never ends.
async fn events() -> impl IntoResponse {
    let events = stream::iter([Ok::<_, Infallible>("data: first\n\n")]).chain(stream::pending());
    ([("content-type", "text/event-stream")], Body::from_stream(events))
}

/// Neither reads nor answers.
async fn stall(_held: Request) {
    std::future::pending().await
}

async fn headers(headers: HeaderMap) -> Json<BTreeMap<String, String>> {
    let text = |name| {
        let values = headers.get_all(name).iter();
        values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect()
    };
    Json(headers.keys().map(|name| (name.to_string(), text(name))).collect())
}

async fn echo(upgrade: WebSocketUpgrade) -> Response {
    upgrade.read_buffer_size(4096).on_upgrade(async |mut socket| {
        while let Some(Ok(message)) = socket.recv().await {
            if matches!(message, Message::Text(_) | Message::Binary(_)) {
                let _ = socket.send(message).await;
            }
        }
    })
}
