//! The SQL dialect that rules, edges and analysts share: DataFusion's, with place functions and the standard spellings
//! that it lacks.

mod function;
pub mod limits;
pub mod places;
pub mod pseudonyms;
mod session;
mod spelling;
mod time;
mod turns;

pub use session::{parse_query, plan_query, session_state, session_state_with};
pub use spelling::{SPELLINGS, standardise};
pub use time::unit_micros;
pub use turns::{Turns, on_server};
