//! Each way in which an agency says no, and its entry in both logs.

use citypro_testing::{Api, eventually};
use serde_json::{Value, json};

use super::{Town, asking, audited, execute};
use crate::process::{citypro, outcome};

const ONE: &str = "SELECT seats FROM traffic.vehicles WHERE plate = 'P7'";

impl Town {
    /// Both logs must give the reason that the asker got, under one question's id.
    async fn refuses(&self, asker: &Api, status: u16, request: Value, reason: &str) -> String {
        let error = asker.fail(status, "POST", "query", request).await;
        assert!(error.contains("agency `traffic`") && error.contains(reason), "{error}");
        let (at_core, at_edge) =
            (audited(&self.api, "agency refused").await.remove(0), self.logged("refuse").remove(0));
        let question = at_edge.split(": ").next().unwrap();
        assert!(
            at_core.contains(question) && at_core.contains(reason) && at_edge.contains(reason),
            "{at_core}\n{at_edge}"
        );
        assert!(self.logged("question").iter().any(|asked| asked.starts_with(question)));
        error
    }

    async fn waiting_request(&self) -> String {
        let requests = self.api.items("requests").await;
        requests.iter().find(|request| request["verdict"].is_null()).unwrap()["id"].as_str().unwrap().to_owned()
    }
}

#[tokio::test]
async fn a_purpose_and_a_role_must_be_among_the_agencys() {
    let town = Town::start("policy = { purposes = ['Road safety', 'a test'], roles = ['operator'] }", &[]).await;
    let stating = |purpose| json!({ "sql": ONE, "purpose": purpose });
    assert_eq!(town.api.post("query", stating("road safety: case 7")).await["rows"], json!([[2]]));
    assert!(town.logged("question")[0].contains(r#"by "admin", for "road safety: case 7": seats where plate = "P7""#));
    for purpose in ["marketing", "a testimonial"] {
        town.refuses(&town.api, 403, stating(purpose), "the purpose must start with one of these: Road safety; a test")
            .await;
    }
    let analyst = town.user("analyst", &["analyst"], &[], &["traffic.vehicles"]).await;
    town.refuses(&analyst, 403, asking(ONE), "it needs the role `operator`").await;

    let (ungranted, asked) =
        (town.user("ungranted", &["analyst", "operator"], &[], &[]).await, town.logged("question").len());
    assert!(ungranted.fail(403, "POST", "query", asking(ONE)).await.contains("not granted"));
    assert_eq!(town.logged("question").len(), asked);
    assert!(!ungranted.get("catalog").await.to_string().contains("vehicles"));
}

#[tokio::test]
async fn a_required_filter_is_met_by_named_values_or_by_a_joins_keys() {
    let town = Town::start("policy = { required_filter = { columns = ['plate'], max_values = 2 } }", &[]).await;
    let all = "SELECT COUNT(*) FROM traffic.vehicles";
    for condition in [
        "TRUE",
        "plate <> 'P1'",
        "plate LIKE 'P%'",
        "plate = 'P1' OR seats > 0",
        "plate >= 'P1'",
        "NOT plate IN ('P1', 'P2')",
    ] {
        town.refuses(&town.api, 403, asking(&format!("{all} WHERE {condition}")), "only by up to 2 values of `plate`")
            .await;
    }
    town.refuses(&town.api, 403, asking(&format!("{all} WHERE plate IN ('P1', 'P2', 'P3')")), "this names 3").await;
    assert_eq!(town.api.query(&format!("{all} WHERE plate IN ('P1', 'P2') AND seats > 1")).await, json!([[1]]));

    town.sight("2025-03-01 10:00,P3,\n2025-03-01 10:01,P4,\n2025-03-01 10:02,P3,").await;
    let joined = "SELECT SUM(v.seats) FROM sightings s JOIN traffic.vehicles v ON v.plate = s.plate";
    assert_eq!(town.api.query(joined).await, json!([[10]]));
    assert_eq!(
        town.api.query("SELECT seats FROM traffic.vehicles WHERE plate = (SELECT MAX(plate) FROM sightings)").await,
        json!([[4]])
    );
    town.sight("2025-03-01 10:03,P5,").await;
    town.refuses(&town.api, 403, asking(joined), "this names 3").await;
}

#[tokio::test]
async fn a_hidden_column_is_refused_even_to_a_core_that_has_been_told_of_it() {
    let town = Town::start("policy = { columns = ['plate', 'seats'] }", &[]).await;
    let catalog = town.api.get("catalog").await.to_string();
    assert!(catalog.contains("seats") && !catalog.contains("keeper"));
    let testing = asking("SELECT plate FROM traffic.vehicles WHERE keeper = 'keeper 7'");
    assert!(town.api.fail(400, "POST", "query", testing.clone()).await.contains("keeper"));

    // The next heartbeat undoes this.
    let database = format!("sqlite://{}/citypro-data/core/citypro.sqlite", town.folder.path().display());
    let widen = r#"UPDATE edge_offers SET offers = REPLACE(offers, '"fields":[{"name":"plate"', '"fields":[{"name":"keeper","type":"text"},{"name":"plate"')"#;
    eventually("the core asks for the column", async || {
        execute(&database, widen).await;
        town.api.call("POST", "query", testing.clone()).await.0 != 400
    })
    .await;
    for entries in [audited(&town.api, "agency refused").await, town.logged("refuse")] {
        assert!(entries[0].contains(r#"it does not offer the column "keeper""#), "{entries:?}");
    }
    assert_eq!(town.logged("answer"), [""; 0]);
}

#[tokio::test]
async fn the_rate_holds_for_all_askers_together() {
    let town = Town::start("policy = { rate = { requests = 2, per = '1h' } }", &[]).await;
    let other = town.user("other", &["analyst"], &[], &["traffic.vehicles"]).await;
    assert_eq!([town.api.query(ONE).await, other.query(ONE).await], [json!([[2]]), json!([[2]])]);
    town.refuses(&other, 429, asking(ONE), "it takes 2 requests in 1h").await;
}

#[tokio::test]
async fn a_query_that_outlasts_the_time_limit_is_stopped() {
    let endless = "[[datasets]]\nagency = 'traffic'\ncontract = 'endless.toml'\npolicy = { time_limit = '1s' }
        source = { type = 'database', url = 'sqlite://traffic.db', query = 'WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) AS i FROM n' }";
    let town =
        Town::start(endless, &[("endless.toml", "feed = 'endless'\nfields = [{ name = 'i', type = 'int' }]")]).await;
    town.refuses(&town.api, 403, asking("SELECT i FROM traffic.endless"), "longer than the agency's limit of 1s").await;
}

#[tokio::test]
async fn a_capped_answer_says_so_in_every_form() {
    let town = Town::start("policy = { max_rows = 20 }", &[]).await;
    let whole = town.api.post("query", asking("SELECT plate FROM traffic.vehicles WHERE seats = 1")).await;
    assert_eq!((whole["rows"].as_array().unwrap().len(), &whole["truncated"]), (20, &json!(false)));
    let counted = town.api.post("query", asking("SELECT COUNT(*) FROM traffic.vehicles")).await;
    assert_eq!([&counted["rows"], &counted["truncated"]], [&json!([[100]]), &json!(false)]);

    // The core must see the rows for this, and one row that counts them looks whole enough.
    let sql = "SELECT COUNT(DISTINCT LOWER(plate)) FROM traffic.vehicles";
    let capped = town.api.post("query", asking(sql)).await;
    let notice = "`traffic.vehicles` is capped by its agency at 20 rows for each request, and there were more.";
    assert_eq!(
        [&capped["rows"], &capped["truncated"], &capped["notices"]],
        [&json!([[20]]), &json!(true), &json!([notice])]
    );
    for entries in [audited(&town.api, "agency answered").await, town.logged("answer")] {
        assert!(entries[0].contains("20 rows") && entries[0].contains("is capped"), "{entries:?}");
    }

    let mut export = json!({ "sql": sql, "purpose": "a test", "format": "csv" });
    assert!(town.api.fail(409, "POST", "query", export.clone()).await.contains(notice));
    export["allow_incomplete"] = true.into();
    let file = town.api.request("POST", "query").json(&export).send().await.unwrap();
    assert_eq!(file.headers()["x-citypro-incomplete"], notice);
    assert!(file.headers()["content-disposition"].to_str().unwrap().contains("query-incomplete.csv"));
}

#[tokio::test]
async fn an_approval_covers_one_persons_one_request_and_an_override_is_logged() {
    let town = Town::start("policy = { approval = 'dashboard', emergency_override = true }", &[]).await;
    let analyst = town.user("analyst", &["analyst"], &[], &["traffic.vehicles"]).await;
    // Its condition would differ at each running, if the core did not keep the first one's time.
    let timed = "SELECT seats FROM traffic.vehicles WHERE plate = 'P7' AND keeper <> CAST(now() AS TEXT)";
    for _ in 0..2 {
        town.refuses(&analyst, 409, asking(timed), "waits for the agency's approval").await;
    }
    assert_eq!(analyst.items("requests").await.len(), 1);
    town.api.post(&format!("requests/{}/approve", town.waiting_request().await), Value::Null).await;
    assert_eq!(analyst.query(timed).await, json!([[2]]));
    assert!(town.logged("use approval")[0].ends_with(r#"given by "admin""#));

    town.refuses(&analyst, 409, asking(&timed.replace("P7", "P8")), "waits for the agency's approval").await;
    let declined = town.waiting_request().await;
    town.api.post(&format!("requests/{declined}/decline"), Value::Null).await;
    town.api.fail(409, "POST", &format!("requests/{declined}/approve"), Value::Null).await;
    town.refuses(&analyst, 403, asking(&timed.replace("P7", "P8")), "has declined").await;

    town.refuses(&town.api, 409, asking(timed), "waits for the agency's approval").await;
    let own =
        town.api.fail(403, "POST", &format!("requests/{}/approve", town.waiting_request().await), Value::Null).await;
    assert!(own.contains("of your own"), "{own}");

    let urgent = json!({ "sql": ONE, "purpose": "a child is missing", "emergency": true });
    assert_eq!(analyst.post("query", urgent).await["rows"], json!([[2]]));
    let at_edge = town.logged("emergency override").remove(0);
    assert!(audited(&town.api, "ask agency in an emergency").await[0].contains(at_edge.split(": ").next().unwrap()));
}

#[tokio::test]
async fn an_agency_that_decides_at_its_edge_takes_no_verdict_from_the_core() {
    let town = Town::start("policy = { approval = 'edge' }", &[]).await;
    let urgent = json!({ "sql": ONE, "purpose": "a test", "emergency": true });
    town.refuses(&town.api, 409, urgent, "waits for the agency's approval").await;
    let id = town.waiting_request().await;
    assert!(town.api.fail(409, "POST", &format!("requests/{id}/approve"), Value::Null).await.contains("at its edge"));
    let now = citypro_model::time::instant(citypro_model::time::now()).to_rfc3339();
    let forged = format!(
        r#"UPDATE data_requests SET request = REPLACE(request, '"verdict":null', '"verdict":{{"approved":true,"by":"x","at":"{now}"}}')"#
    );
    execute(&format!("sqlite://{}/citypro-data/core/citypro.sqlite", town.folder.path().display()), &forged).await;
    assert_eq!(town.api.items("requests").await[0]["verdict"]["approved"], true);
    town.refuses(&town.api, 409, asking(ONE), "waits for the agency's approval").await;

    let requests = |flags: &str| {
        outcome(&mut citypro(town.folder.path(), &format!("edge requests city.toml --name traffic {flags}")))
    };
    let (_, listed, _) = requests("");
    assert!(
        listed.contains(&format!("{id}  waiting")) && listed.contains(r#"vehicles: seats where plate = "P7""#),
        "{listed}"
    );
    assert_eq!((requests("--approve 0").0, requests(&format!("--approve {id} --by duty")).0), (2, 0));
    assert_eq!(town.api.query(ONE).await, json!([[2]]));
}
