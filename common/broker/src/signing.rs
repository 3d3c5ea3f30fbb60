//! Ed25519 signatures on messages. A signed message is a frame whose body is the message itself.
//!
//! What is signed includes a context, such as the topic's name, so that a message cannot be moved to another.
//! The link's requests and replies are bare JSON inside it, so its version is theirs too.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_crypto::keys::{SigningKey, is_signature_of};
use serde::{Deserialize, Serialize};

use crate::{BrokerError, Publisher, Topic, WireError, frame};

const KIND: &[u8; 4] = b"CPSG";

#[derive(Serialize, Deserialize)]
struct Header {
    key: String,
    signature: String,
}

pub fn sign(key: &SigningKey, context: &str, message: &[u8]) -> Bytes {
    let header = Header { key: key.public(), signature: key.signature(context, message) };
    frame::encode(KIND, &header, message).expect("the header is two short strings")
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

/// Signs all that it publishes.
pub struct SigningPublisher {
    pub key: SigningKey,
    pub broker: Arc<dyn Publisher>,
}

#[async_trait]
impl Publisher for SigningPublisher {
    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        self.broker.publish(topic, sign(&self.key, &topic.to_string(), &payload)).await
    }
}
