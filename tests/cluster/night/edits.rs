//! The night's rules, and what analysts do to them.

use std::fs;

use citypro_testing::{Api, eventually};
use serde_json::json;

use crate::cluster::{City, faults};

/// `meters` has no rule with state, since rows of it are destroyed, and such a rule could then not be corrected.
const ON_BUSY_FEEDS: [(&str, &str); 4] = [
    ("filter_plates", "SELECT id FROM plates WHERE zone = 0"),
    ("filter_meters", "SELECT id FROM meters WHERE zone = 0"),
    (
        "tumble_plates",
        "SELECT window_end, COUNT(*) AS n, SUM(id) AS total FROM TUMBLE(plates, at, INTERVAL '4' SECOND)
         WHERE zone = 0 OR zone > 0 GROUP BY window_start, window_end HAVING COUNT(*) > 50",
    ),
    (
        "join_plates",
        "SELECT p.id, u.id AS unit FROM plates AS p JOIN {units} AS u
         ON u.zone = p.zone AND u.at BETWEEN p.at AND p.at + INTERVAL '1' SECOND WHERE p.zone = 0 AND u.level > 90",
    ),
];

/// Gives their names. The night's windows are of seconds, so that it is short.
pub fn write_rules(city: &City) -> Vec<String> {
    let mut rules = faults::write_rules(city, 1, &[85]);
    for file in rules.iter().map(|rule| format!("{rule}.sql")) {
        let sql = fs::read_to_string(city.path().join(&file)).unwrap();
        let sql = sql.replace("'30' SECOND", "'1' SECOND").replace("'40' SECOND", "'1' SECOND");
        city.write(&file, &sql.replace("' MINUTE", "' SECOND").replace("n > 5", "n > 2"));
    }
    for (name, sql) in ON_BUSY_FEEDS {
        city.add_rule(name, sql, "");
        rules.push(name.into());
    }
    rules
}

/// Gives a rule another plan with the same results, and so a new version.
pub async fn edit(api: &Api, city: &City, rule: &str, number: usize) {
    let sql = fs::read_to_string(city.path().join(format!("{rule}.sql"))).unwrap();
    let edited = sql.replace("zone = 0", &format!("zone + {number} = {number}"));
    let request =
        || api.request("PUT", &format!("rules/{rule}")).json(&json!({ "sql": edited, "start": "earliest" })).send();
    eventually("the edit is taken", async || request().await.is_ok_and(|reply| reply.status() == 200)).await;
}
