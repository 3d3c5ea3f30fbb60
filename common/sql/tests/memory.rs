//! Queries that would take far more memory than they read.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::util::pretty::pretty_format_batches;
use citypro_memory::{Account, Metered, Shortage, claim};
use citypro_sql::{QueryAdmission, cause_of, federation, plan_query, query_context};
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

const MIB: usize = 1 << 20;

/// `calls` has 3,000 rows of 400 bytes.
fn context() -> SessionContext {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..3_000));
    let phones: ArrayRef = Arc::new(StringArray::from_iter_values((0..3_000).map(|id| format!("{id:0400}"))));
    let context = query_context(chrono_tz::UTC, 32 * MIB).unwrap();
    context.register_batch("calls", RecordBatch::try_from_iter([("id", ids), ("phone", phones)]).unwrap()).unwrap();
    context
}

/// As the core and the edges run it.
async fn answer(sql: String) -> Result<Vec<RecordBatch>> {
    let query = async move {
        let state = context().state();
        federation::execute(&state, &plan_query(&state, &sql).await?).await?.try_collect().await
    };
    QueryAdmission::new(1).run(query).await.unwrap()
}

#[tokio::test]
async fn a_query_that_multiplies_its_rows_text_fails_before_it_has_made_it() {
    let all = "(SELECT STRING_AGG(phone, ',') AS joined FROM calls)";
    let mut queries = Vec::from_iter(
        [
            "SELECT STRING_AGG(phone, ',') OVER (ORDER BY id) FROM calls",
            "SELECT ARRAY_AGG(phone) OVER (ORDER BY id) FROM calls",
            "SELECT ARRAY_AGG(phone) OVER (ORDER BY id ROWS 2000 PRECEDING) FROM calls",
            "SELECT STRING_AGG(phone, ',') OVER () FROM calls",
            "SELECT STRING_AGG(phone, ',') FILTER (WHERE id < 100) OVER () FROM calls",
            "SELECT FIRST_VALUE(CASE WHEN id = 0 THEN REPEAT(phone, 1000) END) OVER (ORDER BY id) FROM calls",
            "SELECT REPEAT(phone, 1000) FROM calls",
            "SELECT REPEAT(REPEAT('x', 1000), 1000) FROM calls",
            "SELECT REPLACE(phone, '0', phone) FROM calls",
            "SELECT REGEXP_REPLACE(phone, '', phone, 'g') FROM calls",
            "SELECT UNNEST(phones), joined FROM (SELECT ARRAY_AGG(phone) AS phones, STRING_AGG(phone, ',') AS joined FROM calls)",
        ]
        .map(String::from),
    );
    queries.push(format!("SELECT id, joined FROM calls CROSS JOIN {all}"));
    queries.push(format!("SELECT id, joined FROM calls JOIN {all} ON LENGTH(joined) > id"));
    queries.push(format!("SELECT CONCAT(phone{}) FROM calls", ", phone".repeat(1_500)));
    queries.push(format!("SELECT phone{} FROM calls", " || phone".repeat(100)));
    queries.push(format!("SELECT '{}' FROM calls", "x".repeat(250_000)));
    for sql in queries {
        let cause = cause_of(&answer(sql.clone()).await.map(drop).expect_err(&format!("{sql:.99}")));
        assert!(cause.contains("more memory than it may have"), "{sql:.99}: {cause}");
    }
    let nested = answer("SELECT REPEAT(REPEAT(REPEAT('x', 1000), 1000), 1000)".into()).await.unwrap_err();
    assert_eq!(cause_of(&nested), "`REPEAT` could make a value of over 16 MiB");
}

#[tokio::test]
async fn a_query_that_fits_has_the_same_answer_as_with_no_bound() {
    let few = "(SELECT id, RIGHT(phone, 2) AS phone, CASE WHEN id % 3 = 1 THEN RIGHT(phone, 1) END AS tag FROM calls WHERE id < 9)";
    for columns in [
        "STRING_AGG(phone, ',') OVER (ORDER BY id), ARRAY_AGG(phone) OVER (ORDER BY id ROWS 2 PRECEDING)",
        "MAX(phone || 'x') OVER (PARTITION BY id % 2), MIN(phone) FILTER (WHERE id > 4) OVER (PARTITION BY id % 2)",
        "LAG(phone, 1, 'none') OVER (ORDER BY id), LEAD(phone) OVER (ORDER BY id), FIRST_VALUE(phone) OVER (ORDER BY id DESC)",
        "LAST_VALUE(tag) IGNORE NULLS OVER (ORDER BY id), NTH_VALUE(tag, 2) IGNORE NULLS OVER (ORDER BY id)",
        "LAST_VALUE(phone) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "phone || tag || 'x', COALESCE(tag, UPPER(phone)), CONCAT_WS('-', phone, tag), LPAD(phone, 5, '*')",
        "LENGTH(REPEAT(REPEAT('x', 1000), 1000)), SUBSTRING(phone FROM 2), (SELECT MAX(LOWER(phone)) < 'z' FROM calls)",
    ] {
        same_answer(format!("SELECT id, {columns} FROM {few} ORDER BY id")).await;
    }
    same_answer(format!(
        "SELECT tag || '!', COUNT(*), MAX(phone || 'x') FROM {few} GROUP BY ROLLUP (tag || '!') ORDER BY 1, 2"
    ))
    .await;
    same_answer(format!(
        "SELECT a.id, b.id FROM {few} a JOIN {few} b ON a.phone = '0' || b.tag ORDER BY a.phone || 'x'"
    ))
    .await;
    let wide = "(SELECT id, REPEAT(phone, 100) AS wide FROM calls WHERE id < 3)";
    same_answer(format!("SELECT SUM(LENGTH(wide) + calls.id) FROM {wide} w JOIN calls ON calls.id % 100 = w.id")).await;
    same_answer(
        "WITH RECURSIVE r AS (SELECT 'a' AS s UNION ALL SELECT s || 'a' FROM r WHERE LENGTH(s) < 4) SELECT s FROM r"
            .into(),
    )
    .await;
}

async fn same_answer(sql: String) {
    let text = sql.clone();
    let unbounded = QueryAdmission::new(1)
        .run(async move {
            let context = context();
            context.execute_logical_plan(plan_query(&context.state(), &text).await?).await?.collect().await
        })
        .await
        .unwrap();
    let printed = |batches: Result<Vec<RecordBatch>>| pretty_format_batches(&batches.expect(&sql)).unwrap().to_string();
    assert_eq!(printed(answer(sql.clone()).await), printed(unbounded), "{sql}");
}

#[test]
fn a_block_counts_until_any_thread_frees_it_and_a_group_fails_only_its_large_members() {
    let group = Account::new();
    let [first, second, third] = [(); 3].map(|()| group.new_member());
    [&first, &second, &third].into_iter().for_each(|member| member.allow(16 * MIB));
    let mut block = first.charge(|| vec![0_u8; 100]);
    first.charge(|| block.reserve_exact(15 * MIB));
    assert_eq!(first.charge(|| [claim(MIB / 2), claim(2 * MIB)]), [Ok(()), Err(Shortage::OwnLimit)]);

    let _other = second.charge(|| vec![0_u8; 9 * MIB]);
    assert_eq!(third.charge(|| [claim(MIB), claim(3 * MIB)]), [Ok(()), Err(Shortage::GroupLimit)]);
    std::thread::spawn(move || drop(block)).join().unwrap();
    assert_eq!([first.charge(|| claim(14 * MIB)), third.charge(|| claim(3 * MIB)), claim(usize::MAX)], [Ok(()); 3]);
}
