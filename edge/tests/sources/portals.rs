//! Open-data portals, against mocks that page as their documentation says.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use citypro_edge::{Trial, try_source};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use super::serve;
use crate::harness::Site;

const FIELDS: &str = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }]";
const ESRI_FIELDS: &str = "fields = [{ name = 'id', type = 'int', from = 'attributes.id' },
    { name = 'at', type = 'timestamp', from = 'attributes.at' }]";
const RECORDS: &str = "/api/explore/v2.1/catalog/datasets/calls/records";

struct Request {
    path: String,
    query: HashMap<String, String>,
    /// How many rows the portal has.
    total: usize,
}

impl Request {
    fn number(&self, name: &str) -> Option<usize> {
        self.query.get(name).map(|text| text.parse().unwrap())
    }

    fn rows(&self, offset: usize, limit: usize) -> Vec<Value> {
        (0..self.total).skip(offset).take(limit).map(|id| json!({ "id": id, "at": "2025-03-01T10:00:00Z" })).collect()
    }
}

struct Mock {
    url: String,
    requests: Arc<AtomicUsize>,
}

impl Mock {
    async fn new(portal: fn(&Request) -> Response, total: usize) -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        let answer = async move |uri: Uri, Query(query): Query<HashMap<String, String>>| {
            counted.fetch_add(1, SeqCst);
            portal(&Request { path: uri.path().into(), query, total })
        };
        Self { url: serve(Router::new().fallback(answer)).await, requests }
    }

    fn site(&self, contract: &str, path: &str, settings: &str) -> Site {
        Site::new(
            if contract.is_empty() { FIELDS } else { contract },
            &format!("source = {{ type = 'url', url = '{}{path}', interval = '1h', {settings} }}", self.url),
        )
    }

    /// Gives how many requests the poll took.
    async fn gives(&self, rows: i64, contract: &str, path: &str, settings: &str) -> usize {
        self.requests.store(0, SeqCst);
        let site = self.site(contract, path, settings).started();
        site.city.gets_ids(0..rows).await;
        site.idles().await;
        assert_eq!((site.progress().problems, site.progress().tally.received), (vec![], rows as u64));
        self.requests.load(SeqCst)
    }

    async fn trial(&self, path: &str, settings: &str) -> Result<Trial, String> {
        let site = self.site("", path, settings);
        try_source(&site.settings.feeds[0], Duration::from_secs(60)).await.map_err(|error| format!("{error:#}"))
    }

    async fn is_cut_short_at(&self, rows: u64, path: &str, settings: &str) {
        assert!(self.trial(path, settings).await.unwrap_err().contains("only a part of the list"));
        let site = self.site("", path, settings).started();
        site.has_problem("only a part of the list").await;
        settles_at(rows, async || site.progress().tally.accepted).await;
        assert!(site.progress().source_failing_seconds.is_some());
    }
}

fn ckan(request: &Request) -> Response {
    let (offset, limit) = (request.number("offset").unwrap_or(0), request.number("limit").unwrap_or(100));
    let next = format!("{}?resource_id=calls&offset={}", request.path, offset + limit);
    let mut result = json!({ "fields": [{ "id": "id", "type": "int" }], "records": request.rows(offset, limit) });
    if request.path.ends_with("_sql") {
        result["records_truncated"] = true.into();
    } else {
        result["_links"] = json!({ "start": request.path, "next": next });
        if !request.query.contains_key("include_total") {
            result["total"] = request.total.into();
        }
    }
    Json(json!({ "help": "", "success": true, "result": result })).into_response()
}

#[tokio::test]
async fn ckan_is_read_to_its_last_row_though_it_always_links_to_another_page() {
    let (mock, search) = (Mock::new(ckan, 250).await, "/api/3/action/datastore_search?resource_id=calls");
    let by_link = "rows = 'result.records', paging = { type = 'link', path = 'result._links.next' }";
    assert_eq!(mock.gives(250, "", search, "").await, 3);
    assert_eq!(mock.gives(250, "", search, by_link).await, 3);
    assert_eq!(mock.gives(250, "", &format!("{search}&include_total=false"), "").await, 4);
    mock.is_cut_short_at(100, "/api/3/action/datastore_search_sql", "").await;
}

fn arcgis(request: &Request) -> Response {
    let error =
        |code: u16, message: &str| Json(json!({ "error": { "code": code, "message": message, "details": [] } }));
    let offset = request.number("resultOffset");
    if request.path.contains("Secured") {
        return error(499, "Token Required").into_response();
    }
    if request.path.contains("Old") && offset.is_some() {
        return error(400, "Pagination is not supported.").into_response();
    }
    let limit = request.number("resultRecordCount").unwrap_or(1000).min(1000);
    // With no offset, it keeps to no order.
    let rows = request.rows(offset.unwrap_or(request.total.saturating_sub(limit)), limit).into_iter();
    let has_more = offset.unwrap_or(0) + limit < request.total;
    let mut reply = if request.query["f"] == "geojson" {
        let features = rows.map(|row| json!({ "type": "Feature", "geometry": null, "properties": row }));
        json!({ "type": "FeatureCollection", "features": Value::from_iter(features) })
    } else {
        json!({ "objectIdFieldName": "id", "features": Value::from_iter(rows.map(|row| json!({ "attributes": row }))) })
    };
    match (has_more, &*request.query["f"]) {
        (true, "geojson") => reply["properties"] = json!({ "exceededTransferLimit": true }),
        (true, _) => reply["exceededTransferLimit"] = true.into(),
        (false, _) => {}
    }
    Json(reply).into_response()
}

#[tokio::test]
async fn arcgis_is_paged_while_it_exceeds_its_transfer_limit_and_its_errors_are_no_rows() {
    let mock = Mock::new(arcgis, 2500).await;
    let query =
        |service: &str, format: &str| format!("/rest/services/{service}/FeatureServer/0/query?where=1%3D1&f={format}");
    mock.gives(2500, ESRI_FIELDS, &query("Calls", "json"), "").await;
    mock.gives(2500, "", &query("Calls", "geojson&resultRecordCount=5000"), "").await;
    assert!(mock.trial(&query("Secured", "json"), "").await.unwrap_err().contains("Token Required"));
    assert!(mock.trial(&query("Old", "geojson"), "").await.unwrap_err().contains("Pagination is not supported"));
    let site = mock.site("", &query("Secured", "json"), "").started();
    site.has_problem("Its source is failing").await;
    assert_eq!(site.progress().tally.received, 0);
}

fn socrata(request: &Request) -> Response {
    let (offset, limit) = (request.number("$offset").unwrap_or(0), request.number("$limit").unwrap_or(1000));
    // With no order, every page may have any rows.
    let rows = request.rows(if request.query.contains_key("$order") { offset } else { 0 }, limit);
    let fields = [("x-soda2-fields", r#"["id","at"]"#)];
    if request.path.ends_with(".csv") {
        let lines = rows.iter().map(|row| format!("{},{}\n", row["id"], row["at"]));
        return (fields, format!("\"id\",\"at\"\n{}", String::from_iter(lines))).into_response();
    }
    (fields, Json(rows)).into_response()
}

#[tokio::test]
async fn socrata_is_paged_in_a_stable_order_unless_only_the_newest_rows_are_asked_for() {
    let mock = Mock::new(socrata, 2000).await;
    mock.gives(2000, "", "/resource/nuek-vuh3.json", "").await;
    mock.gives(2000, "", "/resource/nuek-vuh3.csv", "").await;
    mock.gives(2000, "", "/resource/calls.json?$limit=700", "").await;
    assert_eq!(mock.gives(50, "", "/resource/nuek-vuh3.json?$limit=50&$order=at%20DESC", "").await, 1);
    mock.is_cut_short_at(1000, "/resource/nuek-vuh3.json?$query=SELECT%20*", "").await;
}

fn opendatasoft(request: &Request) -> Response {
    if request.path.ends_with("/calls/exports/json") {
        return Json(request.rows(0, request.number("limit").unwrap_or(usize::MAX))).into_response();
    }
    let is_search = request.path.contains("/1.0/");
    let (offset, limit, most) = if is_search { ("start", "rows", 10_000) } else { ("offset", "limit", 100) };
    let (offset, limit) = (request.number(offset).unwrap_or(0), request.number(limit).unwrap_or(10));
    if limit > most || offset + limit > 10_000 {
        return (StatusCode::BAD_REQUEST, Json(json!({ "error_code": "InvalidRESTParameterError" }))).into_response();
    }
    let (total, rows) = if is_search { ("nhits", "records") } else { ("total_count", "results") };
    Json(json!({ total: request.total, rows: request.rows(offset, limit) })).into_response()
}

#[tokio::test]
async fn opendatasoft_is_paged_and_a_list_beyond_its_last_page_is_exported_or_reported() {
    assert_eq!(Mock::new(opendatasoft, 250).await.gives(250, "", RECORDS, "").await, 4);
    let mock = Mock::new(opendatasoft, 10_050).await;
    assert_eq!(mock.gives(10_050, "", &format!("{RECORDS}?limit=100"), "rows = 'results'").await, 2);
    mock.is_cut_short_at(10_000, "/api/records/1.0/search/?dataset=calls&rows=6000", "").await;
}

fn django(request: &Request) -> Response {
    let page = request.number("page").unwrap_or(1);
    let rows = request.rows((page - 1) * 100, 100);
    if rows.is_empty() {
        return (StatusCode::NOT_FOUND, Json(json!({ "detail": "Invalid page." }))).into_response();
    }
    let next = (page * 100 < request.total).then(|| format!("/calls/?page={}", page + 1));
    Json(json!({ "count": request.total, "next": next, "previous": null, "results": rows })).into_response()
}

#[tokio::test]
async fn django_rest_framework_is_followed_by_its_links_or_to_its_404() {
    let mock = Mock::new(django, 200).await;
    assert_eq!(mock.gives(200, "", "/calls/", "").await, 2);
    mock.gives(200, "", "/calls/", "paging = { type = 'page', parameter = 'page' }").await;
}

/// It refuses an offset of 300 or more, and one past its rows.
fn shallow(request: &Request) -> Response {
    let offset = request.number("skip").unwrap_or(0);
    let rows = request.rows(offset, 100);
    match &*request.path {
        "/linked" => Json(json!({ "data": rows, "more": format!("?skip={}", offset + 100) })).into_response(),
        _ if rows.is_empty() || offset >= 300 => StatusCode::BAD_REQUEST.into_response(),
        "/counted" => Json(json!({ "total_count": request.total, "items": rows })).into_response(),
        _ => Json(rows).into_response(),
    }
}

#[tokio::test]
async fn on_any_server_a_refusal_after_the_last_page_ends_the_list_and_one_before_it_is_reported() {
    let by_offset = "paging = { type = 'offset', parameter = 'skip' }";
    let (short, long) = (Mock::new(shallow, 250).await, Mock::new(shallow, 450).await);
    for path in ["/", "/counted"] {
        short.gives(250, "", path, by_offset).await;
        long.is_cut_short_at(300, path, by_offset).await;
    }
    short.is_cut_short_at(100, "/counted", "").await;
    assert_eq!(short.gives(250, "", "/linked", "paging = { type = 'link', path = 'more' }").await, 4);
}
