//! The SQL dialect that rules, edges and analysts share: DataFusion's, with place functions and the standard spellings
//! that it lacks.

mod admission;
mod arguments;
mod city_time;
pub mod contracts;
mod date_sums;
pub mod digits;
pub mod event_time;
pub mod federation;
mod function;
mod json;
pub mod limits;
pub mod memory;
mod naming;
pub mod places;
pub mod pseudonyms;
mod ranking;
mod session;
mod spelling;
mod text;
mod time;
mod time_format;
pub mod zone;

pub use admission::{QueryAdmission, on_server, server};
pub use arguments::{Argument, Arguments};
pub use session::{
    accept_query, cause_of, parse_query, plan_query, plan_statement, query_context, session_state, session_state_with,
};
pub use spelling::{SPELLINGS, SpellingError, standardise};
pub use time::unit_micros;
