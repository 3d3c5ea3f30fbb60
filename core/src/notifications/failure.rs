//! Why a message did not arrive.

use std::time::Duration;

/// The longest that one try may take.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(15);

/// It never quotes a URL, which may hold a secret.
pub enum SendError {
    ForNow(String),
    ForGood(String),
}

impl SendError {
    pub fn cause(&self) -> &str {
        let (Self::ForNow(cause) | Self::ForGood(cause)) = self;
        cause
    }
}
