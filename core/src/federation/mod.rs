//! Questions to agencies, about what they have not sent.
//!
//! The core plans and audits a question, and the edge judges it. Nothing here can widen what an agency allows.

mod client;
mod exchange;
mod fault;
mod requests;
mod service;

pub use self::client::AgencyClient;
pub use self::fault::AgencyFault;
pub use self::requests::{decide, run_of};
pub use self::service::Federation;
