//! Mutual TLS between cluster nodes, without certificates: each side proves that it has the Ed25519 key that
//! is derived from the cluster's secret.

use std::sync::Arc;

use argon2::Argon2;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};

use super::replaceable::Replaceable;
use super::tls::{ClientTls, ServerTls, crypto_provider};
use crate::model::{Error, Result};

/// Part of the error of a handshake with a peer whose secret is not accepted.
pub(crate) const SECRET_MISMATCH_REASON: &str = "the peer has a different cluster secret";
const KEY_SALT: &[u8] = b"hutchmq cluster key 1";
/// The DER that precedes the seed in the PKCS #8 form of an Ed25519 key (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// Returns the configurations of a node that proves `secret`, and accepts peers that prove it or `accepted_secret`.
pub(crate) fn create_cluster_tls(
    secret: &str,
    accepted_secret: Option<&str>,
) -> Result<(ServerTls, ClientTls)> {
    let own_key = Arc::new(derive_key(secret)?);
    let mut public_keys = own_key.cert.clone();
    public_keys.extend(accepted_secret.map(derive_key).transpose()?.into_iter().flat_map(|key| key.cert));
    let provider = crypto_provider();
    let verifier =
        Arc::new(KeyVerifier { public_keys, algorithms: provider.signature_verification_algorithms });

    let mut server = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&[&TLS13])
        .map_err(to_config_error)?
        .with_client_cert_verifier(Arc::clone(&verifier) as _)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(Arc::clone(&own_key))));
    server.send_tls13_tickets = 0;
    let mut client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .map_err(to_config_error)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own_key)));
    client.resumption = Resumption::disabled();
    Ok((ServerTls(Replaceable::new(server)), ClientTls(Replaceable::new(client))))
}

/// Uses Argon2, because anyone who can connect sees the public key, and could test guesses against it.
fn derive_key(secret: &str) -> Result<CertifiedKey> {
    let mut seed = [0; 32];
    Argon2::default().hash_password_into(secret.as_bytes(), KEY_SALT, &mut seed).map_err(to_config_error)?;
    let der = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
    let key = aws_lc_rs::sign::any_eddsa_type(&der).map_err(to_config_error)?;
    let public_key = key.public_key().map(|public_key| CertificateDer::from(public_key.to_vec()));
    Ok(CertifiedKey::new(Vec::from_iter(public_key), key))
}

fn to_config_error(cause: impl std::fmt::Display) -> Error {
    Error::Config(format!("cannot derive the cluster's TLS key from its secret: {cause}"))
}

#[derive(Debug)]
struct KeyVerifier {
    public_keys: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type TlsResult<T> = Result<T, rustls::Error>;

impl KeyVerifier {
    fn verify_key(&self, public_key: &CertificateDer<'_>) -> TlsResult<()> {
        if self.public_keys.iter().any(|accepted| accepted == public_key) {
            return Ok(());
        }
        Err(rustls::Error::General(SECRET_MISMATCH_REASON.into()))
    }
}

/// Implements the methods that the two verifier traits have in common.
macro_rules! impl_signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _message: &[u8],
            _public_key: &CertificateDer<'_>,
            _signature: &DigitallySignedStruct,
        ) -> TlsResult<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            public_key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> TlsResult<HandshakeSignatureValid> {
            let public_key = SubjectPublicKeyInfoDer::from(&public_key[..]);
            verify_tls13_signature_with_raw_key(message, &public_key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KeyVerifier {
    fn verify_server_cert(
        &self,
        public_key: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> TlsResult<ServerCertVerified> {
        self.verify_key(public_key).map(|()| ServerCertVerified::assertion())
    }

    impl_signature_methods!();
}

impl ClientCertVerifier for KeyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        public_key: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> TlsResult<ClientCertVerified> {
        self.verify_key(public_key).map(|()| ClientCertVerified::assertion())
    }

    impl_signature_methods!();
}
