//! Random numbers from the system, fit for secrets.

use std::io;

use ring::rand::{SecureRandom, SystemRandom};

pub fn random_bytes<const LENGTH: usize>() -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    fill(&mut bytes).map(|()| bytes)
}

/// So many random bytes, in hexadecimal.
pub fn random_hex(length: usize) -> io::Result<String> {
    let mut bytes = vec![0; length];
    fill(&mut bytes).map(|()| hex::encode(bytes))
}

fn fill(bytes: &mut [u8]) -> io::Result<()> {
    SystemRandom::new().fill(bytes).map_err(|_| io::Error::other("the system gives no random numbers"))
}
