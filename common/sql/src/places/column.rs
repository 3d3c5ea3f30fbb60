//! Reading a column of points or shapes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{DataFusionError, Result};
use geo::{Point, Rect};

use super::Shape;

#[derive(Debug, Clone)]
pub enum Place {
    Point(Point),
    Shape(Arc<Shape>),
}

impl Place {
    /// An empty shape has none.
    pub fn bounds(&self) -> Option<Rect> {
        match self {
            Self::Point(point) => Some(Rect::new(*point, *point)),
            Self::Shape(shape) => shape.bounds(),
        }
    }
}

/// A shape's text may be held as views, which lets a join repeat a large outline without copying it.
pub fn is_shape(data_type: &DataType) -> bool {
    let DataType::Struct(fields) = data_type else { return false };
    matches!(&fields[..], [field] if field.name() == "geojson" && matches!(field.data_type(), DataType::Utf8 | DataType::Utf8View))
}

/// `column` must hold points or shapes.
pub fn read_places(column: &ArrayRef) -> Result<Vec<Option<Place>>> {
    let members = column.as_struct().columns();
    if !is_shape(column.data_type()) {
        let [lons, lats] = [0, 1].map(|axis| members[axis].as_primitive::<Float64Type>());
        let point = |row| column.is_valid(row).then(|| Place::Point(Point::new(lons.value(row), lats.value(row))));
        return Ok((0..column.len()).map(point).collect());
    }
    let texts = arrow::compute::cast(&members[0], &DataType::Utf8View)?;
    // Views of one outline share an address, so it is looked up once however many rows repeat it.
    let mut by_address: HashMap<*const str, Arc<Shape>> = HashMap::new();
    let shapes = texts.as_string_view().iter().enumerate().map(|(row, text)| {
        let Some(text) = text.filter(|_| column.is_valid(row)) else { return Ok(None) };
        let shape = match by_address.get(&std::ptr::from_ref(text)) {
            Some(shape) => shape.clone(),
            None => Shape::shared(text).map_err(|cause| DataFusionError::Execution(cause.to_string()))?,
        };
        by_address.insert(text, shape.clone());
        Ok(Some(Place::Shape(shape)))
    });
    shapes.collect()
}
