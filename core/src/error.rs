//! How a request fails. This is the one place where that becomes an HTTP status.

use std::fmt;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use citypro_model::api::ErrorBody;

use crate::repository::DamagedFile;

#[derive(Debug)]
pub enum ApiError {
    Invalid(String),
    NotSignedIn(&'static str),
    Forbidden(String),
    NotFound(String),
    Conflict(String),
    TooLarge(String),
    TooOften(String),
    Unavailable(String),
    Internal(anyhow::Error),
}

pub type ApiResult<T> = Result<T, ApiError>;

impl ApiError {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// For callers that are not answering a request.
    pub fn into_anyhow(self) -> anyhow::Error {
        if let Self::Internal(error) = self { error } else { anyhow::anyhow!("{self}") }
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        let error = error.into();
        // However it was come upon, whoever asked can act on it.
        match DamagedFile::behind(&error) {
            Some(damaged) => Self::Unavailable(damaged.to_string()),
            None => Self::Internal(error),
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSignedIn(text) => out.write_str(text),
            Self::Internal(error) => write!(out, "{error:#}"),
            Self::Invalid(text)
            | Self::Forbidden(text)
            | Self::NotFound(text)
            | Self::Conflict(text)
            | Self::TooLarge(text)
            | Self::TooOften(text)
            | Self::Unavailable(text) => out.write_str(text),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotSignedIn(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooOften(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal(_) => {
                tracing::error!("a request failed: {self}");
                let error = "the core failed; its log says why".to_owned();
                return (StatusCode::INTERNAL_SERVER_ERROR, Json(ErrorBody { error })).into_response();
            }
        };
        (status, Json(ErrorBody { error: self.to_string() })).into_response()
    }
}
