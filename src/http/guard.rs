//! Authentication, and protection against cross-site requests and DNS rebinding.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq_proto::http::uri::Authority;
use ureq_proto::http::{StatusCode, header};

use super::connection::Request;
use super::host;
use super::response::{HttpError, HttpResult, Response};
use crate::broker::PeerInfo;
use crate::model::Error;
use crate::threads::run_critical_section;

/// Rejects cross-site requests, to which a browser may attach cached credentials.
pub(super) fn check_same_origin(request: &Request<'_>) -> HttpResult<()> {
    let is_same_origin = match (request.get_header("sec-fetch-site"), request.get_header("origin")) {
        // `Sec-Fetch-Site` takes precedence, because it is also correct if a proxy rewrites `Host`.
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => (origin.split_once("://").zip(request.get_header("host")))
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    if is_same_origin {
        Ok(())
    } else {
        Err(HttpError::new(StatusCode::FORBIDDEN, "requests from other sites are refused"))
    }
}

/// Passes the request's Basic credentials, a user name and a password, to `log_in`.
pub(super) fn authenticate<T>(
    request: &Request<'_>,
    log_in: impl FnOnce(&str, &[u8], PeerInfo) -> Result<T, Error>,
) -> HttpResult<T> {
    let missing_error = || HttpError::new(StatusCode::UNAUTHORIZED, "log in with HTTP Basic authentication");
    let (user, password) = parse_credentials(request).ok_or_else(missing_error)?;
    let peer = PeerInfo { is_local: is_local(request), ..PeerInfo::new("http", request.peer) };
    run_critical_section(|| log_in(&user, &password, peer)).map_err(|error| {
        if matches!(error, Error::OverLimit(_)) {
            log::warn!("HTTP request from {}: {error}", request.peer);
        }
        error.into()
    })
}

/// Gives a missing management tag RabbitMQ's reason, by which Ansible recognizes a correct password.
pub(super) fn to_management_error(error: Error) -> Error {
    match error {
        Error::AccessRefused(_) => Error::AccessRefused("Not management user".into()),
        other => other,
    }
}

fn parse_credentials(request: &Request<'_>) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = request.get_header("authorization")?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let mut parts = pair.splitn(2, |byte| *byte == b':');
    Some((str::from_utf8(parts.next()?).ok()?.into(), parts.next()?.into()))
}

/// Converts `error` to the response that the kind of client expects.
///
/// RabbitMQ's tools expect 401 for both a missing permission and invalid credentials. A script in a
/// page, identified by `X-Requested-With`, must distinguish them and avoid the browser's login dialog.
pub(super) fn create_error_response(request: &Request<'_>, error: HttpError) -> Response {
    let is_from_script = request.get_header("x-requested-with").is_some();
    match error.status {
        StatusCode::UNAUTHORIZED if !is_from_script => Response::from(error)
            .with_header(header::WWW_AUTHENTICATE, r#"Basic realm="hutchmq", charset="UTF-8""#),
        StatusCode::FORBIDDEN if !is_from_script => {
            Response::from(error).with_status(StatusCode::UNAUTHORIZED)
        }
        _ => error.into(),
    }
}

/// Protects the unauthenticated metrics port: rejects a loopback request whose `Host` is a name that
/// a third party could have pointed at this machine.
pub(super) fn check_dns_rebinding(request: &Request<'_>) -> HttpResult<()> {
    let is_trusted =
        |name: String| name == "localhost" || name.parse::<IpAddr>().is_ok() || name == host::get_hostname();
    if is_loopback(request.peer.ip()) && !parse_host_header(request).is_none_or(is_trusted) {
        let reason = "the Host header of a loopback request must be an IP address, localhost or this machine's hostname";
        return Err(HttpError::new(StatusCode::FORBIDDEN, reason));
    }
    Ok(())
}

/// A loopback peer address is not sufficient: the peer could be a proxy, or a browser under DNS
/// rebinding.
fn is_local(request: &Request<'_>) -> bool {
    let is_proxied =
        ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| request.get_header(name).is_some());
    let is_local_name = |name: String| name == "localhost" || name.parse().is_ok_and(is_loopback);
    is_loopback(request.peer.ip()) && !is_proxied && parse_host_header(request).is_some_and(is_local_name)
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Returns `Host` in lower case, without its port or brackets.
fn parse_host_header(request: &Request<'_>) -> Option<String> {
    let host = request.get_header("host")?;
    let authority = host.parse::<Authority>().ok().filter(|_| !host.contains('@'));
    Some(authority.as_ref().map_or(host, Authority::host).trim_matches(['[', ']']).to_ascii_lowercase())
}
