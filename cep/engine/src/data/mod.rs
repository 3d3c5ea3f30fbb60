//! Rows as operators see them: by the column while they flow, and by the value while they are held.

mod batch;
mod builder;
mod cells;
mod keys;
mod origin;
mod origins;
mod selection;
mod value;

pub use batch::{Batch, Row};
pub use builder::{BatchBuilder, to_array};
pub use cells::{Cells, conform, storable};
pub use keys::{KeyHash, KeyIndex, KeySet, Keys, same_key};
pub use origin::{Origin, OriginRef, RowId, Sources};
pub use origins::{Evidence, Origins};
pub use selection::{ConditionSet, Pool, Selection};
pub use value::Value;
