//! The HTTP client: the server's address and key, paging, safe repeats, and problems as errors.
//!
//! The key goes only to `ROOTNODE_URL`: no redirect is followed, and no proxy sees plain HTTP.

use std::{env, io::ErrorKind, sync::Arc, thread::sleep, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rootnode_api::KEY_HEADER;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use ureq::{
    Agent, Body,
    tls::{Certificate, RootCerts, TlsConfig},
};

use crate::{exit::Exit, fetched::Fetched};

/// A server that is up accepts a connection at once.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the slowest read, which is a host's doctor. A change has no deadline here, since it
/// may wait in a host's queue and the server bounds it.
const READ_DEADLINE: Duration = Duration::from_secs(120);
/// Several times the largest answer, a cohort of 10,000.
const MAX_ANSWER_BYTES: u64 = 128 << 20;
/// With a pause of a second each, enough to ride out a restart of the server.
const MAX_REPEATS: u32 = 10;
const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub struct Client {
    url: String,
    headers: HeaderMap,
    agent: Agent,
}

/// A [`rootnode_api::Problem`] with its code as it came, since a newer server has more of them.
#[derive(Deserialize)]
struct Refusal {
    code: String,
    detail: String,
    environment_id: Option<String>,
}

/// Any text as one path segment.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// `path` with those of the parameters that have a value.
pub fn with_query(path: &str, query: &impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).expect("the API's queries are flat");
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

fn variable(name: &str, meaning: &str) -> anyhow::Result<String> {
    let value = env::var(name).unwrap_or_default().trim().to_owned();
    if value.is_empty() {
        return Err(Exit::BadInput.because(format!(
            "{name} is not set. Export it with {meaning}. For deploy/dev.sh, run: set -a; . .dev/env; set +a"
        )));
    }
    Ok(value)
}

fn header_value(what: &str, text: &str) -> anyhow::Result<HeaderValue> {
    HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| Exit::BadInput.because(format!("{what} must not hold control characters.")))
}

/// Trusts the system's authorities, or those in `SSL_CERT_FILE`.
fn tls() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = roots.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&roots))
        .build()
}

impl Client {
    pub fn from_environment(actor: Option<String>) -> anyhow::Result<Self> {
        let url = variable("ROOTNODE_URL", "the server's address")?;
        let plain_address = !url.contains(['@', '?', '#']);
        let uri = url.parse::<Uri>().ok().filter(|_| plain_address);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_DEADLINE))
            .user_agent(concat!("rootnode/", env!("CARGO_PKG_VERSION")));
        let config = match uri.as_ref().and_then(Uri::scheme_str) {
            Some("http") => config.proxy(None),
            Some("https") => config.tls_config(tls()),
            _ => {
                let message = "ROOTNODE_URL must look like http://HOST:7080 or https://HOST.";
                return Err(Exit::BadInput.because(message));
            }
        };
        let mut key = header_value("ROOTNODE_KEY", &variable("ROOTNODE_KEY", "the API key")?)?;
        key.set_sensitive(true);
        let actor = actor
            .unwrap_or_else(|| env::var("USER").map_or("cli".into(), |user| format!("cli:{user}")));
        let mut headers = HeaderMap::new();
        headers.insert(HeaderName::try_from(KEY_HEADER)?, key);
        headers.insert("x-actor", header_value("The actor", &actor)?);
        Ok(Self { url: url.trim_end_matches('/').into(), headers, agent: config.build().into() })
    }

    pub fn call(&self, method: Method, path: &str) -> Call<'_> {
        Call { client: self, method, path: path.into(), headers: self.headers.clone(), body: None }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Fetched<T>> {
        self.call(Method::GET, path).json()
    }

    /// Every item of a list, across its pages.
    pub fn list<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Vec<Fetched<T>>> {
        let (mut items, mut next) = (Vec::new(), Some(path.to_owned()));
        while let Some(path) = next {
            let response = self.call(Method::GET, &path).send()?;
            next = next_page(response.headers()).filter(|next| *next != path);
            items.extend(self.read::<Vec<_>>(response)?);
        }
        Ok(items)
    }

    fn read<T: DeserializeOwned>(&self, response: Response<Body>) -> anyhow::Result<T> {
        let body = response.into_body().into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        serde_json::from_slice(&body.map_err(|error| self.silent(&error))?)
            .map_err(|_| self.foreign("something other than the API's JSON"))
    }

    fn silent(&self, error: &ureq::Error) -> anyhow::Error {
        Exit::Unavailable.because(format!("No answer from {} ({error}).", self.url))
    }

    fn foreign(&self, what: &str) -> anyhow::Error {
        let advice = "Check that ROOTNODE_URL leads to platform-server's API, and that it runs.";
        Exit::Unavailable.because(format!("{} answered with {what}. {advice}", self.url))
    }

    fn accepted(&self, response: Response<Body>) -> anyhow::Result<Response<Body>> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let Refusal { code, detail, environment_id } =
            self.read(response).map_err(|_| self.foreign(&status.to_string()))?;
        let exit = Exit::of_problem(status.as_u16(), code.parse()?);
        let detail = match exit {
            Exit::WrongKey if status == 401 => {
                format!("{} does not accept ROOTNODE_KEY.", self.url)
            }
            _ => detail,
        };
        let about = environment_id.map(|id| format!(", environment {id}")).unwrap_or_default();
        Err(exit.because(format!("{detail} ({code}{about})")))
    }
}

/// Only a path is followed, so a page cannot lead to another server.
fn next_page(headers: &HeaderMap) -> Option<String> {
    let link = headers.get(header::LINK)?.to_str().ok()?;
    let (path, _) = link.strip_prefix('<')?.split_once(">; rel=\"next\"")?;
    path.starts_with('/').then(|| path.into())
}

pub struct Call<'a> {
    client: &'a Client,
    method: Method,
    path: String,
    headers: HeaderMap,
    body: Option<String>,
}

impl Call<'_> {
    pub fn body(mut self, body: &impl Serialize) -> Self {
        self.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { body: Some(serde_json::json!(body).to_string()), ..self }
    }

    pub fn no_wait(mut self, no_wait: bool) -> Self {
        if no_wait {
            self.headers.insert("prefer", HeaderValue::from_static("respond-async"));
        }
        self
    }

    /// Under this `Idempotency-Key`, or a new one.
    pub fn keyed(mut self, key: Option<&str>) -> anyhow::Result<Self> {
        let key = key.map_or_else(|| uuid::Uuid::new_v4().to_string(), Into::into);
        self.headers.insert(IDEMPOTENCY_KEY, header_value("--idempotency-key", &key)?);
        Ok(self)
    }

    fn attempt(&self) -> Result<Response<Body>, ureq::Error> {
        let Client { url, agent, .. } = self.client;
        let mut request =
            Request::builder().method(&self.method).uri(format!("{url}{}", self.path));
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        match self.method {
            Method::GET => {
                let request = agent.configure_request(request.body(())?);
                agent.run(request.timeout_recv_response(Some(READ_DEADLINE)).build())
            }
            Method::DELETE => agent.run(request.body(())?),
            _ => agent.run(request.body(self.body.as_deref().unwrap_or_default())?),
        }
    }

    pub fn send(&self) -> anyhow::Result<Response<Body>> {
        self.client.accepted(self.attempt().map_err(|error| self.client.silent(&error))?)
    }

    pub fn json<T: DeserializeOwned>(&self) -> anyhow::Result<Fetched<T>> {
        self.client.read(self.send()?)
    }

    /// Sends it under an `Idempotency-Key`, and again under the same one if the connection breaks,
    /// so that it takes effect once.
    pub fn once<T: DeserializeOwned>(self, key: Option<&str>) -> anyhow::Result<Fetched<T>> {
        let call = self.keyed(key)?;
        let key = String::from_utf8_lossy(call.headers[IDEMPOTENCY_KEY].as_bytes());
        let mut outcome = call.attempt();
        let broke = matches!(&outcome, Err(ureq::Error::Io(error)) if matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
        ));
        for _ in 0..MAX_REPEATS {
            if broke && outcome.is_err() {
                sleep(Duration::from_secs(1));
                outcome = call.attempt();
            }
        }
        let response = outcome.map_err(|error| match call.client.silent(&error) {
            error if broke => error.context(format!(
                "It may have taken effect. To find out, repeat it with --idempotency-key {key}"
            )),
            error => error,
        })?;
        call.client.read(call.client.accepted(response)?)
    }
}
