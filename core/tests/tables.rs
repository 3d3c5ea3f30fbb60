//! Whose a reference table is, and who else may read it.

use citypro_model::api::Role::Analyst;
use citypro_testing::Api;
use serde_json::{Value, json};

use crate::harness::{TestCore, city};

citypro_testing::on_both_databases!(
    a_table_is_its_owners_until_it_is_granted,
    a_table_from_before_owners_stays_readable_only_to_those_whose_rules_use_it,
    a_shared_view_has_its_authors_names_and_its_readers_rights,
);

const WATCH: &str = "SELECT id FROM calls WHERE id IN (SELECT id FROM wanted)";

async fn upload(api: &Api) -> u16 {
    api.request("PUT", "tables/wanted").body("id\n7\n").send().await.unwrap().status().as_u16()
}

fn asking(sql: &str) -> Value {
    json!({ "sql": sql, "purpose": "a test" })
}

async fn a_table_is_its_owners_until_it_is_granted(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let owner = core.user("owner", &[Analyst], &[], &["calls"]).await;
    let other = core.user("other", &[Analyst], &[], &["calls"]).await;
    assert_eq!((upload(&owner).await < 300, upload(&other).await), (true, 403));
    for api in [&other, &core.api] {
        api.fail(403, "POST", "query", asking("SELECT * FROM wanted")).await;
        api.fail(403, "POST", "trials", asking(WATCH)).await;
        api.fail(403, "PUT", "rules/watch", json!({ "sql": WATCH })).await;
        api.fail(403, "PUT", "feeds/public.wanted/grants/other", Value::Null).await;
    }
    other.fail(403, "POST", "trials", asking(&WATCH.replace("id FROM wanted", "idd FROM wanted"))).await;
    let token = owner.succeed("PUT", "tokens/job", json!({ "roles": ["analyst"], "days": 1 })).await;
    let job = Api { token: token["token"].as_str().unwrap().into(), ..owner.clone() };
    job.fail(403, "PUT", "feeds/public.wanted/grants/other", Value::Null).await;
    owner.succeed("PUT", "feeds/public.wanted/grants/other", Value::Null).await;
    assert_eq!((other.query("SELECT * FROM wanted").await, upload(&other).await), (json!([["7"]]), 403));
    assert_eq!(core.api.items("audit?feed=public.wanted&outcome=given").await[0]["actor"], "other");

    owner.succeed("PUT", "tables/wanted/owner", json!({ "owner": "other" })).await;
    assert_eq!((upload(&owner).await, upload(&other).await < 300), (403, true));
}

async fn a_table_from_before_owners_stays_readable_only_to_those_whose_rules_use_it(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    core.api.succeed("PUT", "feeds/calls/policy", json!({ "rules_need_approval": false })).await;
    let mut people = Vec::new();
    for name in ["uploader", "author", "bystander"] {
        people.push(core.user(name, &[Analyst], &[], &["calls"]).await);
    }
    upload(&people[0]).await;
    people[0].succeed("PUT", "feeds/public.wanted/grants/author", Value::Null).await;
    people[1].succeed("PUT", "rules/watch", json!({ "sql": WATCH })).await;
    let as_migrated = "DELETE FROM table_owners; DELETE FROM grants WHERE feed = 'public.wanted'";
    sqlx::raw_sql(as_migrated).execute(core.store.pool()).await.unwrap();
    core.restart(city()).await;
    for (name, status) in [("uploader", 200), ("author", 200), ("bystander", 403)] {
        assert_eq!(core.sign_in(name).await.call("POST", "query", asking("SELECT * FROM wanted")).await.0, status);
    }
}

async fn a_shared_view_has_its_authors_names_and_its_readers_rights(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let author = core.user("author", &[Analyst], &[], &["calls"]).await;
    let reader = core.user("reader", &[Analyst], &[], &["calls"]).await;
    let save = async |api: &Api, name: &str, sql: &str, shared: bool| {
        api.succeed("PUT", &format!("queries/{name}"), json!({ "sql": sql, "shared": shared })).await
    };
    save(&author, "recent", "SELECT 13 + COUNT(*) AS n FROM calls", false).await;
    save(&author, "total", "SELECT n FROM views.recent", true).await;
    save(&reader, "recent", "SELECT 189 AS n", false).await;
    assert_eq!(reader.query("SELECT t.n, r.n AS own FROM views.total t, views.recent r").await, json!([[13, 189]]));
    core.api.succeed("DELETE", "feeds/calls/grants/reader", Value::Null).await;
    assert!(reader.call("POST", "query", asking("SELECT n FROM views.total")).await.0 >= 400);
}
