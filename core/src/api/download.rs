//! A file as a response. One that is incomplete says so in its name too.

use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use citypro_model::api::INCOMPLETE_HEADER;

use crate::query::ExportFile;

impl IntoResponse for ExportFile {
    fn into_response(self) -> Response {
        let Self { stem, extension, bytes, notices } = self;
        let content_type = match extension {
            "csv" => "text/csv; charset=utf-8",
            "html" => "text/html; charset=utf-8",
            "xlsx" => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            "geojson" => "application/geo+json",
            "parquet" => "application/vnd.apache.parquet",
            _ => "application/json",
        };
        let name = format!(
            "attachment; filename=\"{stem}{}.{extension}\"",
            if notices.is_empty() { "" } else { "-incomplete" }
        );
        let mut response =
            ([(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, &name)], bytes).into_response();
        let reasons = notices.join(" ").replace(|character: char| !matches!(character, ' '..='~'), "?");
        if let Some(reasons) = HeaderValue::from_str(&reasons).ok().filter(|reasons| !reasons.is_empty()) {
            response.headers_mut().insert(INCOMPLETE_HEADER, reasons);
        }
        response
    }
}
