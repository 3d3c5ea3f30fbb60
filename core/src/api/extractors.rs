//! What handlers take from a request.

use std::convert::Infallible;

use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use utoipa::openapi::Required;
use utoipa::openapi::path::{Parameter, ParameterIn};
use utoipa::{IntoParams, PartialSchema};

use crate::error::{Error, Result};
use crate::precondition::Precondition;

/// A request's bytes, whose rejection is an [`ErrorBody`] like any other.
pub struct RawBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        Bytes::from_request(request, state).await.map(Self).map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Error::TooLarge("the body is over this route's limit".into()),
            _ => Error::invalid(rejection.body_text()),
        })
    }
}

/// A JSON body, whatever its content type says, so that a bare `curl -d` works. No body at all is `null`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
            .map(Self)
            .map_err(|cause| Error::invalid(format!("the body's JSON: {cause}")))
    }
}

pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(value)| Self(value))
            .map_err(|rejection| Error::invalid(rejection.body_text()))
    }
}

impl<S: Sync> FromRequestParts<S> for Precondition {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let list = |name| {
            let values = parts.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            parts.headers.contains_key(name).then(|| Vec::from_iter(values).join(","))
        };
        Ok(Self { if_match: list("if-match"), if_none_match: list("if-none-match") })
    }
}

/// Describes a [`Precondition`] in OpenAPI.
pub struct Conditions;

impl IntoParams for Conditions {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let header = |(name, description)| {
            let header = Parameter::builder().name(name).parameter_in(ParameterIn::Header).required(Required::False);
            header.description(Some(description)).schema(Some(String::schema())).build()
        };
        Vec::from(
            [
                ("If-Match", "The `etag` that you read. It is a 412 if someone has changed the item since."),
                ("If-None-Match", "`*`, to add and never replace. It is a 412 if the name is in use."),
            ]
            .map(header),
        )
    }
}
