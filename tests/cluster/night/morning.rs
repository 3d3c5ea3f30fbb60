//! What must hold once the night is over.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Instant;

use citypro_model::time;
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};

use super::damage::Damage;
use super::{BUSY_FEEDS, approaches};
use crate::cluster::faults::{alerts_of_forms, describe, replayed};
use crate::cluster::{City, POLL, checkpointed_past};

/// No row is stamped further ahead than this, with the longest window after it.
const LAST_RESULT_MILLIS: i64 = 12_000;

/// The rows of each feed, as JSON Lines.
type Sent<'a> = BTreeMap<&'a String, String>;

pub async fn check(api: &Api, city: &City, sent: &Sent<'_>, rules: &[String], damage: &Damage) {
    let (dawn, last_result) = (Instant::now(), time::now() / 1_000 + LAST_RESULT_MILLIS);
    let expected = replayed(city, sent, rules, "--table watched=watched.csv");
    for (feed, rows) in sent {
        // A feed's count includes the rows of its damaged files.
        approaches(async || {
            Vec::from_iter(Some(api.feed(feed).await["stored"].take()).filter(|own| *own != rows.lines().count()))
        })
        .await;
    }
    let destroyed = count_what_is_gone(api, damage).await;
    for (feed, rows) in sent {
        has_each_row_once(api, feed, rows, if *feed == BUSY_FEEDS[1] { &destroyed } else { &[] }).await;
    }

    checkpointed_past(api, last_result).await;
    // An edit leaves the rows that the host had not reached to the core, which cannot judge those that are destroyed.
    let excusable =
        HashSet::<_>::from_iter(destroyed.iter().map(|id| format!(r#"lacking "filter_meters" {{"id":{id}}}"#)));
    approaches(async || {
        let mut amiss = differences(api, &expected).await;
        if unresolved(api, "late_rows_unused").await.iter().any(|facts| facts["rule"] == "filter_meters") {
            amiss.retain(|difference| !excusable.contains(difference));
        }
        amiss
    })
    .await;
    let gone = differences(api, &expected).await.len();
    let alerts = alerts_of_forms(api).await;
    let late = alerts.iter().filter(|alert| alert["late"] == true).count();
    let raising = BTreeSet::from_iter(alerts.iter().map(|alert| alert["rule"].as_str()));
    assert!(late > 0 && raising.len() > rules.len() / 2, "the night has tried too little");
    for ended in ["storage_failing", "file_damaged"] {
        settles_at(json!([]), async || json!(unresolved(api, ended).await)).await;
    }
    println!("  {} rows were destroyed, and are counted; {gone} alerts went with them", destroyed.len());
    println!(
        "  {} alerts are replay's, {:.0?} later; {late} were raised late, and {} withdrawn",
        expected.len() - gone,
        dawn.elapsed(),
        alerts.len() + gone - expected.len()
    );
}

/// Gives the ids of the rows that were destroyed. They are then given up, so that their feed can be queried.
async fn count_what_is_gone(api: &Api, damage: &Damage) -> Vec<i64> {
    let losses = damage.losses(BUSY_FEEDS[1]).await;
    let counts = BTreeMap::from_iter(losses.iter().map(|(file, ids)| ((*file).clone(), json!(ids.len()))));
    let counted = async |kind: &str| {
        let facts = unresolved(api, kind).await.into_iter();
        BTreeMap::from_iter(facts.map(|own| (own["file"].as_str().unwrap_or_default().to_owned(), own["rows"].clone())))
    };
    let mut told = BTreeMap::new();
    settles_at(counts.clone(), async || {
        // Damage is found when a file is read, and a query reads no further than a file that is known to have some.
        sum_up(api, BUSY_FEEDS[1]).await;
        tokio::time::sleep(POLL).await;
        for (file, rows) in counted("file_damaged").await {
            if losses.contains_key(&file) && told.insert(file.clone(), rows).is_none() {
                api.post("damaged-files/discard", json!({ "file": file, "purpose": "no backup has it" })).await;
            }
        }
        told.clone()
    })
    .await;
    settles_at(counts, async || counted("rows_missing").await).await;
    losses.into_values().flatten().copied().collect()
}

async fn has_each_row_once(api: &Api, feed: &str, sent: &str, destroyed: &[i64]) {
    let id = |row: &str| row.split([':', ',']).nth(1).unwrap().parse::<i64>().unwrap();
    let count = sent.lines().count() - destroyed.len();
    let sum = sent.lines().map(id).sum::<i64>() - destroyed.iter().sum::<i64>();
    settles_at(json!([[count, count, sum]]), async || sum_up(api, feed).await).await;
    assert_eq!(api.feed(feed).await["missing"], destroyed.len());
}

/// Gives the error if there is one.
async fn sum_up(api: &Api, feed: &str) -> Value {
    let sql = format!("SELECT COUNT(*), COUNT(DISTINCT id), SUM(id) FROM {feed}");
    let (status, mut answer) = api.call("POST", "query", json!({ "sql": sql, "purpose": "a drill" })).await;
    if status == 200 { answer["rows"].take() } else { answer }
}

/// The facts of a platform rule's alerts.
async fn unresolved(api: &Api, kind: &str) -> Vec<Value> {
    let alerts = api.items(&format!("alerts?rule=platform.{kind}&limit=1000")).await.into_iter();
    alerts.filter(|alert| alert["status"] != "resolved").map(|mut alert| alert["data"].take()).collect()
}

/// The alerts that are too many, and those that are lacking.
async fn differences(api: &Api, expected: &[String]) -> Vec<String> {
    let (mut lacking, mut amiss) = (expected.to_vec(), Vec::new());
    for alert in alerts_of_forms(api).await.iter().filter(|alert| alert["confirmation"] != "withdrawn") {
        match lacking.binary_search(&describe(alert)) {
            Ok(place) if alert["confirmation"] != "unconfirmed" => drop(lacking.remove(place)),
            _ => amiss.push(format!("extra {}", describe(alert))),
        }
    }
    amiss.extend(lacking.iter().map(|alert| format!("lacking {alert}")));
    amiss
}
