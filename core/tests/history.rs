//! A table or a saved query can be seen before it is saved, and brought back after it is replaced or deleted.

use citypro_core::{City, CityTable};
use citypro_model::api::Role::Analyst;
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};

use crate::harness::{TestCore, city};

citypro_testing::on_both_databases!(
    a_table_is_previewed_replaced_with_other_columns_and_rolled_back,
    a_table_is_deleted_once_no_rule_uses_it_and_comes_back_without_its_grants,
    a_query_keeps_its_earlier_forms_and_names_its_readers,
    history_is_forgotten_after_thirty_days,
    the_city_files_table_comes_back_and_is_not_given_to_whoever_had_its_name,
);

async fn upload(api: &Api, csv: &'static str) {
    api.request("PUT", "tables/wanted").body(csv).send().await.unwrap().error_for_status().unwrap();
}

async fn a_table_is_previewed_replaced_with_other_columns_and_rolled_back(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    upload(&core.api, "id,name\n1,first\n2,second\n").await;
    let long = format!("code\n{}", "x\n".repeat(25));
    let preview = core.api.request("POST", "tables/wanted/preview").body(long).send().await.unwrap();
    let preview: Value = preview.json().await.unwrap();
    let shown = preview["first"]["rows"].as_array().unwrap().len();
    assert_eq!(json!([preview["rows"], shown, preview["replaces"]["rows"]]), json!([25, 10, 2]));
    assert_eq!(preview["replaces"]["etag"], core.api.items("tables").await[0]["etag"]);

    upload(&core.api, "code\nx\n").await;
    core.restart(city()).await;
    let earlier = core.api.items("tables/wanted/history").await.remove(0);
    assert_eq!(json!([earlier["number"], earlier["rows"], earlier["replaced_by"]]), json!([1, 2, "admin"]));
    core.api.post("tables/wanted/history/1/roll-back", Value::Null).await;
    assert_eq!(core.api.query("SELECT name FROM wanted ORDER BY id").await, json!([["first"], ["second"]]));
    core.api.post("tables/wanted/history/2/roll-back", Value::Null).await;
    assert_eq!(core.api.query("SELECT * FROM wanted").await, json!([["x"]]));
    core.api.fail(404, "POST", "tables/wanted/history/9/roll-back", Value::Null).await;
}

async fn a_table_is_deleted_once_no_rule_uses_it_and_comes_back_without_its_grants(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (api, other) = (&core.api, core.user("other", &[Analyst], &[], &["calls"]).await);
    upload(api, "id\n7\n").await;
    api.succeed("PUT", "feeds/public.wanted/grants/other", Value::Null).await;
    api.succeed("PUT", "rules/watch", json!({ "sql": "SELECT id FROM calls WHERE id IN (SELECT id FROM wanted)" }))
        .await;
    api.succeed("PUT", "queries/mine", json!({ "sql": "SELECT * FROM wanted" })).await;
    other.succeed("PUT", "queries/private", json!({ "sql": "SELECT * FROM wanted" })).await;
    assert_eq!(
        api.get("tables/wanted/dependents").await,
        json!({ "rules": ["watch"], "queries": ["mine"], "others": 1 })
    );
    assert!(api.fail(409, "DELETE", "tables/wanted", Value::Null).await.contains("`watch`"));

    api.succeed("DELETE", "rules/watch", Value::Null).await;
    api.succeed("DELETE", "tables/wanted", Value::Null).await;
    let reading = json!({ "sql": "SELECT * FROM wanted", "purpose": "a test" });
    api.fail(400, "POST", "query", reading.clone()).await;
    assert_eq!(api.items("tables").await[0]["deleted"], true);
    api.fail(404, "PUT", "feeds/public.wanted/grants/other", Value::Null).await;
    other.fail(409, "PUT", "rules/Wanted", json!({ "sql": "SELECT id FROM calls" })).await;
    other.fail(403, "POST", "tables/wanted/history/1/roll-back", Value::Null).await;

    api.post("tables/wanted/history/1/roll-back", Value::Null).await;
    assert_eq!(api.query("SELECT COUNT(*) FROM views.mine").await, json!([[1]]));
    other.fail(403, "POST", "query", reading).await;
}

async fn a_query_keeps_its_earlier_forms_and_names_its_readers(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (api, other) = (&core.api, core.user("other", &[Analyst], &[], &[]).await);
    for number in [1, 2, 2] {
        api.succeed("PUT", "queries/base", json!({ "sql": format!("SELECT {number} AS n"), "shared": true })).await;
    }
    api.succeed("PUT", "queries/above", json!({ "sql": "SELECT * FROM views.base" })).await;
    api.succeed("PUT", "queries/apart", json!({ "sql": "SELECT 1 AS base" })).await;
    other.succeed("PUT", "queries/private", json!({ "sql": "SELECT * FROM views.base" })).await;
    assert_eq!(api.get("queries/base/dependents").await, json!({ "rules": [], "queries": ["above"], "others": 1 }));

    api.succeed("DELETE", "queries/base", Value::Null).await;
    let earlier = api.items("queries/Base/history").await.into_iter().map(|form| form["sql"].clone());
    assert_eq!(Vec::from_iter(earlier), ["SELECT 2 AS n", "SELECT 1 AS n"]);
    assert!(other.items("queries/base/history").await.is_empty());
}

async fn history_is_forgotten_after_thirty_days(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    upload(&core.api, "id\n7\n").await;
    core.api.succeed("DELETE", "tables/wanted", Value::Null).await;
    for number in 1..=3 {
        core.api.succeed("PUT", "queries/base", json!({ "sql": format!("SELECT {number}") })).await;
    }
    let aged = "UPDATE table_history SET replaced_at = 0; UPDATE query_history SET replaced_at = 0 WHERE number = 1";
    sqlx::raw_sql(aged).execute(core.store.pool()).await.unwrap();
    core.restart(city()).await;
    settles_at(0, async || core.api.items("tables").await.len()).await;
    assert_eq!(core.api.items("queries/base/history").await.len(), 1);
}

async fn the_city_files_table_comes_back_and_is_not_given_to_whoever_had_its_name(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    let other = core.user("other", &[Analyst], &[], &[]).await;
    upload(&other, "id\n7\n").await;
    other.succeed("DELETE", "tables/wanted", Value::Null).await;
    let file = core.folder.path().join("wanted.csv");
    std::fs::write(&file, "id\n8\n").unwrap();
    for _ in 0..2 {
        let tables = vec![CityTable { name: "wanted".into(), file: file.clone(), types: Default::default() }];
        core.restart(City { tables, ..city() }).await;
        assert_eq!(core.api.items("tables").await[0]["owner"], "admin");
        assert_eq!(core.api.query("SELECT * FROM wanted").await, json!([["8"]]));
        core.api.succeed("DELETE", "tables/wanted", Value::Null).await;
    }
}
