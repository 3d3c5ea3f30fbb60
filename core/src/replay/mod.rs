//! Plays stored rows to a rule in order of event time. Trials, corrections and the filling of new versions all do so.

mod input;
mod player;
mod rows;
mod slices;

pub use self::input::{Input, KeySlice, Replay, inputs};
pub use self::player::{Listener, Player, RuleStopped};
pub use self::slices::{count_rows, discarded_times};
