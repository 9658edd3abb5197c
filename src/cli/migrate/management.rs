//! Reads JSON from the source's management API.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ureq_proto::http::{Request, StatusCode, header, request};

use crate::cli::failure::{Context, Failure, Result};
use crate::cli::http_client::send_request;
use crate::client::{BrokerUrl, ConnectOptions};
use crate::json::Json;
use crate::model::Error;
use crate::net::ClientTls;

const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'?').add(b'%');

pub struct ManagementClient {
    /// Its `vhost` is the API's path prefix.
    pub url: BrokerUrl,
    /// The certificate files.
    pub options: ConnectOptions,
    tls: Option<ClientTls>,
    timeout: Duration,
}

impl ManagementClient {
    /// `password` overrides the one in `url`.
    pub fn new(url: &str, password: Option<String>, timeout: Duration) -> Result<Self> {
        let mut options = ConnectOptions::new();
        let mut url =
            BrokerUrl::parse_with_scheme(url, "http", [80, 443], &mut options).context(|| "--from")?;
        if let Some(password) = password {
            url.password = password.into_bytes();
        }
        let tls = url.tls.then(|| options.load_tls()).transpose()?;
        Ok(Self { url, options, tls, timeout })
    }

    pub fn fetch_json(&self, path: &str) -> Result<Json> {
        serde_json::from_slice(&self.fetch_body(path)?).map_err(|error| {
            Failure::new(format!("the source's response to GET {path} is not JSON: {error}"))
        })
    }

    pub fn fetch_body(&self, path: &str) -> Result<Vec<u8>> {
        let address = &self.url.hosts[0];
        send_request(address, self.tls.as_ref(), self.build_request(path), self.timeout)
            .and_then(|response| check_status(response.status()).map(|()| response.into_body()))
            .context(|| format!("cannot read {path} from the source at {address}"))
    }

    fn build_request(&self, path: &str) -> request::Builder {
        let BrokerUrl { user, password, vhost: prefix, .. } = &self.url;
        // A URL that was copied from the management UI has a fragment.
        let prefix = format!("/{}", prefix.split('#').next().unwrap_or_default());
        let prefix = prefix.trim_end_matches('/').trim_end_matches("/api");
        let credentials = BASE64_STANDARD.encode([user.as_bytes(), b":", password].concat());
        Request::get(format!("{}{path}", utf8_percent_encode(prefix, ESCAPED_IN_PATH)))
            .header(header::AUTHORIZATION, format!("Basic {credentials}"))
            .header(header::ACCEPT, "application/json")
    }
}

fn check_status(status: StatusCode) -> Result<(), Error> {
    match status {
        StatusCode::OK => Ok(()),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::LoginRefused(
            "--from needs the name and password of a user with the administrator tag".into(),
        )),
        status => Err(Error::Invalid(format!("the status is {status}"))),
    }
}
