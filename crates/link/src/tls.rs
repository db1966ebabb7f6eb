//! rustls configurations from PEM.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::Identity;

/// Trusts only `authority`, and presents `identity` if there is one.
pub fn client_config(authority: &str, identity: Option<&Identity>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(authority)? {
        roots.add(certificate).context("the CA's certificate is unusable")?;
    }
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(Arc::new(match identity {
        Some(it) => builder.with_client_auth_cert(certificates(&it.certificate)?, key(it)?)?,
        None => builder.with_no_client_auth(),
    }))
}

pub fn server_config(identity: &Identity) -> Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    Ok(Arc::new(builder.with_single_cert(certificates(&identity.certificate)?, key(identity)?)?))
}

/// The identity's own certificate, in DER.
pub fn leaf(identity: &Identity) -> Result<Vec<u8>> {
    Ok(certificates(&identity.certificate)?.first().context("there is no certificate")?.to_vec())
}

#[expect(deprecated, reason = "kube uses ring, and one crypto library is enough")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>();
    certificates.context("a certificate is not valid PEM")
}

fn key(identity: &Identity) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(identity.key.expose().as_bytes())
        .context("a key is not valid PEM")
}
