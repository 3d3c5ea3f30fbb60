//! What analysts' queries, and rules put through the API, may do with a pseudonym.

use citypro_broker::envelope::Change::Insert;
use citypro_model::Contract;
use serde_json::json;

use crate::harness::{CALLS, TestCore, city, envelope};

fn pseudonym(key: &str, letter: &str) -> String {
    format!("{key}~{}", letter.repeat(43))
}

/// The `note` of `calls` is a pseudonym under `tel`.
async fn start() -> TestCore {
    let (mut core, mut city) = (TestCore::start(None).await, city());
    city.feeds[0].contract = Contract::parse_feed(&CALLS.replace("'text'", "'text', pseudonym = 'tel'")).unwrap();
    core.restart(city).await;
    for (name, value) in [("watched", pseudonym("tel", "a")), ("cards", pseudonym("bank", "a")), ("raw", "+555".into())]
    {
        assert_eq!(put_table(&core, name, &value).await, 204);
    }
    core
}

async fn put_table(core: &TestCore, name: &str, value: &str) -> u16 {
    let request = core.api.request("PUT", &format!("tables/{name}")).body(format!("note\n{value}\n"));
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_query_that_misuses_a_pseudonym_is_refused() {
    const PLAIN: &str = "compares a pseudonym under key `tel` with a plain value";
    const OTHER_KEY: &str = "key `tel` with a pseudonym under key `bank`";
    let core = start().await;
    for (sql, cause) in [
        ("SELECT id FROM calls\nWHERE id > 0 AND note = '555'", "line 2, column 18, at `note`: this compares"),
        ("SELECT id FROM Calls c WHERE c.note IN ('555')", "citypro edge pseudonyms"),
        ("SELECT id FROM stored.calls WHERE note = _change", PLAIN),
        ("SELECT id FROM calls JOIN cards USING (note)", OTHER_KEY),
        ("SELECT id FROM calls NATURAL JOIN raw", PLAIN),
        ("SELECT id FROM calls LEFT JOIN raw ON calls.note = raw.note", PLAIN),
        ("SELECT id FROM calls WHERE note IN (SELECT note FROM raw)", PLAIN),
        ("SELECT id FROM calls WHERE note = ANY (SELECT note FROM raw)", PLAIN),
        ("SELECT id FROM calls WHERE note = (SELECT MAX(note) FROM cards)", OTHER_KEY),
        ("SELECT id FROM calls c WHERE EXISTS (SELECT 1 FROM raw WHERE c.note = note)", PLAIN),
        ("SELECT id FROM calls c, LATERAL (SELECT 1 FROM raw WHERE c.note = raw.note)", PLAIN),
        ("SELECT note FROM calls EXCEPT SELECT note FROM raw", PLAIN),
        ("SELECT note FROM calls INTERSECT SELECT note FROM cards", OTHER_KEY),
        ("SELECT note FROM calls UNION SELECT note FROM cards", "`UNION` mixes"),
        ("SELECT COALESCE(note, '') FROM calls", "`COALESCE` mixes"),
        ("SELECT id FROM calls ORDER BY LENGTH(note)", "cannot read a pseudonym"),
        ("SELECT COUNT(*) FILTER (WHERE note LIKE '5%') FROM calls", "`LIKE` cannot read"),
        ("SELECT id FROM calls GROUP BY ROLLUP (id) HAVING MAX(note) = '5'", PLAIN),
        ("SELECT 1 FROM (SELECT LAG(note) OVER (ORDER BY at) AS p FROM calls) WHERE p = '5'", PLAIN),
        ("SELECT 1 FROM (SELECT DISTINCT ON (id) note FROM calls) AS t (p) WHERE p = '5'", PLAIN),
        ("WITH v AS (SELECT DISTINCT note FROM watched LIMIT 5) SELECT 1 FROM v WHERE note = '5'", PLAIN),
        (
            "WITH RECURSIVE v AS (SELECT note FROM calls UNION SELECT note FROM v WHERE note = '5') SELECT 1 FROM v",
            PLAIN,
        ),
    ] {
        let message = core.api.fail(400, "POST", "query", json!({ "sql": sql, "purpose": "a test" })).await;
        assert!(message.contains(cause), "{sql}: {message}");
    }
}

#[tokio::test]
async fn a_query_matches_and_counts_pseudonyms_of_one_key() {
    let (core, [a, b]) = (start().await, ["a", "b"].map(|letter| pseudonym("tel", letter)));
    core.publish(envelope(0, Insert, &format!("1,2025-03-01T10:00:00Z,{a},\n2,2025-03-01T10:00:00Z,{b},"))).await;
    core.has_stored(2).await;
    for sql in [
        format!("SELECT id FROM calls WHERE note = '{a}'"),
        "SELECT id FROM calls JOIN watched USING (note) WHERE calls.note IS NOT NULL ORDER BY calls.note".into(),
        "SELECT COUNT(DISTINCT note) FROM calls WHERE note IN (SELECT note FROM watched) GROUP BY note".into(),
        "SELECT COUNT(*) FROM (SELECT note FROM calls EXCEPT SELECT note FROM watched)".into(),
        "SELECT COUNT(*) FROM raw AS calls WHERE calls.note LIKE '%5'".into(),
    ] {
        assert_eq!(core.api.query(&sql).await, json!([[1]]), "{sql}");
    }
}

#[tokio::test]
async fn a_list_that_a_rule_compares_with_pseudonyms_cannot_be_replaced_by_a_plain_one() {
    let core = start().await;
    let reading = |feed, table| json!({ "sql": format!("SELECT id FROM {feed} JOIN {table} USING (note)") });
    for feed in ["calls", "calls_changes"] {
        assert!(core.api.fail(400, "PUT", "rules/hit", reading(feed, "raw")).await.contains("never equal"));
    }
    core.api.succeed("PUT", "rules/hit", reading("calls", "watched")).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,,")).await;
    core.has_stored(1).await;
    assert_eq!(put_table(&core, "watched", "ann").await, 400);
    assert_eq!(put_table(&core, "watched", &pseudonym("tel", "b")).await, 204);
}
