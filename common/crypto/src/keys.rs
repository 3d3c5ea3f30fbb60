//! Ed25519 keys. What is signed includes a context, so that a signature cannot be moved to another use.

use std::io;
use std::path::Path;
use std::sync::Arc;

use citypro_runtime::FolderError;
use citypro_runtime::folder::write_private;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::random::random_hex;

#[derive(Clone)]
pub struct SigningKey {
    seed: [u8; 32],
    pair: Arc<Ed25519KeyPair>,
}

impl SigningKey {
    pub fn generate() -> io::Result<Self> {
        Self::from_secret(&random_hex(32)?)
    }

    pub fn from_secret(secret: &str) -> io::Result<Self> {
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "a key is 64 hexadecimal digits");
        let seed: [u8; 32] = hex::FromHex::from_hex(secret.trim()).map_err(|_| invalid())?;
        Ok(Self { pair: Arc::new(Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| invalid())?), seed })
    }

    pub fn load_or_generate(path: &Path) -> Result<Self, FolderError> {
        let load = || match std::fs::read_to_string(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let key = Self::generate()?;
                write_private(path, key.secret().as_bytes()).map(|()| key)
            }
            secret => Self::from_secret(&secret?),
        };
        load().map_err(FolderError::at(path))
    }

    pub fn secret(&self) -> String {
        hex::encode(self.seed)
    }

    /// In hexadecimal.
    pub fn public(&self) -> String {
        hex::encode(self.pair.public_key())
    }

    /// Another secret, which says nothing of this one.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.seed)
    }

    /// In hexadecimal.
    pub fn signature(&self, context: &str, bytes: &[u8]) -> String {
        hex::encode(self.pair.sign(digest(context, bytes).as_bytes()))
    }
}

pub fn is_signature_of(public_key: &str, context: &str, bytes: &[u8], signature: &str) -> bool {
    let (Ok(key), Ok(signature)) = (hex::decode(public_key), hex::decode(signature)) else { return false };
    UnparsedPublicKey::new(&ED25519, key).verify(digest(context, bytes).as_bytes(), &signature).is_ok()
}

fn digest(context: &str, bytes: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_derive_key("CityPro signature 1");
    hasher.update(blake3::hash(context.as_bytes()).as_bytes()).update(bytes).finalize()
}
