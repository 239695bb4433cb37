//! Mutual TLS from nothing but a shared secret.
//!
//! Both ends derive the same certificate authority from the secret, and each has it sign a fresh
//! key. So each proves that it knows the secret, which itself never crosses the network.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sha2::{Digest, Sha256};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The server name that a connection asks for says what it carries.
pub const AGENT: &str = "agent.gantry.invalid";
pub const WORKER: &str = "worker.gantry.invalid";

/// Anyone who can connect gets a certificate to test guesses against, so it must not be guessable.
const SHORTEST_SECRET: usize = 24;
/// PKCS #8 for an Ed25519 key, up to its 32-byte seed (RFC 8410).
const ED25519_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone)]
pub struct Secret(String);

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().len() < SHORTEST_SECRET {
            return Err(format!(
                "it needs at least {SHORTEST_SECRET} random characters; try `openssl rand -hex 24`"
            ));
        }
        Ok(Self(text.trim().into()))
    }
}

impl Secret {
    fn identity(&self) -> Result<(Arc<RootCertStore>, Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let seed = Sha256::digest(format!("gantry pool authority v1\0{}", self.0));
        let authority_key = PrivatePkcs8KeyDer::from([&ED25519_PREFIX[..], &seed[..]].concat());
        let authority_key = KeyPair::from_pkcs8_der_and_sign_algo(&authority_key, &rcgen::PKCS_ED25519)?;
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "Gantry pool authority");
        let authority = CertifiedIssuer::self_signed(authority, authority_key)?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;

        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new([AGENT.into(), WORKER.into()])?.signed_by(&key, &authority)?;
        Ok((
            Arc::new(roots),
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        ))
    }

    pub(super) fn acceptor(&self) -> Result<TlsAcceptor> {
        let (roots, chain, key) = self.identity()?;
        let clients = WebPkiClientVerifier::builder_with_provider(roots, cryptography()).build()?;
        let config =
            ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_client_cert_verifier(clients).with_single_cert(chain, key)?).into())
    }

    pub(super) fn connector(&self) -> Result<TlsConnector> {
        let (roots, chain, key) = self.identity()?;
        let config =
            ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_root_certificates(roots).with_client_auth_cert(chain, key)?).into())
    }
}

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but its successor adds minutes to every install"
)]
fn cryptography() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}
