//! An agency that is cut off, and a CEP tier that is down. Minutes are seconds here, since these feeds follow the clock.

use std::time::Duration;

use citypro_model::time;
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Backend, City, UNANSWERED, alert_rows, cable, checkpointed_past, rows};
use crate::process::{Server, start_edge};

const UNREACHABLE: &str = "platform.edge_unreachable";
const LIVE: &str = "progress = 'clock'\nlateness = '1s'";

/// Rows are stamped a little ahead, so that a slow machine does not make them late.
fn soon() -> i64 {
    time::now() / 1000 + 8_000
}

/// How many of the rule's alerts are unconfirmed, confirmed, withdrawn, and were never in doubt.
async fn certainties(api: &Api, rule: &str) -> [usize; 4] {
    let alerts = api.items(&format!("alerts?rule={rule}")).await;
    let kinds = [json!("unconfirmed"), json!("confirmed"), json!("withdrawn"), Value::Null];
    kinds.map(|kind| alerts.iter().filter(|alert| alert["confirmation"] == kind).count())
}

#[tokio::test(flavor = "multi_thread")]
async fn with_an_agency_cut_off_one_rule_waits_and_one_goes_on_and_takes_it_back() {
    let city = City::new(&["police"], LIVE);
    city.add_rule("waiting", UNANSWERED, "");
    city.add_rule("going_on", UNANSWERED, "go_on_after = '3s'");
    city.append("[alerts]\nunreachable_after = '10s'");
    let (core, is_connected) = (Server::start(city.path(), "core city.toml"), watch::Sender::new(true));
    let api = core.api().await;
    let police = start_edge(city.path(), &api, "police", "").await;
    let fire =
        start_edge(city.path(), &Api { url: cable(&api.url, &is_connected).await, ..api.clone() }, "fire", "").await;
    checkpointed_past(&api, 0).await;

    is_connected.send_replace(false);
    let at = soon();
    tokio::join!(police.post_rows(&city.calls, rows(0..=50, at)), fire.post_rows(&city.units, rows(1..=50, at)));
    settles_at([51, 0, 0, 0], async || certainties(&api, "going_on").await).await;
    settles_at(1, async || alert_rows(&api, UNREACHABLE).await.len()).await;
    assert_eq!(certainties(&api, "waiting").await, [0; 4]);

    is_connected.send_replace(true);
    settles_at([0, 1, 50, 0], async || certainties(&api, "going_on").await).await;
    settles_at([json!({ "id": 0 })], async || alert_rows(&api, "waiting").await).await;
    let unreachable = alert_rows(&api, UNREACHABLE).await;
    assert_eq!(Vec::from_iter(unreachable.iter().map(|facts| &facts["edge"])), ["fire"]);
    let results = api.items("results?rule=going_on&purpose=test").await;
    let confirmed = results.iter().filter(|result| result["confirmation"] == "confirmed");
    assert_eq!(Vec::from_iter(confirmed.map(|result| &result["data"]["id"])), [0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn healthy_sensors_do_not_seem_silent_because_the_cep_tier_was_down() {
    let (city, backend) = (City::new(&["police"], LIVE), Backend::new().await);
    let silence = "CREATE VIEW readings AS SELECT id, at FROM {calls} UNION ALL SELECT id, at FROM {units};
        SELECT id FROM readings AS r WHERE NOT EXISTS (SELECT 1 FROM readings AS later
            WHERE later.id = r.id AND later.at > r.at AND later.at <= r.at + INTERVAL '2' SECOND)";
    city.add_rule("silence", silence, "");
    let (core, worker) = (backend.start_core(&city), backend.start_worker(&city, "only"));
    let api = core.api().await;
    let police = start_edge(city.path(), &api, "police", &backend.broker).await;
    let fire = start_edge(city.path(), &api, "fire", &backend.broker).await;

    // Sensor 0 does fall silent, after the outage, which shows that the rule can fire.
    let (start, latest, first_sensor) = (soon() + 20_000, watch::Sender::new(0), watch::Sender::new(0));
    let sensors = async {
        let mut each_second = tokio::time::interval(Duration::from_secs(1));
        for at in (start..).step_by(1000) {
            each_second.tick().await;
            let first = *first_sensor.borrow();
            tokio::join!(
                police.post_rows(&city.calls, rows(first..=250, at)),
                fire.post_rows(&city.units, rows(251..=500, at))
            );
            latest.send_replace(at);
        }
    };
    let story = async {
        checkpointed_past(&api, start).await;
        drop(worker);
        let back_at = *latest.borrow() + 5_000;
        latest.subscribe().wait_for(|at| *at > back_at).await.unwrap();
        let _worker = backend.start_worker(&city, "only");
        checkpointed_past(&api, back_at).await;
        first_sensor.send_replace(1);
        settles_at([json!({ "id": 0 })], async || alert_rows(&api, "silence").await).await;
    };
    tokio::select! {
        () = sensors => {}
        () = story => {}
    }
}
