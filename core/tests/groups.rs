//! Groups, grants that end, and who can really read.

use chrono::TimeDelta;
use citypro_model::api::Role::Analyst;
use citypro_model::time::{instant, now};
use citypro_testing::Api;
use serde_json::{Value, json};

use crate::harness::TestCore;

citypro_testing::on_both_databases!(
    a_groups_grant_follows_its_members,
    a_grant_ends_on_its_date_and_a_user_with_no_role_is_no_reader,
);

async fn can_read(api: &Api) -> bool {
    api.call("POST", "query", json!({ "sql": "SELECT * FROM calls", "purpose": "a test" })).await.0 == 200
}

async fn a_groups_grant_follows_its_members(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (one, two) = (core.user("one", &[Analyst], &[], &[]).await, core.user("two", &[Analyst], &[], &[]).await);
    core.user("no_role", &[], &[], &[]).await;
    core.api.succeed("PUT", "groups/night", json!({ "members": ["one", "no_role"] })).await;
    assert!(!can_read(&one).await);
    core.api.succeed("PUT", "feeds/calls/group-grants/night", Value::Null).await;
    assert_eq!((can_read(&one).await, can_read(&two).await), (true, false));
    assert_eq!(core.api.items("feeds/calls/group-grants").await[0]["readers"], json!(["one"]));

    core.api.succeed("PUT", "groups/night", json!({ "members": ["two"] })).await;
    assert_eq!((can_read(&one).await, can_read(&two).await), (false, true));
    core.api.succeed("DELETE", "groups/night", Value::Null).await;
    core.api.succeed("PUT", "groups/night", json!({ "members": ["two"] })).await;
    assert!(!can_read(&two).await);
}

async fn a_grant_ends_on_its_date_and_a_user_with_no_role_is_no_reader(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let analyst = core.user("analyst", &[Analyst], &[], &[]).await;
    core.user("no_role", &[], &[], &["calls"]).await;
    let until = |hours| json!({ "until": instant(now()) + TimeDelta::hours(hours) });
    assert!(core.api.fail(400, "PUT", "feeds/calls/grants/analyst", until(-1)).await.contains("has passed"));
    core.api.succeed("PUT", "feeds/calls/grants/analyst", until(1)).await;
    let readers = async || {
        let grants = core.api.items("feeds/calls/grants").await.into_iter();
        Vec::from_iter(grants.filter(|grant| grant["can_read"] == true).map(|grant| grant["username"].clone()))
    };
    assert!(can_read(&analyst).await && readers().await == ["admin", "analyst"]);
    sqlx::query("UPDATE grants SET ends_at = ends_at - 7200000000").execute(core.store.pool()).await.unwrap();
    assert!(!can_read(&analyst).await && readers().await == ["admin"]);
}
