//! Reads certificates and private keys from PEM files. An error names the file, the cause and the remedy.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{InconsistentKeys, RootCertStore};

use crate::model::{Error, Result};

/// A shovel's URI can name any file. A system's whole CA bundle has about 200 KiB.
const MAX_PEM_BYTES: usize = 4 * 1024 * 1024;
const MALFORMED_PEM_REASON: &str = "its PEM is truncated or malformed; write the complete file again";

/// Loads a certificate chain, and the private key of its first certificate.
pub(super) fn load_identity(chain_path: &Path, key_path: &Path) -> Result<Arc<SingleCertAndKey>> {
    let chain = load_certificates(chain_path)?;
    let key = aws_lc_rs::sign::any_supported_type(&load_private_key(key_path)?).map_err(|_| {
        invalid_file_error(
            key_path,
            "the key is corrupt, too short or of an unsupported type; use RSA with 2048 to 8192 bits, ECDSA with \
             P-256, P-384 or P-521, or Ed25519",
        )
    })?;
    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        Ok(()) | Err(rustls::Error::InconsistentKeys(InconsistentKeys::Unknown)) => {
            Ok(Arc::new(identity.into()))
        }
        Err(rustls::Error::InconsistentKeys(_)) => Err(Error::Config(format!(
            "cannot use the certificate {chain_path:?} with the key {key_path:?}: the key does not belong to the \
             file's first certificate; install the matching key, and put that certificate before its issuers"
        ))),
        Err(error) if error.to_string().contains("UnsupportedCertVersion") => Err(invalid_file_error(
            chain_path,
            "its first certificate is not of X.509 version 3; issue one with a subjectAltName extension",
        )),
        Err(error) => Err(invalid_file_error(
            chain_path,
            format!("cannot parse its first certificate ({error}); issue it again"),
        )),
    }
}

pub(super) fn load_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(invalid_file_error(
            path,
            "it has no certificate in PEM form; check the path, or convert DER with `openssl x509 -inform DER`",
        )),
        result => result.map_err(|_| invalid_file_error(path, MALFORMED_PEM_REASON)),
    }
}

fn load_private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let bytes = read_pem(path)?;
    PrivateKeyDer::from_pem_slice(&bytes).map_err(|error| {
        let reason = match error {
            _ if String::from_utf8_lossy(&bytes).contains("ENCRYPTED") => {
                "the key has a passphrase; remove it with `openssl pkey -in FILE -out NEW_FILE`"
            }
            pem::Error::NoItemsFound => {
                "it has no private key in PEM form; check the path, or convert DER with `openssl pkey -inform DER`"
            }
            _ => MALFORMED_PEM_REASON,
        };
        invalid_file_error(path, reason)
    })
}

pub(super) fn load_root_certificates(path: &Path) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for (index, certificate) in load_certificates(path)?.into_iter().enumerate() {
        store.add(certificate).map_err(|error| {
            invalid_file_error(path, format!("cannot parse certificate {} ({error}); remove it", index + 1))
        })?;
    }
    Ok(store)
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| invalid_file_error(path, describe_read_error(&error)))?;
    if bytes.len() > MAX_PEM_BYTES {
        return Err(invalid_file_error(path, format!("it exceeds {MAX_PEM_BYTES} bytes; check the path")));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn describe_read_error(error: &io::Error) -> String {
    if error.kind() != ErrorKind::PermissionDenied {
        return format!("{error}; check the path");
    }
    let uid = rustix::process::geteuid().as_raw();
    format!("{error}; let this process (uid {uid}) or one of its groups read the file and its directories")
}

pub(super) fn invalid_file_error(path: &Path, cause: impl Display) -> Error {
    Error::Config(format!("cannot use {path:?} for TLS: {cause}"))
}
