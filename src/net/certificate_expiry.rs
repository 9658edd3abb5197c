//! When the certificates of a PEM file expire.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore};

use super::pem_files::{invalid_file_error, load_certificates};
use crate::model::Result;

/// Omits, with a warning, a certificate that cannot be parsed, such as a root of X.509 version 1.
pub(crate) fn read_expiry_times(path: &Path) -> Result<Vec<SystemTime>> {
    let certificates = load_certificates(path)?;
    let expiry_times: Vec<_> = certificates.iter().filter_map(find_expiry_time).collect();
    if expiry_times.len() < certificates.len() {
        log::warn!("the certificate expiration check omits a certificate of {path:?}, which it cannot parse");
    }
    Ok(expiry_times)
}

/// Fails if the first certificate at `path` has expired or is not valid yet.
pub(crate) fn check_validity_period(path: &Path) -> Result<()> {
    let format_time =
        |time: UnixTime| Timestamp::from_second(time.as_secs().cast_signed()).unwrap_or(Timestamp::MAX);
    let certificates = load_certificates(path)?;
    let reason = match certificates.first().and_then(|leaf| find_validation_error(leaf, UnixTime::now())) {
        Some(CertificateError::ExpiredContext { not_after, .. }) => {
            format!("its certificate expired at {}; renew it", format_time(not_after))
        }
        Some(CertificateError::NotValidYetContext { not_before, .. }) => format!(
            "its certificate is not valid before {}; wait until then, or correct this machine's clock",
            format_time(not_before)
        ),
        _ => return Ok(()),
    };
    Err(invalid_file_error(path, reason))
}

fn find_expiry_time(certificate: &CertificateDer<'_>) -> Option<SystemTime> {
    match find_validation_error(certificate, UnixTime::since_unix_epoch(Duration::MAX))? {
        CertificateError::ExpiredContext { not_after, .. } => {
            UNIX_EPOCH.checked_add(Duration::from_secs(not_after.as_secs()))
        }
        _ => None,
    }
}

/// rustls reveals the validity period only in its errors. It checks that period before the issuer.
fn find_validation_error(certificate: &CertificateDer<'_>, time: UnixTime) -> Option<CertificateError> {
    let parsed = ParsedCertificate::try_from(certificate).ok()?;
    match verify_server_cert_signed_by_trust_anchor(&parsed, &RootCertStore::empty(), &[], time, &[]) {
        Err(rustls::Error::InvalidCertificate(error)) => Some(error),
        _ => None,
    }
}
