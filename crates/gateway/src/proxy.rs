//! Passes one admitted request to its lab, and the response back. Bodies stream both ways.

use axum::body::{Body, HttpBody};
use http::{HeaderValue, Response, StatusCode, Version, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::{
    activity, headers,
    lab::{Connection, Lab},
    pages::{self, Answer},
    routes::Followed,
    settings::Settings,
    websocket,
};

pub type Request = http::Request<Incoming>;

pub async fn pass(
    settings: &Settings,
    followed: &Followed,
    connection: Connection,
    mut request: Request,
) -> Answer {
    let upgrade =
        headers::names_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let counts = activity::counts(&followed.route, request.uri().path(), upgrade.is_some());
    let activity = counts.then(|| followed.activity.clone());
    activity.iter().for_each(|activity| activity.note());

    let (mut head, body) = request.into_parts();
    head.version = Version::HTTP_11;
    headers::clean_request(&mut head.headers, settings.gateway_url.scheme(), upgrade.is_some());
    // Unless told, hyper takes a GET of unknown length to have no body.
    if body.size_hint().exact().is_none() {
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let body = match activity.clone() {
        _ if body.is_end_stream() => Body::empty(),
        Some(activity) => Body::new(body.inspect_frame(move |_| activity.note())),
        None => Body::new(body),
    };
    let (connection, mut response) =
        send(&followed.lab, connection, http::Request::from_parts(head, body)).await?;

    let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    match upgrade {
        _ if !switched => followed.lab.keep(connection),
        Some(student) if headers::names_websocket(response.headers()) => {
            let lab = hyper::upgrade::on(&mut response);
            followed.lab.spawn(websocket::relay(student, lab, activity, settings.ping_after));
        }
        // The student's next request, with its cookie, would go to the lab unread.
        _ => return Err(&pages::UNREACHABLE),
    }
    let (mut head, body) = response.into_parts();
    head.version = Version::HTTP_11;
    headers::clean_response(&mut head.headers, switched);
    // Trailers are headers that nothing has cleaned. hyper sends only those that are declared.
    head.headers.remove(header::TRAILER);
    Ok(Response::from_parts(head, Body::new(body)))
}

/// A lab may close a kept connection at any time. The request then goes once more on a new one, if
/// it never left or is safe to repeat.
async fn send(
    lab: &std::sync::Arc<Lab>,
    mut connection: Connection,
    mut request: http::Request<Body>,
) -> Answer<(Connection, Response<Incoming>)> {
    let mut copy = None;
    if connection.reused && request.method().is_safe() && request.body().is_end_stream() {
        let (head, body) = request.into_parts();
        copy = Some(head.clone());
        request = http::Request::from_parts(head, body);
    }
    let unsent = match connection.sender.try_send_request(request).await {
        Ok(response) => return Ok((connection, response)),
        Err(mut error) => error.take_message(),
    };
    let again = unsent.or_else(|| Some(http::Request::from_parts(copy?, Body::empty())));
    let again = again.ok_or(&pages::UNREACHABLE)?;
    let mut connection = lab.new_connection().await?;
    let response = connection.sender.send_request(again).await.map_err(|_| &pages::UNREACHABLE)?;
    Ok((connection, response))
}
