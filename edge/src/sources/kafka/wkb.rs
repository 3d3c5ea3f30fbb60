//! A point in well-known binary, as Debezium gives a geometry.

const POINT: u32 = 1;
/// PostGIS marks a height, a measure and an SRID with the top three bits of the type.
const FLAGS: u32 = 0xe000_0000;
const HAS_SRID: u32 = 0x2000_0000;

/// Its x and y. Nothing for any other shape, and for an empty point.
pub fn point(bytes: &[u8]) -> Option<(f64, f64)> {
    let (order, bytes) = bytes.split_first().filter(|(order, _)| **order <= 1)?;
    let (kind, bytes) = bytes.split_first_chunk()?;
    let kind = if *order == 0 { u32::from_be_bytes(*kind) } else { u32::from_le_bytes(*kind) };
    let (axes, _) = bytes.get(if kind & HAS_SRID == 0 { 0 } else { 4 }..)?.as_chunks();
    let [x, y] = axes.first_chunk()?.map(if *order == 0 { f64::from_be_bytes } else { f64::from_le_bytes });
    // ISO adds thousands for a height and a measure.
    ((kind & !FLAGS) % 1000 == POINT && x.is_finite() && y.is_finite()).then_some((x, y))
}
