//! What an analyst can ask, and what comes back.

use citypro_testing::settles_at;
use serde_json::{Value, json};

use super::{Town, asking, audited, execute, write};
use crate::process::{PASSWORD, citypro, outcome};

#[tokio::test]
async fn hours_and_days_are_the_citys_own() {
    let town = Town::start("", &[]).await;
    town.sight(
        "2025-11-02T06:59:00Z,P1,\n2025-11-02T07:00:00Z,P2,\n2025-11-03T07:59:00Z,P3,\n2025-11-03T08:00:00Z,P4,",
    )
    .await;
    let days = "SELECT DATE_TRUNC('day', at), CAST(at AS DATE), COUNT(*), MAX(EXTRACT(HOUR FROM at)) FROM sightings GROUP BY 1, 2 ORDER BY 1";
    let expected = json!([
        ["2025-11-01T07:00:00Z", "2025-11-01", 1, 23],
        ["2025-11-02T07:00:00Z", "2025-11-02", 2, 23],
        ["2025-11-03T08:00:00Z", "2025-11-03", 1, 0]
    ]);
    assert_eq!(town.api.query(days).await, expected);
    for that_day in [
        "at >= '2025-11-02' AND at < '2025-11-03'",
        "at >= DATE '2025-11-02' AND at < DATE '2025-11-03'",
        "at BETWEEN TIMESTAMP '2025-11-02 00:00:00' AND TIMESTAMP '2025-11-02 00:00:00' + INTERVAL '1' DAY - INTERVAL '1' SECOND",
        "at BETWEEN DATE '2025-11-02' AND DATE '2025-11-02' + INTERVAL '1' DAY AND plate <> 'P4'",
        "CAST(at AS DATE) = '2025-11-02'",
        "at >= '2025-11-02T07:00:00Z' AND at < TIMESTAMP '2025-11-02 01:30:00' OR plate = 'P3' AND at > '2025-03-09 02:30:00'",
        "TO_CHAR(at, '%d') = '02'",
        "TIMESTAMPDIFF(HOUR, '2025-11-02', at) BETWEEN 0 AND 24 AND plate <> 'P1'",
    ] {
        assert_eq!(
            town.api.query(&format!("SELECT plate FROM sightings WHERE {that_day} ORDER BY at")).await,
            json!([["P2"], ["P3"]]),
            "{that_day}"
        );
    }
    let today =
        "SELECT CAST(now() AS DATE) = CURRENT_DATE AND DATE_TRUNC('day', now()) = CAST(CURRENT_DATE AS TIMESTAMP)";
    assert_eq!(town.api.query(today).await, json!([[true]]));
}

#[tokio::test]
async fn the_catalogue_tells_a_gap_from_a_quiet_night() {
    let town = Town::start("policy = { required_filter = { columns = ['plate'] } }", &[]).await;
    let daytime =
        |day| (9..17).map(move |hour| format!("2025-03-{day:02} {hour}:10,P1,\n2025-03-{day:02} {hour}:40,P1,\n"));
    town.sight(&[1, 2, 3, 6, 7].into_iter().flat_map(daytime).collect::<String>()).await;
    let coverage = town.api.get("feeds/sightings/coverage").await;
    assert_eq!(
        coverage["days"],
        Value::from_iter([1, 2, 3, 6, 7].map(|day| json!({ "day": format!("2025-03-0{day}"), "rows": 16 })))
    );
    assert_eq!(
        coverage["gaps"],
        json!([{ "from": "2025-03-04T01:00:00Z", "to": "2025-03-06T17:00:00Z", "expected_rows": 32 }])
    );
    let catalog = town.api.items("catalog").await;
    assert_eq!(Vec::from_iter(catalog.iter().map(|table| &table["name"])), ["sightings", "traffic.vehicles", "alerts"]);
    assert_eq!(catalog[1]["terms"][0], "It can be asked only by one value of `plate`.");
    let misspelt = town.api.fail(400, "POST", "query", asking("SELECT * FROM traffic.vehicle")).await;
    assert!(misspelt.contains("did you mean `traffic.vehicles`"), "{misspelt}");
}

#[tokio::test]
async fn a_shared_view_is_read_with_its_readers_grants() {
    let town = Town::start("", &[]).await;
    let save = async |name: &str, sql: &str, shared| {
        town.api.call("PUT", &format!("queries/{name}"), json!({ "sql": sql, "shared": shared })).await
    };
    assert_eq!(save("vans", "SELECT plate, seats FROM traffic.vehicles WHERE seats = 4", true).await.0, 200);
    assert_eq!(save("mine", "SELECT COUNT(*) AS n FROM views.vans", false).await.0, 200);
    assert_eq!(save("broken", "SELECT nothing FROM sightings", false).await.0, 400);
    assert_eq!(town.api.query("SELECT n FROM views.mine").await, json!([[20]]));

    let granted = town.user("granted", &["analyst"], &[], &["traffic.vehicles"]).await;
    assert_eq!(granted.query("SELECT plate FROM views.vans WHERE plate = 'P9'").await, json!([["P9"]]));
    assert!(
        town.logged("question")[0].contains(r#"by "granted""#) && town.logged("answer")[0].ends_with(": 1 rows given")
    );
    assert_eq!(granted.items("queries").await.len(), 1);
    granted.fail(409, "PUT", "queries/vans", json!({ "sql": "SELECT 1", "shared": true })).await;
    let other = town.user("other", &["analyst"], &[], &["sightings"]).await;
    assert_eq!(other.items("queries").await.len(), 0);
    other.fail(400, "POST", "query", asking("SELECT * FROM views.vans")).await;

    // A view that came to read more than its text says is still held to its reader's grants.
    assert_eq!(save("seen", "SELECT plate FROM sightings", true).await.0, 200);
    assert_eq!(save("outer", "SELECT plate FROM views.seen", true).await.0, 200);
    assert_eq!(save("seen", "SELECT plate FROM traffic.vehicles", true).await.0, 200);
    assert!(other.call("POST", "query", asking("SELECT * FROM views.outer")).await.0 >= 400);
    assert_eq!(save("seen", "SELECT plate FROM views.outer", true).await.0, 200);
    assert!(town.api.fail(400, "POST", "query", asking("SELECT * FROM views.seen")).await.contains("reads itself"));
}

#[tokio::test]
async fn a_trial_gives_what_the_rule_then_raises_and_an_operator_follows_an_alert() {
    let town = Town::start("", &[]).await;
    let lines = "2025-03-01 15:59,P1,\"37.7,-122.4\"\n2025-03-01 16:01,P1,\"37.8,-122.5\"\n2025-03-01 16:02,P1,\n2025-03-03 09:00,P2,\n2025-03-03 09:04,P2,";
    town.sight(lines).await;
    let sql = "SELECT b.plate, b.place FROM sightings a JOIN sightings b ON a.plate = b.plate AND b.at > a.at AND b.at <= a.at + INTERVAL '5' MINUTE";
    let mut request = json!({ "sql": sql, "key": ["plate"], "purpose": "a test" });
    let trial = town.api.post("trials", request.clone()).await;
    assert_eq!([&trial["rows_read"], &trial["results"], &trial["alerts"]], [5, 4, 2]);
    assert_eq!(
        trial["hours"],
        json!([{ "start": "2025-03-02T00:00:00Z", "count": 1 }, { "start": "2025-03-03T17:00:00Z", "count": 1 }])
    );
    assert_eq!(trial["first"][0]["place"], json!({ "lon": -122.5, "lat": 37.8 }));
    request["from"] = "2025-03-03T00:00:00Z".into();
    assert_eq!(town.api.post("trials", request).await["results"], 1);
    let unanswered = "SELECT a.plate FROM sightings a WHERE NOT EXISTS
        (SELECT 1 FROM sightings b WHERE b.plate = a.plate AND b.at > a.at AND b.at <= a.at + INTERVAL '5' MINUTE)";
    // The last sighting's five minutes have not passed, so it is no alert yet.
    assert_eq!(town.api.post("trials", asking(unanswered)).await["results"], 1);
    assert_eq!(town.api.query("SELECT COUNT(*) FROM alerts WHERE rule = 'again'").await, json!([[0]]));

    town.api.succeed("PUT", "rules/again", json!({ "sql": sql, "key": ["plate"], "start": "earliest" })).await;
    let raised = "SELECT JSON_VALUE(a.data, '$.plate'), a.results, v.seats FROM alerts a
                  JOIN traffic.vehicles v ON v.plate = JSON_VALUE(a.data, '$.plate') WHERE a.rule = 'again' ORDER BY 1";
    settles_at(json!([["P1", 3, 1], ["P2", 1, 2]]), async || town.api.query(raised).await).await;
    let blind = town.user("blind", &["analyst"], &[], &[]).await;
    assert_eq!(blind.query("SELECT COUNT(*) FROM alerts WHERE rule = 'again'").await, json!([[0]]));

    let operator = town.user("operator", &["operator"], &[], &["sightings", "traffic.vehicles"]).await;
    let (alert, sql) = (
        town.api.items("alerts?rule=again").await[0]["id"].take(),
        "SELECT seats FROM traffic.vehicles WHERE plate = 'P2'",
    );
    operator.fail(403, "POST", "query", asking(sql)).await;
    assert_eq!(operator.post("query", json!({ "sql": sql, "alert": alert })).await["rows"], json!([[2]]));
    assert!(audited(&town.api, "query").await[0].ends_with(alert.as_str().unwrap()));
    assert!(town.logged("question")[0].contains("responding to an alert of again"));
}

#[tokio::test]
async fn rows_that_stay_at_the_edge_are_found_by_pseudonym_and_in_their_latest_version() {
    let calls = "feed = 'calls'\ntime = 'at'\nkey = ['id']\non_repeat = 'update'
        fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }, { name = 'seconds', type = 'int' },
                  { name = 'phone', type = 'text', pseudonym = 'phones', phone_country = 961 }]";
    let lines = "feed = 'lines'\nfields = [{ name = 'plan', type = 'text' }, { name = 'phone', type = 'text', pseudonym = 'phones', phone_country = 961 },
        { name = 'opened', type = 'timestamp', coarsen = '1d' }, { name = 'tier', type = 'text', sql = 'UPPER(plan)' }]";
    let more = "[[feeds]]\nagency = 'traffic'\ncontract = 'calls.toml'\nsend = 'alerts'\nsource = { type = 'http', listen = '127.0.0.1:0' }
        [[datasets]]\nagency = 'traffic'\ncontract = 'calls.toml'\nsource = { type = 'feed', keep = '1d' }
        [[datasets]]\nagency = 'traffic'\ncontract = 'lines.toml'\nsource = { type = 'database', url = 'sqlite://traffic.db', table = 'lines' }
        [keys]\nphones = 'a secret of at least thirty-two characters'";
    let town = Town::start(more, &[("calls.toml", calls), ("lines.toml", lines)]).await;
    let table = "CREATE TABLE lines (phone TEXT, plan TEXT, opened TEXT);
        INSERT INTO lines VALUES ('03 123 456', 'prepaid', '2020-01-01T15:00:00Z'), ('+96170000001', 'monthly', '2021-01-01T15:00:00Z')";
    execute(&format!("sqlite://{}/traffic.db", town.folder.path().display()), table).await;
    for rows in ["1,2025-03-01 10:00,5,+9613123456\n2,2025-03-01 10:01,7,71999999", "1,2025-03-01 10:00,60,03123456"] {
        town.server.post_rows("calls", format!("id,at,seconds,phone\n{rows}")).await;
    }
    let joined =
        "SELECT c.id, c.seconds, l.tier FROM traffic.calls c LEFT JOIN traffic.lines l ON l.phone = c.phone ORDER BY 1";
    assert_eq!(town.api.query(joined).await, json!([[1, 60, "PREPAID"], [2, 7, null]]));
    assert!(town.api.query("SELECT phone FROM traffic.lines").await[0][0].as_str().unwrap().starts_with("phones~"));
    assert!(
        town.api
            .fail(400, "POST", "query", asking("SELECT plan FROM traffic.lines WHERE phone = '03123456'"))
            .await
            .contains("pseudonym")
    );
    // A condition sees only the coarse value, or it would give the fine one away.
    assert_eq!(town.api.query("SELECT plan FROM traffic.lines WHERE opened > '2021-01-01T12:00:00Z'").await, json!([]));
    assert!(town.api.fail(400, "POST", "query", asking("SELECT * FROM calls")).await.contains("stay at their agency"));
}

#[tokio::test]
async fn a_dataset_in_files_says_when_it_leaves_rows_out_and_streams_many() {
    let contract = |name: &str| {
        format!("feed = '{name}'\nfields = [{{ name = 'n', type = 'int' }}, {{ name = 'text', type = 'text' }}]")
    };
    let datasets = ["lines", "columns", "absent"].map(|name| {
        format!("[[datasets]]\nagency = 'traffic'\ncontract = '{name}.toml'\nsource = {{ type = 'file', path = '{name}.data*' }}\npolicy = {{ max_rows = 100000 }}\n")
    });
    let many: String = (0..30_000_u64)
        .map(|n| format!("{{\"n\": {n}, \"text\": \"{:x}\"}}\n", n.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
        .collect();
    let [lines, columns, absent] = ["lines", "columns", "absent"].map(contract);
    let town = Town::start(
        &datasets.concat(),
        &[("lines.toml", &lines), ("columns.toml", &columns), ("absent.toml", &absent), ("lines.data1", &many)],
    )
    .await;
    let export = json!({ "sql": "SELECT * FROM traffic.lines", "purpose": "a test", "format": "parquet" });
    let parquet = town.api.request("POST", "query").json(&export).send().await.unwrap().bytes().await.unwrap();
    std::fs::write(town.folder.path().join("columns.data"), parquet).unwrap();
    let joined = "SELECT COUNT(*) FROM traffic.lines a JOIN traffic.columns b ON a.n = b.n AND a.text = b.text";
    assert_eq!(town.api.query(joined).await, json!([[30_000]]));

    write(town.folder.path(), &[("lines.data2", "{\"n\": \"many\", \"text\": \"secret\"}\n")]);
    let reply = town.api.post("query", asking("SELECT MAX(n) FROM traffic.lines")).await;
    assert_eq!(
        [&reply["rows"], &reply["notices"]],
        [&json!([[29_999]]), &json!(["`traffic.lines` has rows that break its contract, and 1 were left out."])]
    );
    let error = town.api.fail(503, "POST", "query", asking("SELECT * FROM traffic.absent")).await;
    assert!(error.contains("agency `traffic`") && !error.contains("absent.data"), "{error}");
}

#[tokio::test]
async fn the_command_prints_a_table_explains_and_fails_plainly() {
    let town = Town::start("policy = { max_rows = 10 }", &[]).await;
    town.sight("2025-03-01 10:00,P3,").await;
    let query = |sql: &str, flags: &str| {
        let mut command = citypro(town.folder.path(), &format!("query --core {} {flags}", town.api.url));
        outcome(command.arg(sql).env("CITYPRO_PASSWORD", PASSWORD))
    };
    let joined = "SELECT s.at, v.seats FROM sightings s JOIN traffic.vehicles v USING (plate)";
    let table =
        "at                         seats\n-------------------------  -----\n2025-03-01T10:00:00-08:00      3\n";
    assert_eq!(query(joined, "--purpose test --output table"), (0, table.into(), "1 row\n".into()));
    assert_eq!(query(joined, "--purpose test").1, "{\"at\":\"2025-03-01T18:00:00Z\",\"seats\":3}\n");
    assert!(
        query(joined, "--explain")
            .1
            .starts_with("traffic.vehicles: edge `traffic` gives plate, seats, for the join's values of plate")
    );
    assert_eq!((query(joined, "").0, query("DELETE FROM sightings", "--purpose test").0), (2, 2));
    let (status, rows, error) = query("SELECT * FROM traffic.vehicles", "--purpose test");
    assert!(status == 1 && rows.is_empty() && error.contains("--allow-incomplete"), "{error}");
    let (status, rows, warning) = query("SELECT * FROM traffic.vehicles", "--purpose test --allow-incomplete");
    assert!(status == 0 && rows.lines().count() == 10 && warning.contains("incomplete"), "{warning}");
}
