//! The base map's PMTiles file, which a browser reads a range at a time.

use std::io::SeekFrom;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CONTENT_RANGE, CONTENT_TYPE, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use citypro_model::city::BaseMap;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use utoipa_axum::routes;

use super::services::Routes;
use crate::city::LiveCity;
use crate::error::{Error, Result};
use crate::user::User;

const MOST_BYTES: u64 = 16 << 20;

fn parse_range(text: &str) -> Option<(u64, u64)> {
    let (first, last) = text.strip_prefix("bytes=")?.split_once('-')?;
    Some((first.parse().ok()?, if last.is_empty() { u64::MAX } else { last.parse().ok()? }))
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_tiles))
}

/// Up to 16 MiB of the base map's PMTiles file: the bytes that `Range` names, or the first
#[utoipa::path(get, path = "/tiles", tag = "map", security(("token" = [])),
    responses((status = PARTIAL_CONTENT, body = String, content_type = "application/vnd.pmtiles")))]
async fn get_tiles(State(city): State<Arc<LiveCity>>, _: User, headers: HeaderMap) -> Result<impl IntoResponse> {
    let current = city.current();
    let Some(BaseMap::Pmtiles(path)) = &current.base_map else {
        return Err(Error::NotFound("the city file names no PMTiles file".into()));
    };
    let path = match &city.own_base_map {
        Some(BaseMap::Pmtiles(own)) if own.file_name() == path.file_name() => own,
        _ => path,
    };
    let mut file = tokio::fs::File::open(path).await?;
    let size = file.metadata().await?.len();
    let range = headers.get(RANGE).map_or(Some((0, u64::MAX)), |range| parse_range(range.to_str().ok()?));
    let (first, last) = range
        .filter(|(first, last)| first <= last && *first < size)
        .ok_or_else(|| Error::invalid(format!("`Range` must be bytes=FIRST-LAST, within the file's {size} bytes")))?;
    let last = last.min(size - 1).min(first + MOST_BYTES - 1);
    let mut bytes = vec![0; (last - first + 1) as usize];
    file.seek(SeekFrom::Start(first)).await?;
    file.read_exact(&mut bytes).await?;
    let headers =
        [(CONTENT_TYPE, "application/vnd.pmtiles".to_owned()), (CONTENT_RANGE, format!("bytes {first}-{last}/{size}"))];
    Ok((StatusCode::PARTIAL_CONTENT, headers, bytes))
}
