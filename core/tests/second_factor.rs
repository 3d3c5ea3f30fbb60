//! Time-based codes beside passwords.

use citypro_model::api::CODE_NEEDED;
use citypro_model::api::Role::Operator;
use citypro_testing::Api;
use ring::hmac;
use serde_json::{Value, json};

use crate::harness::TestCore;
use crate::people::USER_PASSWORD;

citypro_testing::on_both_databases!(
    a_code_is_needed_beside_the_password_and_works_once,
    one_who_must_have_a_second_factor_can_only_set_it_up,
    a_known_password_gives_no_more_tries_at_the_code,
);

/// As an authenticator makes it, at this many seconds since 1970.
fn code_at(secret: &str, seconds: i64) -> String {
    let secret = data_encoding::BASE32_NOPAD.decode(secret.as_bytes()).unwrap();
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &secret), &(seconds / 30).to_be_bytes());
    let digits = &tag.as_ref()[usize::from(tag.as_ref()[19] % 16)..][..4];
    format!("{:06}", u32::from_be_bytes(digits.try_into().unwrap()) % (1 << 31) % 1_000_000)
}

pub fn code(secret: &Value, seconds_ahead: i64) -> String {
    code_at(secret.as_str().unwrap(), citypro_model::time::now() / 1_000_000 + seconds_ahead)
}

#[test]
fn the_tests_own_authenticator_gives_the_codes_of_rfc_6238() {
    let secret = data_encoding::BASE32_NOPAD.encode(b"12345678901234567890");
    assert_eq!([59, 1_111_111_109].map(|seconds| code_at(&secret, seconds)), ["287082", "081804"]);
}

async fn set_up(api: &Api) -> Value {
    let secret = api.post("second-factor", json!({ "password": USER_PASSWORD })).await["secret"].take();
    api.fail(400, "PUT", "second-factor", json!({ "code": code(&secret, 600) })).await;
    api.succeed("PUT", "second-factor", json!({ "code": code(&secret, 0) })).await;
    secret
}

fn login(code: Option<String>) -> Value {
    json!({ "username": "operator", "password": USER_PASSWORD, "code": code })
}

async fn a_code_is_needed_beside_the_password_and_works_once(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let secret = set_up(&core.user("operator", &[Operator], &[], &[]).await).await;
    assert_eq!(core.api.fail(401, "POST", "login", login(None)).await, CODE_NEEDED);
    assert!(core.api.fail(401, "POST", "login", login(Some(code(&secret, 300)))).await.contains("clock"));
    let next = login(Some(code(&secret, 30)));
    core.api.post("login", next.clone()).await;
    core.api.fail(401, "POST", "login", next).await;

    core.api.succeed("PUT", "users/operator", json!({ "remove_second_factor": true })).await;
    core.api.post("login", login(None)).await;
}

async fn one_who_must_have_a_second_factor_can_only_set_it_up(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.user("operator", &[Operator], &[], &["calls"]).await;
    core.api.succeed("PUT", "sign-in-policy", json!({ "require_second_factor": true })).await;
    let operator = core.sign_in("operator").await;
    assert_eq!(operator.get("session").await["must_set_up_second_factor"], true);
    operator.fail(403, "GET", "alerts", Value::Null).await;
    operator.fail(403, "PUT", "tokens/job", json!({ "roles": ["operator"], "days": 1 })).await;
    set_up(&operator).await;
    operator.get("alerts").await;
}

async fn a_known_password_gives_no_more_tries_at_the_code(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let operator = core.user("operator", &[Operator], &[], &[]).await;
    let wrong = json!({ "password": USER_PASSWORD, "code": code(&set_up(&operator).await, 600) });
    for _ in 0..10 {
        operator.fail(400, "PUT", "password", json!({ "current": USER_PASSWORD, "new": "short" })).await;
        operator.fail(400, "POST", "second-factor/remove", wrong.clone()).await;
    }
    operator.fail(429, "POST", "second-factor/remove", wrong).await;
}
