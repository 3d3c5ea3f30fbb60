//! A scalar function as a row of a table: its name, what it takes, what it gives and its kernel.

use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, IntervalUnit};
use citypro_model::schema::{point_type, timestamp_type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::places::is_shape;

#[derive(Debug, Clone, Copy)]
pub enum Parameter {
    Number,
    Text,
    Time,
    Interval,
    Point,
    /// A point or a shape.
    Place,
}

impl Parameter {
    fn coerce(self, given: &DataType) -> Option<DataType> {
        let is_text = matches!(given, DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8);
        let is_time = matches!(given, DataType::Timestamp(..) | DataType::Date32);
        let (fits, wanted) = match self {
            Self::Number => (given.is_numeric(), DataType::Float64),
            Self::Text => (is_text, DataType::Utf8),
            Self::Interval => (matches!(given, DataType::Interval(_)), DataType::Interval(IntervalUnit::MonthDayNano)),
            Self::Time => (is_time || is_text, timestamp_type()),
            Self::Place if is_shape(given) => (true, given.clone()),
            Self::Point | Self::Place => (given.equals_datatype(&point_type()), point_type()),
        };
        (fits || given.is_null()).then_some(wanted)
    }
}

#[derive(Debug)]
pub struct Function {
    name: &'static str,
    usage: &'static str,
    parameters: &'static [Parameter],
    returns: DataType,
    kernel: fn(&[ArrayRef]) -> Result<ArrayRef>,
    signature: Signature,
}

impl Function {
    pub fn define(
        name: &'static str,
        usage: &'static str,
        parameters: &'static [Parameter],
        returns: DataType,
        kernel: fn(&[ArrayRef]) -> Result<ArrayRef>,
    ) -> ScalarUDF {
        let signature = Signature::user_defined(Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { name, usage, parameters, returns, kernel, signature })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let coerced = self.parameters.iter().zip(given).map(|(parameter, given)| parameter.coerce(given));
        match coerced.collect::<Option<Vec<_>>>() {
            Some(types) if given.len() == self.parameters.len() => Ok(types),
            _ => plan_err!("the arguments do not fit {}", self.usage),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.kernel)(&ColumnarValue::values_to_arrays(&call.args)?).map(ColumnarValue::Array)
    }
}
