//! The edges' link, over HTTP.

use std::sync::Arc;

use axum::extract::{Path, State};
use bytes::Bytes;

use super::extractors::RawBody;
use crate::error::Result;
use crate::link::Link;

pub async fn answer_edge(
    State(link): State<Arc<Link>>,
    Path(route): Path<String>,
    RawBody(body): RawBody,
) -> Result<Bytes> {
    link.answer(&route, body).await
}
