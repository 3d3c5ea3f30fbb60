//! Values stay exact, and text stays text, in every export and report.

use std::io::Cursor;

use bytes::Bytes;
use calamine::{Data, Reader, Xlsx};
use citypro_testing::settles_at;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use super::{Town, execute};

const TEXTS: [&str; 6] = ["03123456", "+9613123456", "<img src=x onerror=alert(1)>", "=1+1", "'; --", "two\nlines"];
const FIRST_ID: i64 = 9_007_199_254_740_992;
const REPORT: &str = r#"title = "Keepers"
    layout = "keepers.html"
    parameters = [{ name = "keeper", type = "text" }, { name = "least", type = "int", default = "1000" }]
    queries = [{ name = "one", title = "One", sql = "SELECT seats FROM vehicles WHERE keeper = $keeper" },
               { name = "all", title = "All", sql = "SELECT seats, keeper FROM vehicles WHERE seats >= $least ORDER BY seats" }]"#;
const SELECT: &str =
    "SELECT seats, keeper, ST_Point(1, 2) AS place FROM traffic.vehicles WHERE seats > 1000 ORDER BY seats";

async fn town() -> Town {
    let layout = "<p>{{ parameters.keeper }}{% for row in tables.all.rows %}<b title=\"{{ row.keeper }}\"></b>{% endfor %}{{ table('all') }}";
    let town = Town::start(
        "[[reports]]\nagency = 'traffic'\nfile = 'keepers.toml'",
        &[("keepers.toml", REPORT), ("keepers.html", layout)],
    )
    .await;
    let rows = (FIRST_ID..).zip(TEXTS).map(|(id, text)| format!("('X', {id}, '{}')", text.replace('\'', "''")));
    let insert = format!("INSERT INTO vehicles VALUES {}", Vec::from_iter(rows).join(", "));
    execute(&format!("sqlite://{}/traffic.db", town.folder.path().display()), &insert).await;
    town
}

async fn file(town: &Town, route: &str, mut request: Value, format: &str) -> Bytes {
    (request["purpose"], request["format"]) = ("<i>a test".into(), format.into());
    town.api
        .request("POST", route)
        .json(&request)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .bytes()
        .await
        .unwrap()
}

fn assert_sheet_is_exact(bytes: Bytes, sheet: &str) {
    let mut workbook = Xlsx::new(Cursor::new(bytes)).unwrap();
    assert!(workbook.worksheet_formula(sheet).unwrap().is_empty());
    let cells = Vec::from_iter(workbook.worksheet_range(sheet).unwrap().rows().skip(1).map(|row| row[..2].to_vec()));
    assert_eq!(
        cells,
        Vec::from_iter(
            (FIRST_ID..).zip(TEXTS).map(|(id, text)| [Data::String(id.to_string()), Data::String(text.into())])
        )
    );
}

#[tokio::test]
async fn exports_keep_every_digit_and_run_no_formula() {
    let (town, request) = (town().await, json!({ "sql": SELECT }));
    let expected = Vec::from_iter((FIRST_ID..).zip(TEXTS).map(|(id, text)| json!({ "seats": id, "keeper": text })));
    let rows = town.api.query(SELECT).await;
    assert_eq!(
        Vec::from_iter(rows.as_array().unwrap().iter().map(|row| json!({ "seats": row[0], "keeper": row[1] }))),
        expected
    );

    let csv = String::from_utf8(file(&town, "query", request.clone(), "csv").await.into()).unwrap();
    let lines = [
        "9007199254740992,03123456,",
        "9007199254740993,+9613123456,",
        "9007199254740995,'=1+1,",
        "9007199254740997,\"two\nlines\",",
    ];
    assert!(lines.iter().all(|line| csv.contains(line)), "{csv}");
    assert_sheet_is_exact(file(&town, "query", request.clone(), "xlsx").await, "Query");

    let geojson: Value = serde_json::from_slice(&file(&town, "query", request.clone(), "geojson").await).unwrap();
    assert_eq!(
        Vec::from_iter(geojson["features"].as_array().unwrap().iter().map(|feature| feature["properties"].clone())),
        expected
    );
    assert_eq!(geojson["features"][0]["geometry"], json!({ "type": "Point", "coordinates": [1.0, 2.0] }));
    let placeless = json!({ "sql": "SELECT 1", "purpose": "a test", "format": "geojson" });
    assert!(town.api.fail(400, "POST", "query", placeless).await.contains("ST_Point"));

    let parquet = ParquetRecordBatchReaderBuilder::try_new(file(&town, "query", request, "parquet").await).unwrap();
    let rows = citypro_formats::json_rows(&parquet.build().unwrap().next().unwrap().unwrap().project(&[0, 1]).unwrap())
        .unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get().parse::<Value>().unwrap())), expected);
}

#[tokio::test]
async fn a_value_is_never_markup_in_a_report_nor_sql_in_a_parameter() {
    let (town, route) = (town().await, "reports/traffic.keepers");
    for (id, text) in (FIRST_ID..).zip(TEXTS) {
        let filled = town.api.post(route, json!({ "purpose": "a test", "parameters": { "keeper": text } })).await;
        assert_eq!(filled["tables"][0]["data"]["rows"], json!([[id]]), "{text}");
    }
    let request = json!({ "parameters": { "keeper": TEXTS[2] } });
    let html = String::from_utf8(file(&town, route, request.clone(), "html").await.into()).unwrap();
    assert!(!html.contains("<img") && !html.contains("<i>") && html.matches("&lt;img src=x").count() == 4, "{html}");
    assert!(["9007199254740993", "03123456", "<table>"].iter().all(|part| html.contains(part)), "{html}");
    assert_sheet_is_exact(file(&town, route, request.clone(), "xlsx").await, "all");
    assert!(
        String::from_utf8_lossy(&file(&town, route, request, "csv").await)
            .contains("\n\nseats,keeper\n9007199254740992,03123456\n")
    );

    for (parameters, cause) in [
        (json!({}), "needs the parameter `keeper`"),
        (json!({ "keeper": "x", "least": "1 OR 1" }), "not a number"),
        (json!({ "keepr": "x" }), "did you mean"),
    ] {
        let error = town.api.fail(400, "POST", route, json!({ "purpose": "a test", "parameters": parameters })).await;
        assert!(error.contains(cause), "{error}");
    }
    // Each entry of the edge's log is one line, whatever was asked.
    assert!(town.logged("question").iter().any(|entry| entry.contains(r#"with keeper "two\nlines""#)));
}

#[tokio::test]
async fn a_number_is_exact_from_the_feed_through_the_alert_to_the_agency() {
    let town = town().await;
    let sql = "SELECT plate AS keeper, 9007199254740993 AS least FROM sightings";
    town.sight("2025-03-01 10:00,03123456,\n2025-03-01 10:01,+9613123456,").await;
    town.api
        .succeed(
            "PUT",
            "rules/seen",
            json!({ "sql": sql, "start": "earliest", "reports": [{ "report": "traffic.keepers" }] }),
        )
        .await;
    settles_at(2, async || town.api.items("alerts?rule=seen").await.len()).await;
    for alert in town.api.items("alerts?rule=seen").await {
        let filled = town.api.post("reports/traffic.keepers", json!({ "alert": alert["id"] })).await;
        let id = FIRST_ID + TEXTS.iter().position(|text| alert["data"]["keeper"] == *text).unwrap() as i64;
        assert_eq!(
            [&filled["tables"][0]["data"]["rows"], &filled["tables"][1]["data"]["rows"][0][0]],
            [&json!([[id]]), &json!(FIRST_ID + 1)]
        );
    }
    let misnamed =
        json!({ "sql": sql, "reports": [{ "report": "traffic.keepers", "parameters": { "keeper": "kepeer" } }] });
    assert!(town.api.fail(400, "PUT", "rules/seen", misnamed).await.contains("did you mean `keeper`"));
}

#[tokio::test]
async fn an_empty_parameter_takes_its_default_and_a_page_gives_a_place_latitude_first() {
    let report = r#"title = "Spot"
        parameters = [{ name = "least", type = "int", default = "7" }]
        queries = [{ name = "one", title = "One", sql = "SELECT $least AS n, ST_Point(35.5, 33.9) AS place FROM vehicles LIMIT 1" }]"#;
    let town = Town::start("[[reports]]\nagency = 'traffic'\nfile = 'spot.toml'", &[("spot.toml", report)]).await;
    let filled =
        town.api.post("reports/traffic.spot", json!({ "purpose": "a test", "parameters": { "least": " " } })).await;
    assert_eq!(filled["tables"][0]["data"]["rows"][0][0], 7);
    assert!(filled["html"].as_str().unwrap().contains("33.90000, 35.50000"), "{filled}");
}
