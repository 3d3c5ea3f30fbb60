//! Why a pattern is not a format of time.

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("it names no part of a time")]
    NoField,
    #[error("a quote is never closed")]
    OpenQuote,
    #[error("a double quote is never closed")]
    OpenDoubleQuote,
    #[error("`{0}` is no code that is known, and other letters need quotes")]
    UnknownFlinkCode(String),
    #[error("`{0}` starts with no code that is known, and other letters need double quotes")]
    UnknownPostgresCode(String),
    #[error("`{0}` counts by weeks, which depend on a locale")]
    NeedsLocale(char),
    /// A code of another dialect, with what to write in this one.
    #[error("{0}")]
    OtherDialect(&'static str),
}
