//! Ed25519 signatures on messages. A signed message is a frame whose body is the message itself.
//!
//! What is signed includes a context, such as the topic's name, so that a message cannot be moved to another.
//! The link's requests and replies are bare JSON inside it, so its version is theirs too.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::{BrokerError, Publisher, Topic, WireError, frame};

const KIND: &[u8; 4] = b"CPSG";

#[derive(Serialize, Deserialize)]
struct Header {
    key: String,
    signature: String,
}

#[derive(Clone)]
pub struct SigningKey {
    seed: [u8; 32],
    pair: Arc<Ed25519KeyPair>,
}

pub fn random_bytes<const LENGTH: usize>() -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    SystemRandom::new().fill(&mut bytes).map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(bytes)
}

impl SigningKey {
    pub fn generate() -> io::Result<Self> {
        Self::from_secret(&hex::encode(random_bytes::<32>()?))
    }

    pub fn from_secret(secret: &str) -> io::Result<Self> {
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "a key is 64 hexadecimal digits");
        let seed: [u8; 32] = hex::FromHex::from_hex(secret.trim()).map_err(|_| invalid())?;
        Ok(Self { pair: Arc::new(Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| invalid())?), seed })
    }

    pub fn load_or_generate(path: &Path) -> Result<Self, BrokerError> {
        let load = || match std::fs::read_to_string(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let key = Self::generate()?;
                write_private(path, key.secret().as_bytes()).map(|()| key)
            }
            secret => Self::from_secret(&secret?),
        };
        load().map_err(BrokerError::at(path))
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

    pub fn sign(&self, context: &str, message: &[u8]) -> Bytes {
        let header = Header { key: self.public(), signature: self.signature(context, message) };
        frame::encode(KIND, &header, message).expect("the header is two short strings")
    }
}

pub fn is_signature_of(public_key: &str, context: &str, bytes: &[u8], signature: &str) -> bool {
    let (Ok(key), Ok(signature)) = (hex::decode(public_key), hex::decode(signature)) else { return false };
    UnparsedPublicKey::new(&ED25519, key).verify(digest(context, bytes).as_bytes(), &signature).is_ok()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadSignature {
    Unsigned,
    Altered,
    NewerFormat,
}

/// The public key that signed it, and the message. Whether that key is trusted is the caller's question.
pub fn open(context: &str, signed: &Bytes) -> Result<(String, Bytes), BadSignature> {
    if !signed.starts_with(KIND) {
        return Err(BadSignature::Unsigned);
    }
    match frame::decode(KIND, signed) {
        Ok((Header { key, signature }, message)) if is_signature_of(&key, context, message, &signature) => {
            Ok((key, signed.slice_ref(message)))
        }
        Err(WireError::NewerFormat(_)) => Err(BadSignature::NewerFormat),
        _ => Err(BadSignature::Altered),
    }
}

/// The context of a reply, which ties it to its request.
pub fn reply_to(request: &[u8]) -> String {
    format!("reply to {}", blake3::hash(request))
}

fn digest(context: &str, bytes: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_derive_key("CityPro signature 1");
    hasher.update(blake3::hash(context.as_bytes()).as_bytes()).update(bytes).finalize()
}

/// Replaces a file whole and durably with one that only this user can read.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.persist(&path)?.sync_all()?;
    std::fs::File::open(folder)?.sync_all()
}

/// Signs all that it publishes.
pub struct SigningPublisher {
    pub key: SigningKey,
    pub broker: Arc<dyn Publisher>,
}

#[async_trait]
impl Publisher for SigningPublisher {
    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        self.broker.publish(topic, self.key.sign(&topic.to_string(), &payload)).await
    }
}

/// Short enough to type, and names one text among those that a person could be shown.
pub fn short_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].to_owned()
}
