//! Rows as operators see them: by the column while they flow, and by the value while they are held.

mod batch;
mod cells;
mod origin;
mod value;

pub use batch::{Batch, Row};
pub use cells::{Cells, Keys, conform, storable, to_array};
pub use origin::{Evidence, Origin, RowId, Sources};
pub use value::Value;
