//! One cell's text to one typed value.

mod calendar;
pub(crate) mod conventions;
pub(crate) mod minute;
pub(crate) mod number;
pub(crate) mod plain;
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

/// A number or a time in Arabic, Persian or full-width digits, with its marks, as ASCII spells it.
pub(crate) fn with_ascii_digits(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let shifted = |character: char, from: char, to: char| char::from_u32(character as u32 - from as u32 + to as u32);
    let plain = text.chars().filter_map(|character| match character {
        '\u{660}'..='\u{669}' => shifted(character, '\u{660}', '0'),
        '\u{6f0}'..='\u{6f9}' => shifted(character, '\u{6f0}', '0'),
        '\u{ff0b}'..='\u{ff1a}' => shifted(character, '\u{ff0b}', '+'),
        '\u{66b}' => Some('.'),
        '\u{66c}' => Some('\u{202f}'),
        // Invisible marks that right-to-left programs put between the parts of a date.
        '\u{200e}' | '\u{200f}' | '\u{61c}' => None,
        other => Some(other),
    });
    plain.collect::<String>().into()
}
