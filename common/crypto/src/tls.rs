//! Certificates and keys from PEM files, and the one TLS provider that every tier uses.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use citypro_model::source::Identity;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{} is not a PEM certificate", .0.display())]
    NoCertificate(PathBuf, #[source] Option<pem::Error>),
    #[error("{} is not a PEM private key", .0.display())]
    NoKey(PathBuf, #[source] pem::Error),
    #[error("{} does not go with its key", .0.display())]
    WrongKey(PathBuf, #[source] rustls::Error),
    #[error(transparent)]
    Provider(#[from] rustls::Error),
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is what sqlx and the ARM build use")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Does nothing if the program has already chosen one.
pub fn choose_provider() {
    provider().install_default().ok();
}

/// Its chain of certificates, and its key.
pub fn read_identity(
    identity: &Identity,
    folder: &Path,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
    let chain = read_certificates(&folder.join(&identity.certificate))?;
    let file = folder.join(&identity.key);
    let key = PrivateKeyDer::from_pem_file(&file).map_err(|cause| TlsError::NoKey(file, cause))?;
    Ok((chain, key))
}

pub fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        unusable => Err(TlsError::NoCertificate(file.to_owned(), unusable.err())),
    }
}

pub fn acceptor(identity: &Identity, folder: &Path) -> Result<TlsAcceptor, TlsError> {
    let (chain, key) = read_identity(identity, folder)?;
    let config = ServerConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.map_err(|cause| TlsError::WrongKey(folder.join(&identity.certificate), cause))?).into())
}
