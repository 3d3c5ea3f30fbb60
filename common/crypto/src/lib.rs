//! Keys, encryption, keyed hashes and TLS, for every tier.

pub mod cipher;
pub mod keys;
pub mod random;
pub mod spellings;
pub mod tls;

/// Short enough to type, and names one text among those that a person could be shown.
pub fn short_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].to_owned()
}
