//! Decides what a request gets: a login code for its link, a cookie for its login code, its lab, or a page.

use std::sync::Arc;

use axum::response::{Redirect, Response};
use http::{HeaderMap, Method, header};
use rootnode_platform::secret;
use uuid::Uuid;

use crate::{
    credentials::{self, Credential},
    metrics::Answers,
    origin,
    pages::{self, Answer, Page},
    proxy::{self, Request},
    routes::{Followed, Routes},
    settings::Settings,
    url::{GatewayUrl, Site},
};

/// The one path on a lab's hostname that is ours. The login code follows it.
const ENTER_PATH: &str = "/.rootnode/enter/";

pub struct Gateway {
    pub settings: Settings,
    pub routes: Routes,
    pub answers: Answers,
}

pub async fn answer(gateway: &Gateway, request: Request) -> Response {
    let accept = request.headers().get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    let html = accept.is_some_and(|accept| accept.contains("text/html"));
    let site = host(request.headers()).and_then(|host| gateway.settings.gateway_url.site(host));
    let (answer, environment) = match site {
        // A proxy request names a second host beside its `Host`.
        _ if request.uri().authority().is_some() || request.method() == Method::CONNECT => {
            (Err(&pages::UNSUPPORTED), None)
        }
        None => (Err(&pages::UNKNOWN), None),
        Some(Site::Links) => (open_link(gateway, request.uri().path()).await, None),
        Some(Site::Lab(id)) => (visit(gateway, id, request).await, Some(id)),
    };
    let answer = answer.map_err(|page| page.render(html, environment));
    gateway.answers.count(answer.as_ref().err().map(Response::status));
    answer.unwrap_or_else(|page| page)
}

fn host(headers: &HeaderMap) -> Option<&str> {
    let mut hosts = headers.get_all(header::HOST).iter();
    hosts.next().filter(|_| hosts.next().is_none())?.to_str().ok()
}

async fn open_link(gateway: &Gateway, path: &str) -> Answer {
    let token = path.strip_prefix(GatewayUrl::LINK_PATH).map(|rest| rest.trim_end_matches('/'));
    let token = token.filter(|token| credentials::is_well_formed(token)).ok_or(&pages::UNKNOWN)?;
    let code = secret::random();
    let digest = secret::digest(code.as_bytes());
    match gateway.routes.ask(|store| store.issue_login_code(token, digest.as_ref())).await? {
        None => Err(&pages::UNKNOWN),
        Some((_, status)) if status.is_ending() => Err(&pages::ENDED),
        Some((id, _)) => {
            let origin = gateway.settings.gateway_url.lab_origin(id);
            Ok(pages::private(Redirect::to(&format!("{origin}{ENTER_PATH}{code}"))))
        }
    }
}

async fn visit(gateway: &Gateway, id: Uuid, request: Request) -> Answer {
    let foreign =
        origin::is_foreign(request.headers(), &gateway.settings.gateway_url.lab_origin(id));
    if let Some(code) = request.uri().path().strip_prefix(ENTER_PATH) {
        return enter(gateway, id, code, foreign).await;
    }
    if foreign {
        return Err(&pages::FOREIGN);
    }
    // A service worker would see login codes, and would outlive a reset in the student's browser.
    if request.headers().contains_key("service-worker") {
        return Err(&pages::UNSUPPORTED);
    }
    let credential = Credential::of(request.headers()).ok_or(&pages::LINK_NEEDED)?;
    let admit = |followed: Option<Arc<Followed>>| -> Answer<Arc<Followed>> {
        let followed = followed.filter(|followed| credential.opens(&followed.route));
        let followed = followed.ok_or(&pages::LINK_NEEDED)?;
        Page::of(followed.route.status).map_or(Ok(followed), Err)
    };
    // Only a yes is taken from memory, so a caller who has just resumed or rotated is let in.
    let mut followed = match admit(gateway.routes.remembered(id)) {
        Ok(followed) => followed,
        Err(_) => admit(gateway.routes.look_up(id, &credential).await?)?,
    };
    let connection = match followed.lab.connection().await {
        Ok(connection) => connection,
        // The lab may have been replaced or stopped a moment ago.
        Err(page) => {
            let failed = followed.lab.clone();
            followed = admit(gateway.routes.look_up(id, &credential).await.map_err(|_| page)?)?;
            if Arc::ptr_eq(&failed, &followed.lab) {
                return Err(page);
            }
            followed.lab.connection().await?
        }
    };
    proxy::pass(&gateway.settings, &followed, connection, request).await
}

async fn enter(gateway: &Gateway, id: Uuid, code: &str, foreign: bool) -> Answer {
    if !credentials::is_well_formed(code) {
        return Err(&pages::LINK_NEEDED);
    }
    let cookie = gateway.routes.ask(|store| store.redeem_login_code(id, code)).await?;
    let set = [(header::SET_COOKIE, credentials::set_cookie(&cookie.ok_or(&pages::LINK_NEEDED)?))];
    Ok(if foreign {
        pages::private((set, pages::OPENING.render(true, Some(id))))
    } else {
        pages::private((set, Redirect::to("/")))
    })
}
