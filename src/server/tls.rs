//! Loads and reloads the certificate, the key and the client CAs that the TLS listeners share.

use std::path::Path;

use super::config::Config;
use crate::model::{Error, Result};
use crate::net::{
    CertificateFile, ListenerCertificates, Replaceable, ServerTls, check_validity_period, read_expiry_times,
};

pub(super) struct ListenerTls {
    pub server: ServerTls,
    pub certificates: Replaceable<ListenerCertificates>,
}

impl ListenerTls {
    /// Returns `None` if no listener uses TLS.
    ///
    /// A certificate outside its validity period causes only a warning: the other listeners must still start.
    pub fn load(config: &Config) -> Result<Option<Self>> {
        let tls = Self::read_files(config)?;
        if let Some(Err(error)) = tls.as_ref().map(Self::check_validity_period) {
            log::warn!("clients will reject the TLS listeners: {error}");
        }
        Ok(tls)
    }

    /// Reads the files of `config` for later connections. After an error, nothing has changed.
    pub fn reload(&self, config: &Config) -> Result<()> {
        let Some(reloaded) = Self::read_files(config)? else { return Ok(()) };
        reloaded.check_validity_period()?;
        self.server.replace(&reloaded.server);
        self.certificates.replace(&reloaded.certificates);
        log::info!("reloaded the TLS certificate {:?}", self.certificates.get().chain.path);
        Ok(())
    }

    fn check_validity_period(&self) -> Result<()> {
        check_validity_period(&self.certificates.get().chain.path)
    }

    fn read_files(config: &Config) -> Result<Option<Self>> {
        let config_error = |text: String| Err(Error::Config(text));
        let tls_endpoint = config.list_endpoints().find(|(endpoint, _)| endpoint.uses_tls());
        match (tls_endpoint, &config.tls_cert, &config.tls_key) {
            (Some(_), Some(chain), Some(key)) => {
                let client_ca = config.tls_client_ca.as_deref();
                let requires_client = client_ca.is_some() && config.tls_client_cert_required;
                let server = ServerTls::load(chain, key, client_ca, requires_client)?;
                let certificates = ListenerCertificates {
                    chain: read_certificate_file(chain)?,
                    client_ca: client_ca.map(read_certificate_file).transpose()?,
                };
                Ok(Some(Self { server, certificates: Replaceable::new(certificates) }))
            }
            (Some((endpoint, _)), ..) => config_error(format!(
                "{} needs a certificate: set tls_cert and tls_key",
                endpoint.setting_key()
            )),
            (None, None, None) if config.tls_client_ca.is_none() => Ok(None),
            // An error, because an operator who sets a certificate expects encrypted connections.
            (None, ..) => config_error(
                "TLS files are set but unused: set tls_listen, amqp_tls_listen or http_tls_listen".into(),
            ),
        }
    }
}

fn read_certificate_file(path: &Path) -> Result<CertificateFile> {
    Ok(CertificateFile { path: path.into(), expiry_times: read_expiry_times(path)? })
}
