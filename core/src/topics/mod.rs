//! The broker's topics, as the core reads and keeps them.

mod outages;
mod positions;
mod retention;
mod runs;
mod service;

pub use self::outages::keep_reading;
pub use self::positions::{check_broker, skip_read_offsets, start_over_on_lost_topics};
pub use self::retention::{BROKER_RETENTION, TopicRetention, in_the_broker, prepare};
pub use self::runs::next_run;
pub use self::service::Topics;
