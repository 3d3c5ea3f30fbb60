//! The polled URL.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use citypro_edge::try_source;
use citypro_testing::{eventually, settles_at};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{Provider, keeps_every_row_once, row, serve};
use crate::harness::{HEADER, Site, lines};

fn polling(contract: &str, url: &str, settings: &str) -> Site {
    Site::new(contract, &format!("source = {{ type = 'url', url = '{url}', interval = '50ms', {settings} }}"))
}

#[derive(Clone, Default)]
struct Portal(Arc<Mutex<Vec<Value>>>);

impl Provider for Portal {
    async fn give(&mut self, _: &Site, rows: &[Value]) {
        self.0.lock().unwrap().extend_from_slice(rows);
    }
}

#[tokio::test]
async fn it_keeps_every_row_once() {
    let portal = Portal::default();
    let rows = portal.0.clone();
    let url = serve(Router::new().route("/", get(async move || axum::Json(rows.lock().unwrap().clone())))).await;
    keeps_every_row_once(polling("", &url, ""), portal).await;
}

#[tokio::test]
async fn every_kind_of_paging_is_followed_and_the_pages_are_sorted_as_a_whole() {
    let page = async |Query(query): Query<HashMap<String, usize>>| {
        let start = query.get("page").map(|page| (page - 1) * 2).or(query.get("from").copied()).unwrap_or(0);
        let rows: Vec<_> = [50, 40, 30, 20, 10].iter().skip(start).take(2).map(|id| row(*id, "80")).collect();
        let next = (start + 2 < 5).then_some(start + 2);
        let link = next.map(|next| format!("/?from={next}"));
        let header = link.as_ref().map(|link| [("link", format!("</?from=0>; rel=\"first\", <{link}>; rel=\"next\""))]);
        (
            header,
            axum::Json(
                json!({ "result": { "errors": [{ "id": 0 }], "records": rows }, "meta": { "next": next }, "@odata.nextLink": link }),
            ),
        )
    };
    let url = serve(Router::new().route("/", get(page))).await;
    for paging in [
        "",
        "paging = { type = 'link', path = '@odata.nextLink' }",
        "paging = { type = 'cursor', path = 'meta.next', parameter = 'from' }",
        "paging = { type = 'offset', parameter = 'from' }",
        "paging = { type = 'page', parameter = 'page' }",
    ] {
        polling("", &url, &format!("rows = 'result.records', {paging}"))
            .started()
            .city
            .gets_ids([10, 20, 30, 40, 50])
            .await;
    }
}

#[tokio::test]
async fn an_etag_is_sent_back_even_after_a_kill_and_retry_after_is_waited_out() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = requests.clone();
    let csv = async move |headers: HeaderMap| {
        let mut log = log.lock().unwrap();
        log.push(Instant::now());
        assert_eq!(headers["x-app-token"], "sesame");
        match headers.get("if-none-match") {
            _ if log.len() == 1 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response(),
            Some(tag) if tag == "\"v1\"" => StatusCode::NOT_MODIFIED.into_response(),
            _ => ([("etag", "\"v1\"")], format!("{HEADER}{}", lines([1], "10:00:00"))).into_response(),
        }
    };
    let url = serve(Router::new().route("/", get(csv))).await;
    let mut site = polling("", &url, "headers = { X-App-Token = 'sesame' }").started();
    site.city.gets_ids([1]).await;
    site.restart();
    let before = requests.lock().unwrap().len();
    eventually("it has polled again", async || requests.lock().unwrap().len() > before + 2).await;
    assert_eq!(site.progress().tally.received, 1);
    let requests = requests.lock().unwrap();
    assert!(requests[1] - requests[0] >= Duration::from_secs(2));
}

#[tokio::test]
async fn geojson_and_gtfs_realtime_give_positions() {
    let feature = json!({ "type": "Feature", "properties": { "id": "7", "at": 1_740_823_200 }, "geometry": { "type": "Point", "coordinates": [35.5, 33.75] } });
    let position = [&[0x0d][..], &33.75_f32.to_le_bytes(), &[0x15], &35.5_f32.to_le_bytes()].concat();
    let nested = |tag: u8, inner: &[u8]| [&[tag << 3 | 2, inner.len() as u8], inner].concat();
    let header = [nested(1, b"2.0"), vec![0x18, 0xa0, 0xb5, 0x8b, 0xbe, 0x06]].concat();
    let message =
        [nested(1, &header), nested(2, &[nested(1, b"7"), nested(4, &nested(2, &position))].concat())].concat();
    let routes =
        Router::new().route("/geo", get(axum::Json(json!({ "type": "FeatureCollection", "features": [feature] }))));
    let url = serve(routes.route("/gtfs", get(message))).await;

    let contract = |time: &str, place: &str| {
        format!(
            "fields = [{{ name = 'id', type = 'int' }}, {{ name = 'at', type = 'timestamp', format = 'epoch_s', from = '{time}' }}, {{ name = 'place', type = 'point', from = {place} }}]"
        )
    };
    let vehicle = contract("header.timestamp", "['vehicle.position.longitude', 'vehicle.position.latitude']");
    for site in [
        polling(&contract("at", "'geometry'"), &format!("{url}/geo"), ""),
        polling(&vehicle, &format!("{url}/gtfs"), ""),
    ] {
        let site = site.started();
        let expected = json!({ "id": 7, "at": "2025-03-01T10:00:00Z", "place": { "type": "Point", "coordinates": [35.5, 33.75] } });
        settles_at([expected], async || {
            Vec::from_iter(site.city.received("calls").rows.into_iter().map(|(row, _)| row))
        })
        .await;
    }
}

#[tokio::test]
async fn it_keeps_to_its_own_server_and_notices_paging_that_goes_nowhere() {
    let elsewhere =
        serve(Router::new().fallback(async || -> () { panic!("credentials went to another server") })).await;
    let page = axum::Json(json!({ "rows": [row(1, "80")], "next": elsewhere }));
    let url = serve(Router::new().route("/moved", get(Redirect::to(&elsewhere))).route("/", get(page))).await;
    for (path, settings, cause) in [
        ("/moved?key=secret", "", "it redirects to"),
        ("/", "rows = 'rows', paging = { type = 'link', path = 'next' }", "the next page is on another server"),
        ("/", "rows = 'rows', paging = { type = 'offset', parameter = 'skip' }", "does not follow `paging`"),
        ("/absent?key=secret", "", "answered 404"),
    ] {
        let site = polling("", &format!("{url}{path}"), settings);
        let error = format!("{:#}", try_source(&site.settings.feeds[0], Duration::from_secs(60)).await.unwrap_err());
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}

mod public_data {
    use super::*;

    #[tokio::test]
    #[ignore = "needs public data"]
    async fn a_real_gtfs_realtime_snapshot_gives_every_vehicle() {
        let snapshot = std::fs::read(format!(
            "{}/formats/gtfs_rt_vehicle_positions.pb",
            citypro_testing::setting("CITYPRO_PUBLIC_DATA")
        ))
        .unwrap();
        let contract = "fields = [{ name = 'id', type = 'text', from = 'vehicle.vehicle.id', required = true },
            { name = 'at', type = 'timestamp', format = 'epoch_s', from = 'vehicle.timestamp' },
            { name = 'place', type = 'point', from = ['vehicle.position.longitude', 'vehicle.position.latitude'], required = true }]";
        let site = polling(contract, &serve(Router::new().route("/", get(snapshot))).await, "");
        let site = site.with_clock("2030-01-01T00:00:00Z").started();
        settles_at(363, async || site.city.column("place").len()).await;
        assert!(
            site.city
                .column("place")
                .iter()
                .all(|place| (-73.0..-70.0).contains(&place["coordinates"][0].as_f64().unwrap()))
        );
    }
}

#[tokio::test]
async fn a_reply_that_is_cut_short_is_never_read_though_it_states_no_length() {
    let whole = "id,at,speed\n1,2025-03-01T10:00:00Z,950";
    for length in [format!("Content-Length: {}\r\n", whole.len()), String::new()] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = polling("key = ['id']", &format!("http://{}", listener.local_addr().unwrap()), "").started();
        let serving = async {
            for body in std::iter::once(&whole[..whole.len() - 2]).chain(std::iter::repeat(whole)) {
                let mut request = BufReader::new(listener.accept().await.unwrap().0).lines();
                while request.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                let reply = format!("HTTP/1.0 200 OK\r\n{length}\r\n{body}");
                request.get_mut().write_all(reply.as_bytes()).await.unwrap();
            }
        };
        tokio::select! {
            () = serving => {}
            () = settles_at([950], async || site.city.column("speed")) => {}
        }
    }
}
