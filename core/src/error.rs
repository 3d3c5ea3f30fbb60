//! How the core's work fails, by what its caller can do about it. Each door gives these a status of its own.

use std::fmt::Debug;

use crate::damage::DamagedFile;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotSignedIn(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// What was to be changed is not as its author last saw it.
    #[error("{0}")]
    PreconditionFailed(String),
    #[error("{0}")]
    TooLarge(String),
    /// The same request may pass later.
    #[error("{0}")]
    TooOften(String),
    /// The same request may pass later.
    #[error("{0}")]
    Unavailable(String),
    /// Its text is for the log alone.
    #[error("{0:#}")]
    Internal(anyhow::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn internal(cause: impl Into<anyhow::Error>) -> Self {
        cause.into().into()
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        // However it was come upon, whoever asked can act on it.
        match DamagedFile::behind(&error) {
            Some(damaged) => Self::Unavailable(damaged.to_string()),
            None => Self::Internal(error),
        }
    }
}

macro_rules! internal_from {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::internal(cause)
            }
        }
    )*};
}

internal_from!(
    arrow::error::ArrowError,
    citypro_broker::BrokerError,
    citypro_model::settings::SettingsError,
    datafusion::error::DataFusionError,
    object_store::Error,
    serde_json::Error,
    sqlx::Error,
    std::io::Error,
    tokio::task::JoinError
);
