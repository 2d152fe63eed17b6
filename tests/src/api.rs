//! A small blocking client for the HTTP API.

use std::{
    sync::{Arc, Barrier},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use crate::{
    wait::{slowed, until},
    world::Network,
};

#[derive(Clone)]
pub struct Api {
    url: String,
    headers: Vec<(String, String)>,
    /// Where requests are sent from, if not from here.
    network: Option<Arc<Network>>,
    http: ureq::Agent,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON is a string.
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:#}", self.body);
        self.body
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    /// Checks that this is a whole problem document with this status and code.
    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, &self.body["code"]), (status, &json!(code)), "{:#}", self.body);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(self.body["status"] == status && !text(&self.body["detail"]).is_empty());
        self.body
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn items(value: Value) -> Vec<Value> {
    serde_json::from_value(value).expect("an array")
}

/// `/environments/<id>` followed by `rest`. It takes an environment, or a problem that names one.
#[track_caller]
pub fn path(environment: &Value, rest: &str) -> String {
    format!("/environments/{}{rest}", text(&environment["environment_id"]))
}

/// Sends `count` requests, each from its own thread, at the same moment.
pub fn at_once<T: Send>(count: usize, request: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, request) = (&Barrier::new(count), &request);
    thread::scope(|scope| {
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                request(number)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().expect("the request's thread")).collect()
    })
}

impl Api {
    pub fn new(url: &str, key: &str, network: Option<Arc<Network>>) -> Self {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(slowed(Duration::from_secs(240))));
        let headers = vec![("X-Provisioner-Key".into(), key.into())];
        Self { url: url.into(), headers, network, http: config.build().into() }
    }

    /// A client that also sends this header, in place of any of that name. Empty leaves it out.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.retain(|(old, _)| old != name);
        api.headers.extend((!value.is_empty()).then(|| (name.into(), value.into())));
        api
    }

    pub fn no_wait(&self) -> Self {
        self.with("Prefer", "respond-async")
    }

    pub fn try_send(&self, method: &str, path: &str, body: &str) -> anyhow::Result<Reply> {
        let send = || {
            let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
            for (name, value) in &self.headers {
                request = request.header(name, value);
            }
            let (parts, mut body) = match method {
                "GET" | "DELETE" => self.http.run(request.body(())?)?,
                _ => self.http.run(request.body(body)?)?,
            }
            .into_parts();
            let body = body.read_to_string()?;
            let body = serde_json::from_str(&body).unwrap_or(Value::String(body));
            Ok(Reply { status: parts.status.as_u16(), headers: parts.headers, body })
        };
        match &self.network {
            Some(network) => network.enter(send),
            None => send(),
        }
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        self.try_send(method, path, body).expect("the server answers")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, "").expect(200)
    }

    #[track_caller]
    pub fn try_create(&self, student: &str, template: &str) -> Reply {
        let body = json!({ "student_id": student, "template": template });
        self.send("POST", "/environments", &body.to_string())
    }

    #[track_caller]
    pub fn create(&self, student: &str, template: &str) -> Value {
        self.try_create(student, template).expect(201)
    }

    /// `POST /environments/<id>/<action>`
    #[track_caller]
    pub fn act(&self, environment: &Value, action: &str) -> Reply {
        self.send("POST", &path(environment, &format!("/{action}")), "")
    }

    #[track_caller]
    pub fn destroy(&self, environment: &Value) -> Reply {
        self.send("DELETE", &path(environment, ""), "")
    }

    #[track_caller]
    pub fn read(&self, environment: &Value) -> Value {
        self.get(&path(environment, ""))
    }

    #[track_caller]
    pub fn events(&self, environment: &Value) -> Vec<Value> {
        items(self.get(&path(environment, "/events")))
    }

    #[track_caller]
    pub fn event_types(&self, environment: &Value) -> Vec<String> {
        self.events(environment).iter().map(|event| text(&event["event_type"]).into()).collect()
    }

    /// Waits until a field of the environment has this value.
    #[track_caller]
    pub fn wait_for(&self, environment: &Value, field: &str, value: &str) -> Value {
        until(&format!("{field} {value}"), || self.read(environment), |now| now[field] == value)
    }

    #[track_caller]
    pub fn wait_for_event(&self, environment: &Value, event: &str) {
        until(event, || self.event_types(environment), |types| types.iter().any(|t| t == event));
    }

    /// Waits until the server answers and every enabled host can take labs.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        let health =
            || self.try_send("GET", "/health", "").map(|reply| reply.body).unwrap_or_default();
        until("health", health, |health| health["status"] == "ok");
    }
}
