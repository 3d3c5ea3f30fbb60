//! Why one of a Shapefile's records cannot be read.

use crate::source::NOT_TEXT;

#[derive(Debug, thiserror::Error)]
pub(super) enum FeatureError {
    #[error("{NOT_TEXT} {encoding} text; state the `encoding` that it has in the contract, or in a .cpg")]
    NotText { encoding: &'static str },
    #[error("its .dbf has a column of type {0:?}, which Shapefiles lack; export it again")]
    UnknownColumnType(char),
    #[error("its shape is damaged")]
    DamagedShape,
    #[error("its shape is a solid in three dimensions; export its footprint")]
    Solid,
    #[error(
        "its shape is not in degrees, and no .prj names its grid; add the .prj, or give a contract's point field its \
         `crs`"
    )]
    NotInDegrees,
    #[error("its shape is outside the grid that the .prj names")]
    OutsideGrid,
}
