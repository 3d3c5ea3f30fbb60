//! Why a message did not arrive.

use std::error::Error;
use std::io;
use std::iter::successors;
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

/// What the network said, if it is to blame, without the layers above it or an error's number.
pub fn unreachable(cause: &(dyn Error + 'static)) -> Option<String> {
    let of_network =
        successors(Some(cause), |own| (*own).source()).filter_map(|own| own.downcast_ref::<io::Error>()).last()?;
    of_network.raw_os_error().map(|_| format!("it cannot be reached: {}", of_network.kind()))
}
