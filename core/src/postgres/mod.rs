//! PostgreSQL's wire protocol, read-only, for `psql`, drivers and BI tools.
//!
//! A statement is the dialect's own SQL, and runs as any query does: with the same grants, purpose and audit. Only
//! what clients say to a real server about their session, and ask of its catalogue, is imitated.

mod catalog;
mod connection;
mod rewriting;
mod server;
mod session;
mod values;

pub use self::server::serve;
