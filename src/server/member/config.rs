//! Checks the cluster settings, and reads the secrets.

use std::net::SocketAddr;
use std::path::Path;

use crate::model::{Error, Result};
use crate::net::{ClientTls, ServerTls, create_cluster_tls};
use crate::server::config::Config;
use crate::server::text_file;

const MIN_SECRET_BYTES: usize = 16;
const MAX_SECRET_FILE_BYTES: u64 = 64 * 1024;

pub(in crate::server) struct MemberConfig {
    /// The address at which peers reach this node.
    pub address: String,
    pub peers: Vec<String>,
    pub server_tls: ServerTls,
    pub client_tls: ClientTls,
}

impl MemberConfig {
    /// `config` must have cluster settings.
    pub fn resolve(config: &Config) -> Result<Self> {
        let listen_address =
            config.cluster_listen.as_ref().ok_or_else(|| create_missing_error("cluster_listen"))?;
        if config.cluster_peers.is_empty() {
            return Err(create_missing_error("cluster_peers"));
        }
        let address = config.cluster_advertise.as_ref().unwrap_or(listen_address);
        let is_wildcard = address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified());
        if is_wildcard || address.ends_with(":0") {
            return Err(Error::Config(format!(
                "peers cannot connect to {address}; set cluster_advertise to the HOST:PORT at which they reach this node"
            )));
        }
        let (server_tls, client_tls) = load_cluster_tls(config)?;
        Ok(Self { address: address.clone(), peers: config.cluster_peers.clone(), server_tls, client_tls })
    }
}

/// Reads the secrets, and derives the keys from them.
pub(super) fn load_cluster_tls(config: &Config) -> Result<(ServerTls, ClientTls)> {
    let secret_path =
        config.cluster_secret_file.as_ref().ok_or_else(|| create_missing_error("cluster_secret_file"))?;
    let accepted_secret = config.cluster_accepted_secret_file.as_deref().map(read_secret).transpose()?;
    create_cluster_tls(&read_secret(secret_path)?, accepted_secret.as_deref())
}

fn create_missing_error(key: &str) -> Error {
    Error::Config(format!("a cluster member needs the setting {key}"))
}

/// Reads a cluster's secret. Line endings and surrounding white space do not change it.
pub(crate) fn read_secret(path: &Path) -> Result<String> {
    let text = text_file::read_text(path, "the cluster's secret file", MAX_SECRET_FILE_BYTES)?;
    let secret = text.trim().replace("\r\n", "\n");
    if secret.len() < MIN_SECRET_BYTES {
        return Err(Error::Config(format!(
            "the secret in {path:?} has {} bytes, but needs at least {MIN_SECRET_BYTES}",
            secret.len()
        )));
    }
    Ok(secret)
}
