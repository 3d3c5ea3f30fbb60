//! Stored rows, as events on the city's map.

mod cells;
mod citing;
mod events;
mod search;
mod service;
mod surroundings;

pub use self::cells::count_cells;
pub use self::events::list_events;
pub use self::search::find_events;
pub use self::service::EventMap;
pub use self::surroundings::{evidence, nearby};
