//! A feed's loads, the orders about them, and what a retraction does to stored rows.

use citypro_broker::Envelope;
use citypro_broker::envelope::{Change, Retraction, Transfer};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, envelope, heartbeat};

citypro_testing::on_both_databases!(
    an_order_goes_to_its_edge_until_it_has_an_outcome_and_is_audited,
    an_order_that_is_wrong_or_outdated_is_refused,
    transferred_rows_outlast_their_load_and_the_earliest_version_left_becomes_the_first,
    a_feed_that_its_edge_cannot_run_is_failing_with_its_cause_and_stays_connected,
);

const ORDERS: &str = "feeds/calls/load-orders";

fn with_load(state: &str, version: u64) -> Value {
    let load = json!({ "number": 1, "version": version, "file": "march.csv", "read_at": "2025-03-01T12:00:00Z",
        "rows": 3, "refused": 1, "state": state });
    let mut beat = heartbeat("fire", &[CALLS]);
    beat["loads"] = json!({ "calls": { "edge": "", "loads": [load], "earlier_loads": 0, "refused_rows": 1 } });
    beat
}

pub fn heartbeat_with_a_load() -> Value {
    with_load("loaded", 0)
}

async fn an_order_goes_to_its_edge_until_it_has_an_outcome_and_is_audited(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.fire.beat(heartbeat_with_a_load()).await;
    let order = core.api.post(ORDERS, json!({ "action": "withdraw", "load": 1 })).await;
    let mut beat = heartbeat("fire", &[CALLS]);
    for _ in 0..2 {
        assert_eq!(core.fire.beat(beat.clone()).await["load_orders"]["calls"], json!([order]));
    }
    let outcome = json!({ "succeeded": false, "message": "april.csv may hold its rows" });
    beat["order_outcomes"] = json!({ order["id"].as_str().unwrap(): outcome });
    let mut of_another = heartbeat("station", &[]);
    of_another["order_outcomes"] = beat["order_outcomes"].clone();
    core.edge("station", "police").await.beat(of_another).await;
    assert_eq!(core.api.get("feeds/calls/loads").await["orders"][0]["outcome"], Value::Null);

    assert_eq!(core.fire.beat(beat).await["load_orders"], json!({}));
    let listed = core.api.get("feeds/calls/loads").await;
    assert_eq!(
        (&listed["edges"][0]["edge"], &listed["edges"][0]["loads"][0]["file"]),
        (&json!("fire"), &json!("march.csv"))
    );
    assert_eq!(listed["orders"][0]["outcome"], outcome);
    let audit = core.api.items("audit").await;
    for (actor, action) in [("admin", "withdraw load"), ("fire", "fail to withdraw load")] {
        let entry = audit.iter().find(|entry| entry["action"] == action).unwrap();
        assert_eq!((&entry["actor"], &entry["subject"]), (&json!(actor), &json!("calls at fire: load 1, march.csv")));
    }
}

async fn an_order_that_is_wrong_or_outdated_is_refused(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.fire.beat(with_load("withdrawn", 1)).await;
    core.api.post(ORDERS, json!({ "action": "resend" })).await;
    for (status, order, cause) in [
        (400, json!({ "action": "withdraw" }), "give the load's number"),
        (400, json!({ "action": "resend", "load": 1 }), "give no `load`"),
        (404, json!({ "action": "reload", "load": 2 }), "lists no load 2"),
        (404, json!({ "action": "resend", "edge": "police" }), "has no edge"),
        (409, json!({ "action": "withdraw", "load": 1 }), "march.csv has already been withdrawn"),
        (409, json!({ "action": "reload", "load": 1, "version": 0 }), "has been withdrawn since you looked"),
        (409, json!({ "action": "resend" }), "admin has already told the edge to resend"),
    ] {
        let message = core.api.fail(status, "POST", ORDERS, order).await;
        assert!(message.contains(cause), "{message}");
    }
    core.api.post(ORDERS, json!({ "action": "reload", "load": 1, "version": 1 })).await;
}

fn of_load(load: u64, first_sequence: u64, change: Change, rows: &[(u32, &str)]) -> Envelope {
    let csv: String = rows.iter().map(|(id, note)| format!("{id},2025-03-01T10:00:00Z,{note},\n")).collect();
    let mut envelope = envelope(first_sequence, change, &csv);
    envelope.marks.iter_mut().for_each(|mark| mark.load = load);
    envelope
}

async fn transferred_rows_outlast_their_load_and_the_earliest_version_left_becomes_the_first(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.publish(of_load(1, 0, Change::Insert, &[(1, "alone"), (2, "shared"), (3, "first")])).await;
    core.publish(of_load(3, 3, Change::Update, &[(3, "second"), (3, "third")])).await;
    core.has_stored(5).await;
    let retract = async |retraction| {
        let stamp = of_load(0, 5, Change::Insert, &[(0, "")]).stamp;
        core.publish(Envelope { retraction: Some(retraction), ..Envelope::empty(stamp) }).await;
    };
    let transfer = Some(Transfer { to: 3, sequences: Vec::from_iter(Some(1..2)) });
    retract(Retraction { load: 1, transfer }).await;
    retract(Retraction::of_all(1)).await;
    let versions = async || core.api.query("SELECT note, _change FROM stored.calls ORDER BY _sequence").await;
    settles_at(json!([["shared", "insert"], ["second", "insert"], ["third", "update"]]), versions).await;
    retract(Retraction::of_all(3)).await;
    core.has_stored(0).await;
}

async fn a_feed_that_its_edge_cannot_run_is_failing_with_its_cause_and_stays_connected(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.fire.beat(heartbeat("fire", &[CALLS])).await;
    let mut beat = heartbeat("fire", &[]);
    beat["failed_feeds"] = json!({ "calls": "field `id` cannot change its type" });
    core.fire.beat(beat).await;
    let feed = core.api.feed("calls").await;
    assert_eq!((&feed["state"], &feed["edges"]), (&json!("failing"), &json!(["fire"])));
    assert_eq!(feed["problems"], json!(["Its edge cannot run it: field `id` cannot change its type."]));
    core.fire.beat(heartbeat("fire", &[CALLS])).await;
    assert_eq!(core.api.feed("calls").await["problems"], json!([]));
}
