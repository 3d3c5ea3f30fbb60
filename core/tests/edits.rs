//! Nothing is overwritten unseen.

use citypro_model::api::Role::Analyst;
use citypro_testing::Api;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::TestCore;

citypro_testing::on_both_databases!(
    a_change_that_states_a_version_replaces_only_that_version,
    of_many_who_edit_one_version_at_once_only_one_succeeds,
    a_version_tells_nothing_to_someone_who_may_not_see_the_rule,
);

const ADD: (&str, &str) = ("if-none-match", "*");

/// Each collection, with two bodies that differ. A text is sent as it is.
fn collections() -> [(&'static str, [Value; 2]); 7] {
    let route = |host| json!({ "to": { "webhook": format!("https://{host}.test") }, "reader": "admin" });
    let sql = |id| json!({ "sql": format!("SELECT id FROM calls WHERE id > {id}") });
    [
        ("users", [false, true].map(|disabled| json!({ "disabled": disabled }))),
        ("groups", [json!({}), json!({ "members": ["admin"] })]),
        ("tokens", [json!([]), json!(["analyst"])].map(|roles| json!({ "roles": roles, "days": 1 }))),
        ("notification-routes", ["first", "second"].map(route)),
        ("queries", [1, 2].map(sql)),
        ("tables", ["id\n1\n", "id\n2\n"].map(Value::from)),
        ("rules", [1, 2].map(sql)),
    ]
}

async fn send(api: &Api, method: &str, route: &str, (header, value): (&str, &str), body: &Value) -> u16 {
    let body = body.as_str().map_or(body.to_string(), str::to_owned);
    api.request(method, route).header(header, value).body(body).send().await.unwrap().status().as_u16()
}

async fn etag(api: &Api, collection: &str, name: &str) -> String {
    let items = api.items(collection).await;
    let item = items.iter().find(|item| item["name"] == name || item["username"] == name).unwrap();
    item["etag"].as_str().unwrap().to_owned()
}

async fn a_change_that_states_a_version_replaces_only_that_version(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let api = &core.api;
    for (collection, [first, second]) in collections() {
        let name = format!("own_{}", &collection[..4]);
        let route = format!("{collection}/{name}");
        let put = async |condition: (&str, &str), body| send(api, "PUT", &route, condition, body).await;
        assert_eq!(put(("if-match", "*"), &first).await, 412, "{route}");
        assert!(put(ADD, &first).await < 300, "{route}");
        let old = etag(api, collection, &name).await;
        assert_eq!(put(ADD, &second).await, 412, "{route}");
        assert_eq!(etag(api, collection, &name).await, old, "{route}");

        assert!(put(("if-match", &format!("\"other\", {old}")), &second).await < 300, "{route}");
        let new = etag(api, collection, &name).await;
        assert_eq!(put(("if-match", &old), &first).await, 412, "{route}");
        if collection != "users" {
            assert_eq!(send(api, "DELETE", &route, ("if-match", &old), &Value::Null).await, 412, "{route}");
        }
        assert_eq!(etag(api, collection, &name).await, new, "{route}");

        assert!(put(("accept", "*/*"), &first).await < 300, "{route}");
        if collection != "users" {
            let last = etag(api, collection, &name).await;
            assert_eq!(send(api, "DELETE", &route, ("if-match", &last), &Value::Null).await, 204, "{route}");
            assert_eq!(put(("if-match", &last), &second).await, 412, "{route}");
        }
    }
    assert!(send(api, "PUT", "queries/thefts", ADD, &json!({ "sql": "SELECT 1" })).await < 300);
    assert_eq!(send(api, "PUT", "queries/Thefts", ADD, &json!({ "sql": "SELECT 2" })).await, 412);
}

async fn of_many_who_edit_one_version_at_once_only_one_succeeds(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    for (collection, [first, second]) in collections() {
        let name = format!("own_{}", &collection[..4]);
        let route = format!("{collection}/{name}");
        let race = async |condition: (&str, &str), body: &Value| {
            let statuses = join_all((0..4).map(|_| send(&core.api, "PUT", &route, condition, body))).await;
            assert_eq!(statuses.iter().filter(|status| **status == 412).count(), 3, "{route}: {statuses:?}");
        };
        race(ADD, &first).await;
        race(("if-match", &etag(&core.api, collection, &name).await), &second).await;
    }
}

async fn a_version_tells_nothing_to_someone_who_may_not_see_the_rule(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    core.api.succeed("PUT", "rules/watch", json!({ "sql": "SELECT id FROM calls" })).await;
    let outsider = core.user("outsider", &[Analyst], &[], &["reports"]).await;
    for guess in [etag(&core.api, "rules", "watch").await, "\"wrong\"".into()] {
        for method in ["PUT", "DELETE"] {
            let body = json!({ "sql": "SELECT id FROM reports" });
            assert_eq!(send(&outsider, method, "rules/watch", ("if-match", &guess), &body).await, 403);
        }
    }
}
