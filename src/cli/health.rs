//! `hutchmq health`: a readiness check that needs no login, for an image that has no HTTP client.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use serde_json::json;
use ureq_proto::http::uri::Authority;
use ureq_proto::http::{Request, StatusCode};

use super::failure::{Failure, Result};
use super::http_client::send_request;
use super::options::Options;
use crate::client::HostAddress;
use crate::model::Error;
use crate::server::Config;

/// The maximum length of a response's text in an error message, in characters.
const MAX_STATE_LENGTH: usize = 500;

#[derive(clap::Args)]
pub struct Health {
    /// The broker's configuration file, for the addresses of its listeners
    #[arg(long, env = "HUTCHMQ_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address of the broker's HTTP listener, or `off` [default: 127.0.0.1:15672]
    #[arg(long, env = "HUTCHMQ_HTTP_LISTEN", value_name = "ADDRESS")]
    http_listen: Option<String>,
    /// The address of its metrics listener, which is used if the HTTP listener is off
    #[arg(long, env = "HUTCHMQ_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<String>,
}

impl Health {
    /// Every failure has exit status 1, the only one that a container's health check may fail with.
    pub fn run(self, options: &Options) -> Result<()> {
        self.check_readiness(options).map_err(|failure| Failure::new(failure.message))?;
        options.print_result("ready", json!({ "ready": true }))
    }

    fn check_readiness(self, options: &Options) -> Result<()> {
        let address = self.find_address()?;
        let response = send_request(&address, None, Request::get("/readyz"), options.timeout)?;
        match response.status() {
            StatusCode::OK => Ok(()),
            StatusCode::SERVICE_UNAVAILABLE => {
                let text = String::from_utf8_lossy(response.body());
                let state = String::from_iter(text.trim().chars().take(MAX_STATE_LENGTH));
                Err(Failure::new(format!("the broker at {address} is not ready: {state}")))
            }
            status => Err(Failure::new(format!("GET /readyz at {address} returned {status}"))),
        }
    }

    fn find_address(self) -> Result<HostAddress> {
        let mut config = Config::load_for_server(self.config.as_deref())?;
        for (key, value) in [("http_listen", self.http_listen), ("metrics_listen", self.metrics_listen)] {
            // `serve` ignores an empty variable too.
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                config.set(key, &value).map_err(|error| Failure::new(error.to_string()))?;
            }
        }
        let listen_address = config.http_listen.or(config.metrics_listen).ok_or_else(|| {
            Failure::new(
                "http_listen and metrics_listen are off; set metrics_listen, such as to 127.0.0.1:15692",
            )
        })?;
        Ok(resolve_wildcard(&listen_address)?)
    }
}

/// Returns the address at which a local client reaches a listener on `listen_address`.
fn resolve_wildcard(listen_address: &str) -> Result<HostAddress, Error> {
    let host = match listen_address.parse() {
        Ok(SocketAddr::V4(address)) if address.ip().is_unspecified() => Some(Ipv4Addr::LOCALHOST.to_string()),
        Ok(SocketAddr::V6(address)) if address.ip().is_unspecified() => Some(Ipv6Addr::LOCALHOST.to_string()),
        _ => None,
    };
    let authority = listen_address.parse::<Authority>().ok();
    let address = authority.and_then(|authority| {
        let host = host.unwrap_or_else(|| authority.host().trim_matches(['[', ']']).into());
        Some(HostAddress { host, port: authority.port_u16()? })
    });
    address.ok_or_else(|| Error::Config(format!("the listen address {listen_address:?} is not HOST:PORT")))
}
