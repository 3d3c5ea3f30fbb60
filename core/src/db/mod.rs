//! The core's tables, one module for each group. SQL text lives only here, and nothing here decides who may do what.
//!
//! A function that takes a connection runs in its caller's transaction, if there is one. One that takes the store runs
//! by itself. One that gives a `bool` after a write says whether it changed anything.

pub mod agencies;
pub mod alert_search;
pub mod alerts;
pub mod aliases;
pub mod api_tokens;
pub mod approvals;
pub mod audit;
pub mod city_file;
pub mod city_parts;
mod columns;
pub mod corrections;
pub mod data_requests;
pub mod edges;
pub mod erasures;
pub mod event_files;
pub mod feed_edges;
pub mod feeds;
pub mod grants;
pub mod groups;
pub mod guesses;
pub mod history;
pub mod loads;
pub mod lost_results;
pub mod names;
pub mod notifications;
pub mod offers;
pub mod outline;
pub mod platform_alerts;
pub mod reference_tables;
pub mod removals;
pub mod restrictions;
pub mod results;
pub mod rules;
pub mod saved_queries;
pub mod savepoint;
pub mod sequences;
pub mod sessions;
pub mod settings;
pub mod silences;
pub mod span;
pub mod topics;
pub mod transparency;
pub mod trends;
pub mod users;
pub mod versions;

pub use self::columns::storable;
