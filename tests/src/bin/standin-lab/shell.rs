//! A shell on a terminal, over a WebSocket. Closing the socket kills the shell.

use axum::{
    extract::{
        RawQuery, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::StatusCode,
    response::Response,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub async fn open(
    RawQuery(query): RawQuery,
    upgrade: WebSocketUpgrade,
) -> Result<Response, StatusCode> {
    if query.is_some() {
        return Err(StatusCode::NOT_FOUND);
    }
    Ok(upgrade.on_upgrade(async |socket| drop(relay(socket).await)))
}

async fn relay(mut socket: WebSocket) -> anyhow::Result<()> {
    let (mut terminal, other_end) = pty_process::open()?;
    let shell = pty_process::Command::new("/bin/sh").env("TERM", "dumb").env("PS1", "lab# ");
    let _shell = shell.kill_on_drop(true).spawn(other_end)?;
    let mut output = [0; 4096];
    loop {
        tokio::select! {
            read = terminal.read(&mut output) => match read? {
                0 => return Ok(()),
                length => socket.send(String::from_utf8_lossy(&output[..length]).as_ref().into()).await?,
            },
            message = socket.recv() => match message.transpose()? {
                None | Some(Message::Close(_)) => return Ok(()),
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                Some(typed) => terminal.write_all(&typed.into_data()).await?,
            },
        }
    }
}
