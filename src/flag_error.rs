//! Why a flag's value cannot be used. Clap prints it after the flag and the value.

use citypro_model::name::InvalidName;
use citypro_model::time::InvalidSpan;

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error(transparent)]
    Span(#[from] InvalidSpan),
    #[error("this is not the name of a time zone, such as Europe/Madrid{hint}")]
    UnknownZone { hint: String },
    /// It says what to write instead.
    #[error("{0}")]
    Unfit(&'static str),
}
