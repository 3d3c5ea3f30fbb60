//! The platform's own alerts.

use citypro_broker::envelope::Change::Insert;
use citypro_model::city::AlertSettings;
use citypro_model::result::RuleResult;
use citypro_model::time::{Span, now};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, envelope, heartbeat};
use crate::news::news;

citypro_testing::on_both_databases!(
    an_unreachable_edge_raises_one_alert_which_clears_when_it_returns,
    a_quiet_feed_refused_rows_and_a_degraded_rule_each_raise_one,
    lost_rows_and_results_are_asked_for_and_what_stays_lost_is_counted,
);

async fn an_unreachable_edge_raises_one_alert_which_clears_when_it_returns(postgres: Option<String>) {
    let settings = AlertSettings { unreachable_after: Span::seconds(3), ..Default::default() };
    let (core, _) = TestCore::in_harbour_city(postgres, settings).await;
    core.fire.beat(heartbeat("fire", &[CALLS])).await;
    settles_at(["The fire edge is unreachable"], async || core.titles("queue=waiting&severity=critical").await).await;
    settles_at(["The fire edge is unreachable"], async || {
        core.fire.beat(heartbeat("fire", &[CALLS])).await;
        core.titles("queue=resolved").await
    })
    .await;
    assert_eq!(core.api.get("alerts").await["total"], 1);
}

async fn a_quiet_feed_refused_rows_and_a_degraded_rule_each_raise_one(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let mut beat = heartbeat("fire", &[CALLS]);
    beat["feeds"][0]["progress"]["last_received"] = json!(0);
    beat["rules"] =
        json!([{ "rule": rule, "health": { "state_bytes": 0, "faults": 0, "degraded": "over its budget" } }]);
    let (quiet, degraded) = ("No rows from calls for 1h", "The rule noted may be missing results");
    let waiting_after = async |beat: &Value| {
        core.fire.beat(beat.clone()).await;
        core.titles("queue=waiting").await
    };
    settles_at([quiet, degraded], async || waiting_after(&beat).await).await;

    // A trouble that goes on is not raised again for having been resolved.
    let alert = core.api.items("alerts?rule=platform.rule_degraded").await.remove(0);
    core.api.post(&format!("alerts/{}/resolve", alert["id"].as_str().unwrap()), json!({ "outcome": "real" })).await;
    let progress = &mut beat["feeds"][0]["progress"];
    (progress["last_received"], progress["tally"]["received"], progress["tally"]["refused"]) =
        (json!(now()), json!(100), json!(40));
    settles_at(["Many rows of calls are being refused"], async || waiting_after(&beat).await).await;
    assert_eq!(core.titles("queue=resolved").await, [quiet, degraded]);
}

async fn lost_rows_and_results_are_asked_for_and_what_stays_lost_is_counted(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let row = |id: u64| envelope(id, Insert, &format!("{id},2025-03-01T10:00:00Z,,"));
    let numbered = |number: u64| RuleResult { number: Some(number), ..news(&rule, number as i64, "smoke", "") };
    for number in [0, 4, 2, 4] {
        core.publish(row(number)).await;
        core.report(&[numbered(number)]).await;
    }
    core.has_stored(3).await;

    let mut beat = heartbeat("fire", &[CALLS]);
    beat["feeds"][0]["sent"] = json!({ "generation": 1, "sequence": 5 });
    let starts = |gaps: &Value, range: &str| {
        let mut starts =
            Vec::from_iter(gaps.as_array().unwrap().iter().map(|gap| gap[range]["start"].as_u64().unwrap()));
        starts.sort_unstable();
        starts
    };
    settles_at((json!(true), vec![1, 3], vec![1, 3]), async || {
        let reply = core.fire.beat(beat.clone()).await;
        let own = &reply["acknowledgements"]["calls"];
        (own["has_read"].clone(), starts(&own["missing"], "sequences"), starts(&reply["lost_results"], "numbers"))
    })
    .await;

    core.publish(row(1)).await;
    core.report(&[numbered(3)]).await;
    settles_at(["1 row of calls is missing"], async || core.titles("queue=waiting&rule=platform.rows_missing").await)
        .await;
    let lost = "1 result of the rule noted was lost on the way";
    settles_at([lost], async || core.titles("queue=waiting&rule=platform.results_lost").await).await;
    let feed = core.api.feed("calls").await;
    assert_eq!([&feed["stored"], &feed["missing"]], [4, 1]);
    assert_eq!(core.api.get("rules/noted").await["health"]["lost_results"], 1);

    // As when the clock is set back by an hour.
    let update = sqlx::query("UPDATE missing_rows SET found_at = found_at + 3600000000");
    update.execute(&mut *core.store.writer().await.unwrap()).await.unwrap();
    assert!(core.api.feed("calls").await["problems"].to_string().contains("1 row of calls is missing"));
}
