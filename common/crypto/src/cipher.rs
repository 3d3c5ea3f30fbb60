//! Encryption of what an edge keeps on its disk: ChaCha20-Poly1305, under a key of its own for each message.
//!
//! A message is a 24-byte random salt, from which its key is derived, then the ciphertext and its tag. No key is used
//! twice, so there is no nonce to keep count of across crashes.

use std::io;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

use crate::random::random_bytes;

const SALT_BYTES: usize = 24;

/// With no secret, it leaves bytes as they are.
#[derive(Clone, Copy, Default)]
pub struct Cipher(Option<[u8; 32]>);

impl std::fmt::Debug for Cipher {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Cipher")
    }
}

impl Cipher {
    pub fn new(secret: Option<&str>) -> Self {
        Self(secret.map(|secret| blake3::derive_key("CityPro cache 1", secret.as_bytes())))
    }

    pub fn with_key(key: [u8; 32]) -> Self {
        Self(Some(key))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn encrypt(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let mut message = plain.to_vec();
        let Some(secret) = &self.0 else { return Ok(message) };
        let salt = random_bytes::<SALT_BYTES>()?;
        let sealed =
            key(secret, &salt).and_then(|key| key.seal_in_place_append_tag(nonce(), Aad::empty(), &mut message).ok());
        sealed.map(|()| [&salt[..], &message].concat()).ok_or_else(|| io::Error::other("it is too large to encrypt"))
    }

    pub fn decrypt(&self, message: &[u8]) -> Option<Vec<u8>> {
        let Some(secret) = &self.0 else { return Some(message.to_vec()) };
        let (salt, sealed) = message.split_first_chunk()?;
        Some(key(secret, salt)?.open_in_place(nonce(), Aad::empty(), &mut sealed.to_vec()).ok()?.to_vec())
    }

    /// A hash that says nothing without the secret. A plain hash of a phone number is soon guessed.
    pub fn blind(&self, hash: [u8; 16]) -> [u8; 16] {
        let Some(secret) = &self.0 else { return hash };
        let blinded = blake3::keyed_hash(secret, &hash);
        std::array::from_fn(|index| blinded.as_bytes()[index])
    }
}

fn key(secret: &[u8; 32], salt: &[u8; SALT_BYTES]) -> Option<LessSafeKey> {
    UnboundKey::new(&CHACHA20_POLY1305, blake3::keyed_hash(secret, salt).as_bytes()).ok().map(LessSafeKey::new)
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
