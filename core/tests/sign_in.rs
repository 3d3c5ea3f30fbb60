//! Passwords, sessions and API tokens.

use citypro_model::api::Role::{Analyst, Operator};
use citypro_testing::Api;
use serde_json::{Value, json};

use crate::harness::{TestCore, city};
use crate::people::USER_PASSWORD;

citypro_testing::on_both_databases!(
    a_session_ends_at_sign_out_and_a_cookie_alone_cannot_change_anything,
    a_refresh_token_works_once_and_a_second_use_ends_its_session,
    use_renews_a_session_but_neither_idleness_nor_age_is_forgiven,
    guessing_is_throttled_by_name_whether_or_not_it_is_anybodys,
    a_guesser_locks_out_only_themselves_and_a_reset_lifts_even_that,
    a_reset_ends_api_tokens_too,
    a_new_password_ends_other_sessions_and_no_secret_is_stored,
    disabling_a_user_ends_their_streams_and_tokens_for_good,
    an_api_token_has_only_the_rights_that_it_names_and_its_owner_still_has,
    a_wrong_change_to_an_account_is_refused_whole,
);

const MINUTE: i64 = 60_000_000;

fn login(username: &str, password: &str) -> Value {
    json!({ "username": username, "password": password })
}

fn bearing(api: &Api, token: &Value) -> Api {
    Api { token: token.as_str().unwrap().into(), ..api.clone() }
}

async fn is_signed_in(api: &Api) -> bool {
    api.get("session").await["username"].is_string()
}

/// Moves stored times into the past, as if that long had gone by.
async fn age(core: &TestCore, sql: &'static str, minutes: i64) {
    sqlx::query(sql).bind(minutes * MINUTE).execute(core.store.pool()).await.unwrap();
}

async fn a_session_ends_at_sign_out_and_a_cookie_alone_cannot_change_anything(postgres: Option<String>) {
    let TestCore { api, .. } = &TestCore::start(postgres).await;
    for (username, password) in [("admin", "wrong"), ("nobody\0", "sesame")] {
        api.fail(401, "POST", "login", login(username, password)).await;
    }
    let from =
        |site| api.request("POST", "login").header("sec-fetch-site", site).json(&login("admin", "sesame")).send();
    assert_eq!(from("cross-site").await.unwrap().status(), 403);
    let signed_in = from("same-origin").await.unwrap();
    assert!(signed_in.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    let (cookie, attributes) = signed_in.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"));
    assert!(!is_signed_in(&bearing(api, &cookie.split_once('=').unwrap().1.into())).await);
    let logout = || api.client.post(format!("{}/api/v1/logout", api.url)).header("cookie", cookie);
    assert_eq!(logout().send().await.unwrap().status(), 403);
    assert_eq!(logout().header("x-citypro-request", "1").send().await.unwrap().status(), 204);
    assert_eq!(logout().header("x-citypro-request", "1").send().await.unwrap().status(), 401);
    assert!(is_signed_in(api).await);
}

async fn a_refresh_token_works_once_and_a_second_use_ends_its_session(postgres: Option<String>) {
    let TestCore { api, .. } = &TestCore::start(postgres).await;
    let first = api.post("login", login("admin", "sesame")).await;
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(first["token"].as_str().unwrap()).unwrap();
    assert!(claims["exp"].as_i64().unwrap() * 1_000_000 <= citypro_model::time::now() + 15 * MINUTE);
    assert!(!is_signed_in(&bearing(api, &first["refresh_token"])).await);
    api.fail(401, "POST", "refresh", json!({ "refresh_token": first["token"] })).await;

    let second = api.post("refresh", json!({ "refresh_token": first["refresh_token"] })).await;
    assert!(is_signed_in(&bearing(api, &second["token"])).await);
    api.fail(401, "POST", "refresh", json!({ "refresh_token": first["refresh_token"] })).await;
    assert!(!is_signed_in(&bearing(api, &second["token"])).await);
    api.fail(401, "POST", "refresh", json!({ "refresh_token": second["refresh_token"] })).await;
}

async fn use_renews_a_session_but_neither_idleness_nor_age_is_forgiven(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let idle = Api::sign_in(&core.api.url, "sesame").await;
    for _ in 0..2 {
        age(&core, "UPDATE sessions SET used_at = used_at - $1", 40).await;
        assert!(is_signed_in(&core.api).await);
    }
    assert!(!is_signed_in(&idle).await);
    age(&core, "UPDATE sessions SET started_at = started_at - $1", 7 * 24 * 60).await;
    assert!(!is_signed_in(&core.api).await);
}

async fn guessing_is_throttled_by_name_whether_or_not_it_is_anybodys(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    for name in ["admin", "nobody"] {
        let guesses = (0..14).map(|_| core.api.call("POST", "login", login(name, "a guess")));
        let mut statuses = Vec::from_iter(futures::future::join_all(guesses).await.iter().map(|reply| reply.0));
        statuses.sort_unstable();
        assert_eq!(statuses, [[401; 10].as_slice(), &[429; 4]].concat());
    }
    assert!(core.api.fail(429, "POST", "login", login("admin", "sesame")).await.contains("try again in"));
    assert!(is_signed_in(&core.user("operator", &[Operator], &[], &[]).await).await);
    age(&core, "UPDATE password_guesses SET since = since - $1", 5).await;
    core.api.post("login", login("admin", "sesame")).await;
    assert_eq!(core.api.items("audit?action=fail to sign in&actor=an unknown name").await.len(), 10);
}

async fn a_guesser_locks_out_only_themselves_and_a_reset_lifts_even_that(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.user("dispatcher", &[Operator], &[], &[]).await;
    let attempt = |api: &Api, password| api.request("POST", "login").json(&login("dispatcher", password));
    let first = attempt(&core.api, USER_PASSWORD).send().await.unwrap();
    let mut cookies = first.headers().get_all("set-cookie").iter().map(|cookie| cookie.to_str().unwrap());
    let console = cookies.find(|cookie| cookie.starts_with("citypro_browser")).unwrap().split(';').next().unwrap();
    while attempt(&core.api, "a guess").send().await.unwrap().status() != 429 {}

    let client = citypro_testing::web_client().local_address(Some([127, 0, 0, 2].into())).build().unwrap();
    let elsewhere = Api { client, ..core.api.clone() };
    for (request, status) in [
        (attempt(&core.api, USER_PASSWORD), 429),
        (attempt(&core.api, USER_PASSWORD).header("cookie", console), 200),
        (attempt(&elsewhere, USER_PASSWORD), 200),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    core.api.succeed("PUT", "users/dispatcher", json!({ "password": USER_PASSWORD })).await;
    core.sign_in("dispatcher").await;
}

async fn a_reset_ends_api_tokens_too(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let operator = core.user("operator", &[Operator], &[], &["calls"]).await;
    let scope = json!({ "roles": ["operator"], "feeds": ["calls"], "days": 1 });
    let wall = bearing(&operator, &operator.succeed("PUT", "tokens/wall", scope).await["token"]);
    wall.get("alerts").await;
    core.api.succeed("PUT", "users/operator", json!({ "password": "another long password" })).await;
    wall.fail(401, "GET", "alerts", Value::Null).await;
}

async fn a_new_password_ends_other_sessions_and_no_secret_is_stored(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (api, elsewhere, new) = (&core.api, Api::sign_in(&core.api.url, "sesame").await, "a longer password");
    api.fail(400, "PUT", "password", json!({ "current": "a guess", "new": new })).await;
    assert!(api.fail(400, "PUT", "password", json!({ "current": "sesame", "new": "short" })).await.contains("12"));
    api.succeed("PUT", "password", json!({ "current": "sesame", "new": new })).await;
    assert_eq!((is_signed_in(api).await, is_signed_in(&elsewhere).await), (true, false));
    api.fail(401, "POST", "login", login("admin", "sesame")).await;
    api.fail(401, "POST", "login", login(new, "admin")).await;
    let token = api.succeed("PUT", "tokens/job", json!({ "roles": [], "days": 1 })).await;

    let sql = "SELECT password_hash FROM users UNION ALL SELECT hash FROM api_tokens
               UNION ALL SELECT name_hash FROM password_guesses UNION ALL SELECT actor || subject FROM audit";
    let stored = sqlx::query_scalar::<_, String>(sql).fetch_all(core.store.pool()).await.unwrap().concat();
    assert!(stored.contains("$argon2id$"));
    assert!(![new, "sesame", token["token"].as_str().unwrap()].iter().any(|secret| stored.contains(secret)));
}

async fn disabling_a_user_ends_their_streams_and_tokens_for_good(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    let operator = core.user("operator", &[Operator], &[], &["calls"]).await;
    let token = operator.succeed("PUT", "tokens/wall", json!({ "roles": ["operator"], "days": 1 })).await;
    let (wall, mut streams) = (bearing(&operator, &token["token"]), Vec::new());
    for api in [&operator, &wall] {
        streams.push(api.request("GET", "alerts/stream").send().await.unwrap().error_for_status().unwrap());
    }
    core.api.succeed("PUT", "users/operator", json!({ "disabled": true })).await;
    for stream in streams {
        stream.text().await.unwrap();
    }
    core.api.fail(401, "POST", "login", login("operator", USER_PASSWORD)).await;
    core.api.succeed("PUT", "users/operator", json!({ "disabled": false })).await;
    assert_eq!((is_signed_in(&operator).await, is_signed_in(&wall).await), (false, false));
    core.restart(city()).await;
    core.api.post("login", login("operator", USER_PASSWORD)).await;
}

async fn an_api_token_has_only_the_rights_that_it_names_and_its_owner_still_has(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let owner = core.user("analyst", &[Operator, Analyst], &[], &["calls", "reports"]).await;
    owner.fail(403, "PUT", "tokens/job", json!({ "roles": ["auditor"], "days": 1 })).await;
    owner.fail(400, "PUT", "tokens/job", json!({ "roles": [], "days": 366 })).await;
    let scope = json!({ "roles": ["analyst"], "feeds": ["calls"], "days": 1 });
    let job = bearing(&owner, &owner.succeed("PUT", "tokens/job", scope.clone()).await["token"]);
    let count = |feed: &str| json!({ "sql": format!("SELECT COUNT(*) FROM {feed}"), "purpose": "a test" });
    job.post("query", count("calls")).await;
    job.fail(403, "POST", "query", count("reports")).await;
    job.fail(403, "POST", "alerts/any/resolve", Value::Null).await;
    job.fail(403, "PUT", "tokens/another", scope).await;

    core.api.succeed("DELETE", "feeds/calls/grants/analyst", Value::Null).await;
    job.fail(403, "POST", "query", count("calls")).await;
    age(&core, "UPDATE api_tokens SET expires_at = expires_at - $1", 24 * 60).await;
    job.fail(401, "POST", "query", count("calls")).await;
}

async fn a_wrong_change_to_an_account_is_refused_whole(postgres: Option<String>) {
    let TestCore { api, .. } = &TestCore::start(postgres).await;
    api.succeed("PUT", "users/linked", json!({ "openid": "https://id.example#1" })).await;
    for (status, name, change, cause) in [
        (400, "the city file", json!({}), "cannot name a user"),
        (400, "operator", json!({ "roles": ["mayor"] }), "mayor"),
        (400, "operator", json!({ "roles": ["operator"], "agencies": ["navy"] }), "no agency \"navy\""),
        (400, "operator", json!({ "feeds": ["calls"] }), "unknown field `feeds`"),
        (409, "operator", json!({ "openid": "https://id.example#1" }), "another user's"),
        (409, "admin", json!({ "disabled": true }), "yourself"),
        (409, "admin", json!({ "roles": ["operator"] }), "yourself"),
    ] {
        let refusal = api.fail(status, "PUT", &format!("users/{name}"), change).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(api.items("users").await.len(), 2);
}
