//! Stores each feed's topic in the repository, less what has been erased, and notes what rules have missed of it.

mod disorder;
mod feeds;
mod run;
mod sequences;
mod service;
mod writer;

pub use self::feeds::keep_storing;
pub use self::sequences::acknowledge;
pub use self::service::Ingest;
