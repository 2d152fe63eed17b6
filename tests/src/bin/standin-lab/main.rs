//! Stands in for the RootNode lab image, with its habits: the port refuses and SIGTERM is ignored
//! until it has booted, the health page is always 200, paths are root-absolute, `/shell-ws` is a
//! root shell without authentication, and progress is a file in `/data` that opens on first use.

mod shell;
mod traffic;

use std::{env, fs, path::Path, process::ExitCode, time::Duration};

use axum::{
    Json, Router,
    http::{StatusCode, header},
    response::Html,
    routing::{get, post},
};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

const PROGRESS: &str = "/data/progress.db";
/// While this file exists, the lab acts as if its student had broken the cluster.
const BROKEN: &str = "/tmp/cluster-down";
/// While this file exists, SIGTERM is ignored.
const STUBBORN: &str = "/tmp/ignore-sigterm";

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok()?.parse().ok()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    println!("stand-in lab: booting");
    // As process 1, it gets no signal that it has no handler for.
    if let Some(delay) = setting("BOOT_DELAY_MS") {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    if let Some(code) = setting("BOOT_EXIT_CODE") {
        eprintln!("stand-in lab: the cluster would not start");
        return Ok(ExitCode::from(code as u8));
    }
    let (mut terminate, mut child) =
        (signal(SignalKind::terminate())?, signal(SignalKind::child())?);
    let listener = TcpListener::bind(("0.0.0.0", setting("PORT").unwrap_or(80) as u16)).await?;
    tokio::spawn(axum::serve(listener, routes()).into_future());
    println!("stand-in lab: ready");
    loop {
        tokio::select! {
            _ = terminate.recv() => if !Path::new(STUBBORN).exists() { return Ok(ExitCode::SUCCESS) },
            _ = child.recv() => {
                let reap = || waitpid(None, Some(WaitPidFlag::WNOHANG));
                while reap().is_ok_and(|status| status != WaitStatus::StillAlive) {}
            }
        }
    }
}

fn routes() -> Router {
    let saved = |outcome: std::io::Result<()>| match outcome {
        Ok(()) => StatusCode::NO_CONTENT,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route(
            "/assets/lab.css",
            get(([(header::CONTENT_TYPE, "text/css")], include_str!("lab.css"))),
        )
        .route("/api/health", get(health))
        .route("/api/scenarios/{id}/time", post(StatusCode::NO_CONTENT))
        .route(
            "/api/progress",
            get(async || fs::read(PROGRESS).unwrap_or_default())
                .post(async move |body: String| saved(fs::write(PROGRESS, body))),
        )
        .route("/shell-ws", get(shell::open))
        .nest("/test", traffic::routes())
}

async fn health() -> Json<Value> {
    let info = if Path::new(BROKEN).exists() {
        "The connection to the server 127.0.0.1:6443 was refused"
    } else {
        "Kubernetes control plane is running at https://127.0.0.1:6443"
    };
    Json(json!({ "api": "ok", "cluster": "ready", "cluster_info": info }))
}
