//! What can be wrong with a rule, and with a call to the engine.

use std::fmt;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::tokenizer::Span;

/// Why a rule is refused. Lines and columns count from 1.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleError {
    /// The line of the rule's text.
    pub line: u64,
    /// The character within that line.
    pub column: u64,
    /// What is wrong.
    pub message: String,
    /// How to mend it.
    pub suggestion: Option<String>,
}

impl RuleError {
    pub(crate) fn at(span: Span, message: impl Into<String>) -> Self {
        Self { line: span.start.line, column: span.start.column, message: message.into(), suggestion: None }
    }

    pub(crate) fn suggest(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    /// Suggests the nearest of `candidates`, or lists them if none is near and they are few.
    pub(crate) fn suggest_among<'a>(self, wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        const MOST_LISTED: usize = 20;
        let candidates: Vec<&str> = candidates.into_iter().collect();
        match citypro_model::name::closest(wanted, candidates.iter().copied()) {
            Some(name) => self.suggest(format!("did you mean `{name}`?")),
            None if (1..=MOST_LISTED).contains(&candidates.len()) => {
                self.suggest(format!("choose from `{}`", candidates.join("`, `")))
            }
            None => self,
        }
    }

    /// The parser records no position for some nodes; an error at one takes that of the clause around it.
    pub(crate) fn within(self, span: Span) -> Self {
        if self.line > 0 { self } else { Self { line: span.start.line, column: span.start.column, ..self } }
    }
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.message)?;
        self.suggestion.iter().try_for_each(|suggestion| write!(f, "; {suggestion}"))
    }
}

impl std::error::Error for RuleError {}

/// Why the engine turned a call down. It is left as it was.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// A rule of this name is running.
    #[error("a rule named `{0}` is already running")]
    DuplicateRule(String),
    /// No rule of this name is running.
    #[error("no rule named `{0}` is running")]
    UnknownRule(String),
    /// The bytes are not a rule's state, or have changed since they were saved.
    #[error("the saved state is damaged")]
    DamagedState,
    /// The state is in a format that this engine does not read.
    #[error("the saved state is in format {0}, which this version does not read")]
    UnknownFormat(u16),
    /// The state belongs to a plan with another fingerprint.
    #[error("the saved state belongs to another version of the rule")]
    ChangedPlan,
    /// The rule has stopped, part of the way through a batch, so it has no state to save.
    #[error("the rule has stopped: {0}")]
    Stopped(String),
    /// A table's new rows do not fit a rule that reads it.
    #[error("table `{table}` does not fit rule `{rule}`: {cause}")]
    UnfitTable {
        /// The table's name.
        table: String,
        /// The rule's name.
        rule: String,
        /// The column at fault.
        cause: String,
    },
    /// An expression of the plan could not be prepared.
    #[error("the rule cannot start: {0}")]
    CannotStart(#[from] DataFusionError),
}

impl From<postcard::Error> for EngineError {
    fn from(_: postcard::Error) -> Self {
        Self::DamagedState
    }
}

/// The part of DataFusion's message that a rule's author can act on.
pub(crate) fn cause(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::ArrowError(error, _) => error.to_string(),
        other => other.message().into_owned(),
    };
    // A function's own complaint is wrapped in several layers of DataFusion's.
    let innermost = message.rsplit("Error during planning: ").next().unwrap_or(&message);
    let sentence = innermost.split(['\n']).next().unwrap_or(innermost);
    let sentence = sentence.split(" No function matches").next().unwrap_or(sentence);
    sentence.trim_end_matches(['.', '"']).replace("Timestamp(µs, \"UTC\")", "Timestamp").replace("Utf8", "Text")
}
