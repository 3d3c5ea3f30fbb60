//! The two arguments of `MAX_BY` and `MIN_BY` travel as one column, so that every aggregate reads just one.

use std::sync::Arc;

use arrow::array::StructArray;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

const MEMBERS: [&str; 2] = ["ranked value", "rank"];

pub fn is_ranked(fields: &Fields) -> bool {
    fields.iter().map(|field| field.name()).eq(MEMBERS)
}

/// The function that pairs a value with its rank, and its type. It has its aggregate's name, for messages.
pub fn ranking(name: &str, types: [DataType; 2]) -> (ScalarUDF, DataType) {
    let fields =
        Fields::from_iter(MEMBERS.into_iter().zip(types.clone()).map(|(name, own)| Field::new(name, own, true)));
    let data_type = DataType::Struct(fields.clone());
    let pair = move |arguments: &[ColumnarValue]| {
        let pairs = StructArray::try_new(fields.clone(), ColumnarValue::values_to_arrays(arguments)?, None)?;
        Ok(ColumnarValue::Array(Arc::new(pairs)))
    };
    (create_udf(name, types.into(), data_type.clone(), Volatility::Immutable, Arc::new(pair)), data_type)
}
