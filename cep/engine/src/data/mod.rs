//! Rows as operators see them: by the column while they flow, and by the value while they are held.

mod batch;
mod builder;
mod cells;
mod key_set;
mod keys;
mod origin;
mod origins;
mod ranked;
mod row_ids;
mod selection;
mod value;

pub use batch::{Batch, Row};
pub use builder::{BatchBuilder, to_array};
pub use cells::{Cells, conform, run_length, storable};
pub use key_set::KeySet;
pub use keys::{KeyHash, KeyIndex, Keys, same_key};
pub use origin::{Origin, OriginRef, RowId, Sources};
pub use origins::{Evidence, Origins};
pub use ranked::ranking;
pub use selection::{ConditionSet, Pool, Selection};
pub use value::Value;
