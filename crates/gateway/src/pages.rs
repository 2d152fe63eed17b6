//! All that the gateway says in its own name: a page for a browser, a problem for a script. Nothing
//! that a student, lab or agent wrote goes into either.

use axum::response::{Html, IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use rootnode_api::{ErrorCode, Problem, Status};
use uuid::Uuid;

pub type Answer<T = Response> = Result<T, &'static Page>;

pub struct Page {
    status: StatusCode,
    code: ErrorCode,
    /// A class in `page.html`.
    mood: &'static str,
    title: &'static str,
    advice: &'static str,
    /// A `Refresh` header, with which the page moves on by itself.
    refresh: Option<&'static str>,
}

/// Ends a chain of redirects that began on another site, so that the lab is asked for by its own origin.
pub const OPENING: Page = Page {
    status: StatusCode::OK,
    code: ErrorCode::LabStarting,
    mood: "busy",
    title: "Opening your lab",
    advice: "This takes a moment.",
    refresh: Some("0; url=/"),
};
pub const STARTING: Page = Page {
    status: StatusCode::SERVICE_UNAVAILABLE,
    code: ErrorCode::LabStarting,
    mood: "busy",
    title: "Your lab is starting",
    advice: "This can take a few minutes. Keep this page open, and it moves on when the lab is ready.",
    refresh: Some("2"),
};
pub const SUSPENDED: Page = Page {
    code: ErrorCode::LabSuspended,
    mood: "paused",
    title: "Your lab is suspended",
    advice: "Your files are kept. Resume it from your course, or ask your instructor to. This page then moves on by itself.",
    refresh: Some("5"),
    ..STARTING
};
pub const FAILED: Page = Page {
    code: ErrorCode::LabFailed,
    mood: "failed",
    title: "Your lab has failed",
    advice: "Resume or reset it from your course, or ask your instructor to. Your link stays the same.",
    ..SUSPENDED
};
pub const UNREACHABLE: Page = Page {
    status: StatusCode::BAD_GATEWAY,
    code: ErrorCode::LabUnreachable,
    mood: "busy",
    title: "Your lab is not answering",
    advice: "This page keeps trying. If it goes on for more than a few minutes, tell your instructor.",
    ..SUSPENDED
};
pub const CROWDED: Page = Page {
    status: StatusCode::TOO_MANY_REQUESTS,
    code: ErrorCode::TooManyConnections,
    title: "Your lab has too many connections",
    advice: "Close some of its tabs, or stop the script that is using it.",
    ..SUSPENDED
};
pub const UNAVAILABLE: Page = Page {
    code: ErrorCode::DatabaseUnavailable,
    mood: "busy",
    title: "We cannot look up your lab right now",
    advice: "Your lab is not affected. This page keeps trying.",
    ..SUSPENDED
};
pub const ENDED: Page = Page {
    status: StatusCode::GONE,
    code: ErrorCode::LabEnded,
    mood: "closed",
    title: "This lab has ended",
    advice: "It was closed, or was left unused for too long. Start a new one from your course.",
    refresh: None,
};
pub const UNKNOWN: Page = Page {
    status: StatusCode::NOT_FOUND,
    code: ErrorCode::UnknownLink,
    mood: "unknown",
    title: "This link does not open a lab",
    advice: "Check that you copied all of it. If it used to work, it has been replaced: get the new one from your course.",
    refresh: None,
};
pub const LINK_NEEDED: Page = Page {
    status: StatusCode::UNAUTHORIZED,
    code: ErrorCode::LinkNeeded,
    title: "Open your lab from its link",
    advice: "This address works only in a browser that came through the lab’s current link. You can find that in your course.",
    ..UNKNOWN
};
pub const FOREIGN: Page = Page {
    status: StatusCode::FORBIDDEN,
    code: ErrorCode::ForeignOrigin,
    title: "Another page sent you here",
    advice: "A lab answers only its own pages. Open it from its link in your course.",
    ..UNKNOWN
};
pub const UNSUPPORTED: Page = Page {
    status: StatusCode::BAD_REQUEST,
    code: ErrorCode::UnsupportedRequest,
    title: "This request cannot be passed on",
    advice: "A lab takes ordinary requests and WebSockets. It takes no proxy requests, and installs no service workers.",
    ..UNKNOWN
};

impl Page {
    /// What stands in for a lab that is not running.
    pub fn of(status: Status) -> Option<&'static Self> {
        match status {
            Status::Running => None,
            Status::Requested | Status::Provisioning | Status::Resetting => Some(&STARTING),
            Status::Suspended => Some(&SUSPENDED),
            Status::Error => Some(&FAILED),
            Status::Destroying | Status::Destroyed => Some(&ENDED),
        }
    }

    /// `environment` is the one in the hostname, which a student can quote when asking for help.
    pub fn render(&self, html: bool, environment: Option<Uuid>) -> Response {
        if !html {
            let detail = format!("{}. {}", self.title, self.advice);
            return private(Problem::new(self.status, self.code, detail));
        }
        let reference = environment.map(|id| format!("Lab {id}")).unwrap_or_default();
        let page = include_str!("page.html")
            .replace("{title}", self.title)
            .replace("{mood}", self.mood)
            .replace("{advice}", self.advice)
            .replace("{reference}", &reference);
        private((self.status, self.refresh.map(|after| [(header::REFRESH, after)]), Html(page)))
    }
}

/// The address that was asked for may hold a token or a login code. It is not kept or passed on.
pub fn private(response: impl IntoResponse) -> Response {
    let mut response = response.into_response();
    let policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'";
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
