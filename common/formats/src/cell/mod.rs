//! One cell's text to one typed value.

pub(crate) mod conventions;
pub(crate) mod number;
pub(crate) mod point;
pub(crate) mod time;
mod time_spelling;

use std::borrow::Cow;

/// What is wrong with a cell, worded to follow `"Speed" is "fast", which `.
pub(crate) type Fault = Cow<'static, str>;

/// Whether a cell that is not text says that it has no value.
pub(crate) fn is_null_word(text: &str) -> bool {
    text.len() <= 4 && ["NULL", "None", "NA", "N/A"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub(crate) fn parse_bool(text: &str) -> Result<bool, Fault> {
    let is_any_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any_of(["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if is_any_of(["false", "f", "no", "n", "0"]) {
        Ok(false)
    } else {
        Err("is neither true nor false".into())
    }
}
