//! Standard SQL over streams, in event time. Batches and watermarks go in, and results come out.
//!
//! The engine has no I/O, clock or threads, so it can be embedded in any program. It keeps one law: **a rule's results
//! are those of the same query run as a batch over the same on-time rows**, whatever the sizes of the batches, the
//! interleaving of feeds, or the points at which state was saved and restored.
//!
//! ```
#![doc = include_str!("../examples/embed.rs")]
//! ```
//!
//! # How it is laid out
//!
//! ```text
//! text ─► syntax ─► bind ─► plan ─► operators ─► Output
//!                   names,  steps   state, by
//!                   types,          key
//!                   time
//! ```
//!
//! DataFusion types and evaluates every expression. The binder tracks, for each time column, how far it can lie from a
//! row's event time. That one fact gives each window, join and pattern its watermark, and shows when a query could
//! never be final.
//!
//! # Conditions
//!
//! A rule that reads rows as they now stand, or `CURRENT_TIMESTAMP`, is a *condition*. Its law is that **at each
//! instant, its results are those of the same query run as a batch on the rows as they then stood**. They therefore
//! [enter and leave](Movement), which a host must be ready for: see [`Catalog::allow_conditions`].

#![warn(missing_docs)]

mod bind;
mod catalog;
mod data;
mod engine;
mod error;
mod family;
mod functions;
mod index;
pub mod limits;
mod memory;
mod operators;
mod output;
mod plan;
pub mod portable;
mod rule;
mod syntax;

pub use bind::compile;
pub use catalog::{Catalog, Feed, Versions};
pub use citypro_model::lateness::Timeliness;
pub use citypro_model::time::Watermark;
pub use engine::{Dispatch, Engine, Rows, RuleStatus};
pub use error::{EngineError, RuleError};
pub use output::{Movement, Output, RowRef};
pub use plan::{CitedRows, Dependence, Descent, Identity, Lineage, Plan};
