//! Contracts, alerts, and the messages of the API and the edge link. No I/O; builds for wasm.

pub mod api;
pub mod city;
pub mod contract;
pub mod dataset;
pub mod host;
pub mod lateness;
pub mod link;
pub mod load;
pub mod name;
pub mod position;
pub mod question;
pub mod ranges;
pub mod raw_json;
pub mod report;
pub mod result;
#[cfg(feature = "arrow")]
pub mod schema;
pub mod search;
pub mod selection;
pub mod settings;
pub mod source;
pub mod table;
pub mod tally;
pub mod time;
pub mod trust;
pub mod wall_clock;

pub use contract::Contract;
pub use raw_json::RawJson;
