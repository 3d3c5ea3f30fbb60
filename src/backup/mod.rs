//! Backups, which are taken while the platform runs.
//!
//! | In a backup | Is |
//! |---|---|
//! | `manifest.json` | The format's version, and each file's length and hash |
//! | `tables/NAME.jsonl` | The database, at one moment |
//! | `events/` | The Parquet files that it lists, but for any that are damaged |
//! | `checkpoints/` | Rules' states that were too large for it |
//! | `restrictions.v1.sealed` | Erasures and revocations, which the core keeps up to date while it can reach the folder |
//! | `data/` | From the data folder: the core's key, the embedded log, and edges |

mod archive;
mod attempt;
mod restoring;
mod taking;

use clap::Args;

pub use self::archive::Manifest;
pub use self::restoring::restore;
pub use self::taking::take;
use crate::server::KafkaOptions;
use crate::server::database::Location;
use crate::server::storage::StorageOptions;

const TABLES: &str = "tables/";
const EVENTS: &str = "events/";
const CHECKPOINTS: &str = "checkpoints/";
const DATA: &str = "data/";

/// All the places where a city keeps something.
#[derive(Args)]
pub struct Installation {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    storage: StorageOptions,
}
