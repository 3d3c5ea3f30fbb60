//! The core's side of its link to edges. Every request is signed by its edge, and every answer by the core.

mod heartbeats;
mod requests;

pub use self::heartbeats::Heartbeats;
pub use self::requests::Link;
