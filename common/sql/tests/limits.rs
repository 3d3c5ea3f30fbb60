//! Queries that are too large to plan.

use crate::ask;

fn list(items: usize) -> String {
    format!("SELECT x IN ({}) FROM (SELECT 3 AS x)", Vec::from_iter((0..items).map(|item| item.to_string())).join(","))
}

/// Views `v1` to `vN`, in which `@` is the one before.
fn views(count: usize, body: &str) -> String {
    let later = (1..=count).map(|view| format!(", v{view} AS ({})", body.replace('@', &format!("v{}", view - 1))));
    format!("WITH v0 AS (SELECT 1 AS x){} SELECT x FROM v{count} WHERE x > 0", later.collect::<String>())
}

#[tokio::test]
async fn a_query_that_is_too_deep_or_too_large_is_refused() {
    for (sql, cause) in [
        (format!("SELECT 1{}", "+1".repeat(1_990)), "128 operators deep"),
        (format!("SELECT 'a'{}", "||'a'".repeat(1_990)), "128 operators deep"),
        (format!("SELECT 1{}", "::int".repeat(990)), "128 operators deep"),
        (format!("SELECT 1{}", "+1".repeat(100_000)), "2000 words and signs"),
        (format!("SELECT {}1{}", "(".repeat(33), ")".repeat(33)), "nested more than 32"),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(900)), "100 relations"),
        (list(40_000), "10000 terms"),
        (list(50_000), "256 KiB"),
        (views(40, "SELECT x FROM @ UNION ALL SELECT x FROM @"), "100 relations"),
        (views(40, "SELECT x + x AS x FROM @"), "10000 terms"),
        (format!("SELECT {}1{}", "COALESCE(".repeat(20), ", 1)".repeat(20)), "10000 terms"),
        ("SELECT (SELECT REPEAT('x', 2000000000))".into(), "at most 1000"),
        ("SELECT ARROW_CAST(NULL, 'FixedSizeBinary(2000000000)')".into(), "a stated size"),
        (format!("SELECT CONCAT_WS('{}'{})", "x".repeat(100_000), ", 'a'".repeat(9_000)), "10000 terms"),
    ] {
        let refusal = ask(&sql).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{sql:.60}: {refusal}");
    }
}

#[tokio::test]
async fn a_query_near_the_limits_is_answered() {
    for (sql, answer) in [
        (format!("SELECT 1{}", "+1".repeat(127)), "128"),
        (format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(99)), "1"),
        (list(9_900), "true"),
        (views(40, "SELECT x + 1 AS x FROM @"), "41"),
    ] {
        let admission = citypro_sql::QueryAdmission::new(1);
        assert_eq!(admission.run(async move { ask(&sql).await }).await.unwrap().unwrap(), [answer]);
    }
}
