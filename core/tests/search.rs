//! A search is not falsely empty.

use citypro_broker::envelope::Change;
use citypro_model::api::Evidence;
use citypro_model::api::Role::Operator;
use citypro_model::city::AlertSettings;
use citypro_model::result::RuleResult;
use citypro_model::time::{instant, now};
use serde_json::{Value, json};

use crate::alerts::result;
use crate::harness::{TestCore, envelope};
use crate::news::{id, news};

citypro_testing::on_both_databases!(
    an_alert_is_found_by_its_values_whatever_their_accents,
    an_event_is_found_whatever_its_accents_and_names_the_alerts_that_cite_it,
);

async fn an_alert_is_found_by_its_values_whatever_their_accents(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let data = json!({ "id": 250_117, "note": "Fire", "address": "12 \"Old\" Quay", "at": "2025-03-01T10:00:00Z" });
    let named = [(2, "Rue Émile Eddé"), (3, "Rue Emile Edde"), (4, "Rue E\u{301}mile"), (5, "شَارِع أحمد")];
    core.report(&named.map(|(number, note)| news(&rule, number, note, "info"))).await;
    core.report(&[result(&rule, 1, data)]).await;
    for (text, expected) in [
        ("250117", &["Fire"][..]),
        ("\"old\" QUAY", &["Fire"]),
        ("emile edde", &["Rue Emile Edde", "Rue Émile Eddé"]),
        ("ÉMILE", &["Rue Emile Edde", "Rue E\u{301}mile", "Rue Émile Eddé"]),
        ("شارع احمد", &["شَارِع أحمد"]),
        ("address", &[]),
        ("2501", &[]),
        ("2025", &[]),
    ] {
        assert_eq!(core.titles(&format!("text={text}")).await, expected, "{text}");
    }
    assert_eq!(core.api.get("alerts/summary?text=emile").await["waiting"], 3);
    assert_eq!(core.titles(&format!("ids={},{},x') OR ('1'='1", id(1), id(3))).await, ["Fire", "Rue Emile Edde"]);
}

async fn an_event_is_found_whatever_its_accents_and_names_the_alerts_that_cite_it(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let row = |id, note: &str| format!("{id},{:?},{note},\n", instant(now()));
    let quays = String::from_iter((10..22).map(|id| row(id, &format!("Quay {id}"))));
    core.publish(envelope(0, Change::Insert, &(row(1, "Rue Émile Eddé") + &row(2, "Émile Street") + &quays))).await;
    core.publish(envelope(14, Change::Update, &row(1, "Rue Émile Eddé"))).await;
    core.has_stored(15).await;
    let citing = |number, origin: &str, sequence| RuleResult {
        evidence: vec![Evidence { feed: "calls".into(), origin: origin.into(), sequence }],
        ..news(&rule, number, &format!("alert {number}"), "info")
    };
    let origin = core.api.query("SELECT DISTINCT _origin FROM stored.calls").await[0][0].take();
    core.report(&[citing(1, origin.as_str().unwrap(), 0), citing(2, "elsewhere", 1)]).await;

    let found = core.api.get("events?purpose=test&text=emile").await;
    let links = found["items"].as_array().unwrap().iter().map(|event| json!([event["data"]["id"], event["alerts"]]));
    assert_eq!(Value::from_iter(links), json!([[1, [id(1)]], [2, null]]));
    assert_eq!(found["truncated"], false);
    let quays = core.api.get("events?purpose=test&text=quay").await;
    assert_eq!(json!([quays["items"].as_array().unwrap().len(), quays["truncated"]]), json!([10, true]));
    let outsider = core.user("outsider", &[Operator], &[], &[]).await;
    assert!(outsider.items(&format!("alerts?ids={}", id(1))).await.is_empty());
}
