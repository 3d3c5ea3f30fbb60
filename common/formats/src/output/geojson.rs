//! Rows as a GeoJSON feature collection.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use citypro_model::schema::{point_type, shape_type};

use super::json::Speller;

/// The first point or shape is a feature's geometry, and the other columns are its properties.
pub struct GeoJsonWriter<W: Write> {
    out: W,
    geometry: usize,
    has_features: bool,
}

impl<W: Write> GeoJsonWriter<W> {
    pub fn new(mut out: W, schema: &Schema) -> io::Result<Self> {
        let is_place = |kind| [point_type(), shape_type()].iter().any(|place| place.equals_datatype(kind));
        let geometry = schema.fields().iter().position(|field| is_place(field.data_type())).ok_or_else(|| {
            let advice = "GeoJSON needs a column that is a point or a shape; make one with ST_Point(lon, lat)";
            io::Error::new(io::ErrorKind::InvalidInput, advice)
        })?;
        out.write_all(br#"{"type":"FeatureCollection","features":["#)?;
        Ok(Self { out, geometry, has_features: false })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut others = batch.clone();
        let geometry = Speller::new(&others.remove_column(self.geometry)).map_err(io::Error::other)?;
        let properties =
            Speller::of_members(others.schema_ref().fields(), others.columns()).map_err(io::Error::other)?;
        let mut text = String::new();
        for row in 0..batch.num_rows() {
            text.push_str(if std::mem::replace(&mut self.has_features, true) { ",\n" } else { "\n" });
            text.push_str(r#"{"type":"Feature","geometry":"#);
            geometry.write_json(row, &mut text);
            text.push_str(r#","properties":"#);
            properties.write_json(row, &mut text);
            text.push('}');
        }
        self.out.write_all(text.as_bytes())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(b"\n]}\n")?;
        self.out.flush()
    }
}
