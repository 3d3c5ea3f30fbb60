//! A restart applies only what has changed in the city file.

use std::fs;

use citypro_store::Store;
use citypro_testing::Api;
use serde_json::{Value, json};

use super::table_types::upload;
use super::{Town, current_alerts};

const IN_FILE: &str = "SELECT id FROM calls WHERE zone IN (SELECT plate FROM stolen)";
const EDITED: &str = "SELECT id FROM calls WHERE level > 5";
const UPLOADED: &str = "plate\nAB1\nCD2\n";

/// Its table, its contract and its rule `edited` have been changed through the API, and its rule `deleted` deleted.
async fn changed_town() -> Town {
    let town = Town::new();
    town.write("stolen.csv", "plate\nAB1\n");
    town.append("[[tables]]\nname = 'stolen'\nfile = 'stolen.csv'");
    for rule in ["deleted", "untouched", "edited"] {
        town.add_rule(rule, IN_FILE, "");
    }
    let (_up, api) = town.start().await;
    assert_eq!(upload(&api, "stolen", UPLOADED).await.0, 204);
    api.succeed("PUT", "rules/edited", json!({ "sql": EDITED })).await;
    api.succeed("DELETE", "rules/deleted", Value::Null).await;
    let contract = format!("retention = '30d'\n{}", read(&town, "calls.toml"));
    api.post("feeds", json!({ "agency": "police", "contract": contract })).await;
    town
}

fn read(town: &Town, file: &str) -> String {
    fs::read_to_string(town.path().join(file)).unwrap()
}

/// The rules with their SQL, the table, and the retention of `calls`.
async fn in_force(api: &Api) -> Value {
    let rules = Value::from_iter(api.items("rules").await.iter().map(|rule| json!([rule["name"], rule["sql"]])));
    let calls = api.items("catalog").await.into_iter().find(|table| table["name"] == "calls").unwrap();
    json!([rules, api.query("SELECT plate FROM stolen").await, calls["retention"]])
}

/// Each conflict's title, and what it overrode.
async fn conflicts(api: &Api) -> Vec<(String, String)> {
    let mut conflicts = Vec::new();
    for alert in current_alerts(api, "platform.city_file_conflict").await {
        let overridden = match alert["data"]["overridden"].as_str() {
            Some(route) => api.get(route.trim_start_matches("/api/v1/")).await["content"].as_str().unwrap().to_owned(),
            None => String::new(),
        };
        conflicts.push((alert["title"].as_str().unwrap().to_owned(), overridden));
    }
    conflicts.sort();
    conflicts
}

#[tokio::test]
async fn what_the_file_has_not_changed_stays_as_the_api_left_it() {
    let town = changed_town().await;
    town.write("stolen.csv", "plate\r\n\"AB1\"\r\n");
    town.write("untouched.sql", EDITED);
    let (_up, api) = town.start().await;
    assert_eq!(in_force(&api).await, json!([[["edited", EDITED], ["untouched", EDITED]], [["AB1"], ["CD2"]], "30d"]));
    assert_eq!(conflicts(&api).await, []);
}

#[tokio::test]
async fn where_both_changed_the_file_wins_the_other_is_kept_and_people_are_told_once() {
    let town = changed_town().await;
    let newer = "SELECT id FROM calls WHERE level > 9";
    town.write("stolen.csv", "plate\nEF3\n");
    town.write("edited.sql", newer);
    town.write("deleted.sql", newer);
    town.write("calls.toml", &format!("retention = '60d'\n{}", read(&town, "calls.toml")));
    drop(town.start().await);
    let (_up, api) = town.start().await;
    let rules = json!([["deleted", newer], ["edited", newer], ["untouched", IN_FILE]]);
    assert_eq!(in_force(&api).await, json!([rules, [["EF3"]], "60d"]));
    let (titles, kept): (Vec<_>, Vec<_>) = conflicts(&api).await.into_iter().unzip();
    assert_eq!(
        titles,
        [
            "The city file brought back the deleted rule deleted",
            "The city file replaced an edit of the contract of calls",
            "The city file replaced an edit of the rule edited",
            "The city file replaced an upload of the table stolen",
        ]
    );
    assert!(kept[1].contains("30d") && kept[2].contains(EDITED), "{kept:?}");
    assert_eq!(kept[3], UPLOADED);
    assert_eq!(api.items("rules/edited/history").await[1]["settings"]["sql"], EDITED);
}

#[tokio::test]
async fn an_edited_rule_that_leaves_the_file_is_deleted_and_its_edit_is_kept() {
    let town = changed_town().await;
    town.write("city.toml", &read(&town, "city.toml").replace("[[rules]]\nfile = 'edited.sql'", ""));
    let (_up, api) = town.start().await;
    assert_eq!(in_force(&api).await[0], json!([["untouched", IN_FILE]]));
    let conflicts = conflicts(&api).await;
    assert!(
        matches!(&conflicts[..], [(title, kept)] if title.contains("deleted the rule edited") && kept.contains(EDITED))
    );
}

#[tokio::test]
async fn a_database_with_no_record_of_the_file_loses_no_edit() {
    let town = changed_town().await;
    let folder = fs::read_dir(town.path().join("citypro-data/core")).unwrap().map(|entry| entry.unwrap().path());
    let file =
        folder.into_iter().find(|path| path.extension().is_some_and(|end| end == "db" || end == "sqlite")).unwrap();
    let store = Store::sqlite(&file).await.unwrap();
    sqlx::query("DELETE FROM city_file_entries").execute(store.pool()).await.unwrap();
    store.pool().close().await;

    drop(town.start().await);
    let (_up, api) = town.start().await;
    let rules = json!([["deleted", IN_FILE], ["edited", EDITED], ["untouched", IN_FILE]]);
    assert_eq!(in_force(&api).await, json!([rules, [["AB1"], ["CD2"]], "30d"]));
    let title = "The table stolen was kept as it was uploaded, and differs from the city file";
    assert_eq!(conflicts(&api).await, [(title.to_owned(), String::new())]);
}
