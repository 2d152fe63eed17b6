//! Real Chromium on a machine of the sealed world, driven through its DevTools protocol.

use std::{net::TcpStream, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Machine, Socket, gateway::Uninterrupted};
use crate::{
    api::{Api, items, text},
    command::command,
    wait::{PATIENCE, until, until_ok},
};

const DEVTOOLS: &str = "127.0.0.1:9222";

pub struct Browser(Socket);

impl Browser {
    pub fn start(machine: &Machine) -> Self {
        let mut chromium = command("chromium", ["--headless=new", "--remote-debugging-port=9222"]);
        chromium
            // Its own sandbox refuses root. The machine's namespaces hold it.
            .args(["--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--no-proxy-server",
            ])
            .arg("--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND")
            .args(["--window-size=900,640", "about:blank"])
            .env("HOME", machine.dir.join("chromium"));
        machine.start("chromium", &chromium);
        let devtools = Api::new(&format!("http://{DEVTOOLS}"), "", Some(machine.network.clone()));
        let tab = until_ok("Chromium", || {
            let targets = items(devtools.try_send("GET", "/json", "")?.body);
            let tab = targets.into_iter().find(|target| target["type"] == "page");
            tab.ok_or_else(|| anyhow::anyhow!("no tab yet"))
        });
        let stream = machine.network.enter(|| TcpStream::connect(DEVTOOLS)).expect("DevTools");
        stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        Self(
            tungstenite::client(text(&tab["webSocketDebuggerUrl"]), Uninterrupted(stream))
                .expect("DevTools")
                .0,
        )
    }

    /// The result, or null for an error, such as a page that has just moved on.
    fn call(&mut self, method: &str, params: Value) -> Value {
        let call = json!({ "id": 1, "method": method, "params": params });
        self.0.send(call.to_string().into()).expect("Chromium listens");
        loop {
            let message = self.0.read().expect("Chromium answers").into_data();
            let mut message: Value = serde_json::from_slice(&message).unwrap_or_default();
            if message["id"] == 1 {
                return message["result"].take();
            }
        }
    }

    /// As from the address bar.
    pub fn go(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, expression: &str, expected: &str) {
        let holds = |value: &Value| value.as_str().is_some_and(|text| text.contains(expected));
        until(expected, || self.evaluate(expression), holds);
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, expected: &str) {
        self.wait_for("document.body.innerText", expected);
    }

    /// Into whatever has the focus, followed by Enter.
    pub fn type_line(&mut self, line: &str) {
        self.call("Input.insertText", json!({ "text": line }));
        for kind in ["keyDown", "keyUp"] {
            let key =
                json!({ "type": kind, "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13 });
            self.call("Input.dispatchKeyEvent", key);
        }
    }

    /// Writes `screenshots/<name>.png` in the build directory.
    pub fn screenshot(&mut self, name: &str) {
        let take = || self.call("Page.captureScreenshot", json!({}))["data"].take();
        let png = BASE64_STANDARD.decode(text(&until("a screenshot", take, Value::is_string)));
        let dir = crate::command::build_dir().join("screenshots");
        std::fs::create_dir_all(&dir).expect("making the directory");
        let file = dir.join(Path::new(name).with_extension("png"));
        std::fs::write(file, png.expect("base64")).expect("writing the screenshot");
    }
}
