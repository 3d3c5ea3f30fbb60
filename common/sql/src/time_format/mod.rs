//! `TO_CHAR` and `DATE_FORMAT`. DataFusion's take only `%` patterns, and give any other back as it is.

mod error;
mod flink;
mod part;
mod postgres;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::functions::datetime::to_char;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use self::error::PatternError;
use self::part::{Part, Zone};

pub fn functions() -> [ScalarUDF; 2] {
    [Dialect::Postgres, Dialect::Flink].map(|dialect| {
        ScalarUDF::new_from_impl(TimeFormat { dialect, signature: Signature::user_defined(Volatility::Immutable) })
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Dialect {
    Postgres,
    Flink,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TimeFormat {
    dialect: Dialect,
    signature: Signature,
}

impl TimeFormat {
    fn parse(&self, pattern: &str) -> Result<Vec<Part>> {
        let (parts, example) = match self.dialect {
            _ if pattern.contains('%') => return Ok(vec![Part::Strftime(pattern.into())]),
            Dialect::Postgres => {
                (postgres::parse(pattern), "TO_CHAR takes PostgreSQL's patterns, like 'YYYY-MM-DD HH24:MI:SS'")
            }
            Dialect::Flink => (flink::parse(pattern), "DATE_FORMAT takes Flink's patterns, like 'yyyy-MM-dd HH:mm:ss'"),
        };
        let has_a_field = |parts: &[Part]| parts.iter().any(|part| !matches!(part, Part::Literal(_)));
        let parts = parts.and_then(|parts| if has_a_field(&parts) { Ok(parts) } else { Err(PatternError::NoField) });
        parts.map_err(|cause| exec_datafusion_err!("'{pattern}' is not a format of time: {cause}; {example}"))
    }

    fn format(&self, times: &ArrayRef, patterns: &ArrayRef) -> Result<ArrayRef> {
        let (in_micros, zone) = match times.data_type() {
            DataType::Time32(_) | DataType::Time64(_) => (DataType::Time64(TimeUnit::Microsecond), None),
            DataType::Timestamp(_, zone) => (DataType::Timestamp(TimeUnit::Microsecond, zone.clone()), zone.as_deref()),
            _ => (DataType::Timestamp(TimeUnit::Microsecond, None), None),
        };
        let (micros, zone) = (cast(&cast(times, &in_micros)?, &DataType::Int64)?, Zone::named(zone)?);
        let (mut texts, mut parsed, mut parts) = (StringBuilder::new(), None, Vec::new());
        for (micros, pattern) in micros.as_primitive::<Int64Type>().iter().zip(patterns.as_string::<i32>()) {
            if let Some(pattern) = pattern.filter(|_| pattern != parsed) {
                (parts, parsed) = (self.parse(pattern)?, Some(pattern));
            }
            let Some((micros, pattern)) = micros.zip(pattern) else {
                texts.append_null();
                continue;
            };
            let Some(clock) = zone.clock_at(micros) else { return exec_err!("this time is too far off to be written") };
            if parts.iter().try_for_each(|part| part.write(&clock, &mut texts)).is_err() {
                return exec_err!("'{pattern}' is not a format of time");
            }
            texts.append_value("");
        }
        Ok(Arc::new(texts.finish()))
    }
}

impl ScalarUDFImpl for TimeFormat {
    fn name(&self) -> &str {
        match self.dialect {
            Dialect::Postgres => "to_char",
            Dialect::Flink => "date_format",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let is_text = |kind: &DataType| kind.is_string() || kind.is_null();
        match given {
            [time, pattern] if is_text(pattern) && is_text(time) => {
                Ok(vec![DataType::Timestamp(TimeUnit::Microsecond, None), DataType::Utf8])
            }
            [time, pattern] if is_text(pattern) && time.is_temporal() && !matches!(time, DataType::Interval(_)) => {
                Ok(vec![time.clone(), DataType::Utf8])
            }
            _ => plan_err!("the arguments do not fit {}(time, pattern)", self.name().to_uppercase()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant =
            if let ColumnarValue::Scalar(pattern) = &call.args[1] { pattern.try_as_str().flatten() } else { None };
        let is_length = matches!(call.args[0].data_type(), DataType::Duration(_));
        let is_style = |pattern: &str| ["iso8601", "pretty"].contains(&pattern.to_lowercase().as_str());
        if constant.is_some_and(|pattern| pattern.contains('%') || (is_length && is_style(pattern))) {
            return to_char().inner().invoke_with_args(call);
        }
        if is_length {
            return exec_err!("a length of time takes the format 'pretty' or 'ISO8601'; TIMESTAMPDIFF gives its parts");
        }
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        self.format(&arguments[0], &arguments[1]).map(ColumnarValue::Array)
    }
}
