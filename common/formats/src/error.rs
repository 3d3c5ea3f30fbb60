//! Why a whole input could not be read or written.

use std::fmt;

/// A fault that stops a whole input. One bad row is a [`Refusal`](crate::Refusal) instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FormatError {
    input: Option<String>,
    /// The file inside an archive.
    member: Option<String>,
    line: Option<u64>,
    cause: String,
}

impl FormatError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self { input: None, member: None, line: None, cause: cause.to_string() }
    }

    pub(crate) fn at_line(line: u64, cause: impl fmt::Display) -> Self {
        Self { line: Some(line), ..Self::new(cause) }
    }

    /// Gives another cause if its own holds `words`.
    pub(crate) fn reworded(self, words: &str, cause: &str) -> Self {
        if self.cause.contains(words) { Self { cause: cause.to_owned(), ..self } } else { self }
    }

    pub(crate) fn in_member(self, name: &str) -> Self {
        Self { member: Some(quoted(name)), ..self }
    }

    pub(crate) fn in_input(mut self, name: &str) -> Self {
        self.input.get_or_insert_with(|| name.to_owned());
        self
    }
}

impl fmt::Display for FormatError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!("line {line}"));
        let place = Vec::from_iter([&self.input, &self.member, &line].into_iter().flatten().map(String::as_str));
        if !place.is_empty() {
            write!(out, "{}: ", place.join(", "))?;
        }
        out.write_str(&self.cause)
    }
}

impl std::error::Error for FormatError {}

impl From<std::io::Error> for FormatError {
    fn from(error: std::io::Error) -> Self {
        Self::new(format!("cannot be read: {error}"))
    }
}

impl From<arrow::error::ArrowError> for FormatError {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error)
    }
}

/// A provider's text as it may appear in a message: quoted, on one line, and short.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 60;
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
