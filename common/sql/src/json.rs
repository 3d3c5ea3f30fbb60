//! Reading JSON text, such as an alert's row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use citypro_model::RawJson;
use datafusion::common::Result;
use datafusion::logical_expr::ScalarUDF;

use crate::function::Function;
use crate::function::Parameter::Text;

pub fn function() -> ScalarUDF {
    Function::define("json_value", "JSON_VALUE(json, '$.member')", &[Text, Text], DataType::Utf8, values)
}

fn values(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [documents, paths] = [0, 1].map(|index| arguments[index].as_string::<i32>());
    let value = |(document, path): (Option<&str>, Option<&str>)| {
        let member =
            |object: RawJson, name| object.members().into_iter().find(|(own, _)| own == name).map(|(_, value)| value);
        let found =
            path?.trim_start_matches("$.").split('.').try_fold(RawJson::parse(document?.to_owned()).ok()?, member)?;
        (found.text() != "null").then(|| found.display())
    };
    Ok(Arc::new(documents.iter().zip(paths).map(value).collect::<StringArray>()))
}
