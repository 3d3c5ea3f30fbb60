//! The city as its file describes it, and its settings as they stand.

mod described;
pub mod editing;
mod live;

pub use self::described::{City, CityFeed, CityOffers, CityQuery, CityTable, FileOrigin};
pub use self::live::{CurrentCity, LiveCity, Settings, StoredLayer, StoredReport};
