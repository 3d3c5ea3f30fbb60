//! Enrolment, TLS and pseudonyms, with real processes.

use std::fs;

use citypro_testing::{Api, eventually, setting, settles_at, unique_name, web_client};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::decoding::decoded;
use crate::process::{PASSWORD, Server, citypro, outcome, start_edge};

/// A city with one feed, whose name is given too, and a certificate for this machine.
fn city() -> (TempDir, String) {
    let (folder, feed) = (tempfile::tempdir().unwrap(), unique_name());
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let fields = "fields = [{ name = 'at', type = 'timestamp' }, { name = 'phone', type = 'text', pseudonym = 'phones', phone_country = 961 }]";
    write("calls.toml", &format!("feed = '{feed}'\ntime = 'at'\n{fields}"));
    let source = "batch_interval = '50ms'\nsource = { type = 'http', listen = '127.0.0.1:0' }";
    write(
        "city.toml",
        &format!(
            "keys.phones = '{}'\n[[feeds]]\nagency = 'telecom'\ncontract = 'calls.toml'\n{source}",
            "k".repeat(32)
        ),
    );
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    write("certificate.pem", &identity.cert.pem());
    write("key.pem", &identity.signing_key.serialize_pem());
    (folder, feed)
}

async fn post_call(edge: &Server, feed: &str) {
    edge.post_rows(feed, json!({ "at": "2025-03-01T10:00:00Z", "phone": "03123456" }).to_string()).await;
}

async fn invite(api: &Api) -> String {
    api.post("edges", json!({ "name": "telecom", "agency": "telecom" })).await["token"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn an_edge_enrols_over_tls_only_with_the_core_that_its_token_names() {
    let (city, feed) = city();
    let core = Server::start(city.path(), "core city.toml --tls-certificate certificate.pem --tls-key key.pem");
    let certificate = reqwest::Certificate::from_pem(&fs::read(city.path().join("certificate.pem")).unwrap()).unwrap();
    let mut api = Api {
        url: core.url().into(),
        token: String::new(),
        client: web_client().tls_certs_only([certificate]).build().unwrap(),
    };
    let signed_in =
        api.request("POST", "login").json(&json!({ "username": "admin", "password": PASSWORD })).send().await.unwrap();
    assert!(signed_in.headers()["set-cookie"].to_str().unwrap().contains("Secure"));
    api.token = signed_in.json::<Value>().await.unwrap()["token"].as_str().unwrap().into();

    let enrol = |token: &str, flags: &str| {
        outcome(&mut citypro(city.path(), &format!("edge enroll {} {token} {flags}", api.url)))
    };
    let (token, trusting) = (invite(&api).await, "--authorities certificate.pem");
    let of_another_core = format!("{}.{}", token.split_once('.').unwrap().0, "0".repeat(64));
    for (token, flags, cause) in [
        (&token, "", "certificate"),
        (&of_another_core, trusting, "not signed by the core"),
        (&token, trusting, "wrong, used or expired"),
    ] {
        let (status, _, message) = enrol(token, flags);
        assert!(status == 1 && message.contains(cause), "{message}");
    }
    assert!(outcome(&mut citypro(city.path(), "edge city.toml")).2.contains("has not enrolled"));

    assert_eq!(enrol(&invite(&api).await, trusting).0, 0);
    assert!(fs::read_to_string(city.path().join(format!("{feed}.toml"))).unwrap().contains("pseudonym = \"phones\""));
    let edge = Server::start(city.path(), "edge city.toml");
    post_call(&edge, &feed).await;
    settles_at(1, async || api.feed(&feed).await["stored"].clone()).await;
}

#[tokio::test]
async fn joining_for_a_feed_that_is_not_registered_leaves_the_token_unspent() {
    let (city, feed) = city();
    let core = Server::start(city.path(), "core city.toml");
    let (api, agency) = (core.api().await, tempfile::tempdir().unwrap());
    let join = format!("edge join {} {} --http 127.0.0.1:0 --feed {feed}", api.url, invite(&api).await);

    let (status, _, message) = outcome(&mut citypro(agency.path(), &format!("{join}s")));
    assert!(status == 1 && message.contains(&format!("did you mean `{feed}`?")), "{message}");
    let edge = Server::start(agency.path(), &join);
    post_call(&edge, &feed).await;
    settles_at(1, async || api.feed(&feed).await["stored"].clone()).await;
}

#[test]
fn plain_traffic_off_loopback_is_refused_before_any_connection() {
    let (city, _) = city();
    let token = format!("00.{}", "0".repeat(64));
    for (arguments, cause) in [
        ("core --listen 0.0.0.0:0".to_owned(), "--behind-proxy"),
        (format!("edge enroll http://core.invalid {token}"), "must be reached by https://"),
        ("core --listen 127.0.0.1:0 --broker kafka://kafka.invalid:9092".to_owned(), "set security.protocol"),
    ] {
        let (status, _, message) = outcome(&mut citypro(city.path(), &arguments));
        assert!(status == 2 && message.contains(cause), "{message}");
    }
}

async fn a_key_rotates_and_a_revoked_edge_keeps_its_rows_until_it_enrols_again(broker: &str) {
    let (city, feed) = city();
    let core = Server::start(city.path(), &format!("core city.toml {broker}"));
    let api = core.api().await;
    let edge = start_edge(city.path(), &api, "telecom", broker).await;
    let (key, has_stored) = (
        async || api.items("edges").await[0]["key"].clone(),
        async |rows: u64| settles_at(rows, async || api.feed(&feed).await["stored"].clone()).await,
    );
    post_call(&edge, &feed).await;
    let first_key = key().await;
    api.post("edges/telecom/rotate", Value::Null).await;
    eventually("it has a new key", async || key().await != first_key).await;
    post_call(&edge, &feed).await;
    has_stored(2).await;

    api.post("edges/telecom/revoke", Value::Null).await;
    let log = || fs::read_to_string(city.path().join("log")).unwrap();
    eventually("the edge knows", async || log().contains("key is revoked")).await;
    post_call(&edge, &feed).await;
    eventually("it holds the row back", async || log().contains("does not trust this edge's key")).await;
    assert_eq!((api.feed(&feed).await["stored"].clone(), key().await), (json!(2), Value::Null));
    drop(edge);
    let _edge = start_edge(city.path(), &api, "telecom", broker).await;
    has_stored(3).await;
}

#[tokio::test]
async fn over_the_link_a_key_rotates_and_a_revoked_edge_keeps_its_rows_until_it_enrols_again() {
    a_key_rotates_and_a_revoked_edge_keeps_its_rows_until_it_enrols_again("").await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn on_kafka_a_key_rotates_and_a_revoked_edge_keeps_its_rows_until_it_enrols_again() {
    a_key_rotates_and_a_revoked_edge_keeps_its_rows_until_it_enrols_again(&format!(
        "--broker kafka://{}",
        setting("CITYPRO_TEST_KAFKA")
    ))
    .await;
}

#[tokio::test]
async fn an_edge_that_starts_with_a_revoked_key_keeps_its_rows() {
    let (city, feed) = city();
    let has_logged = |words| fs::read_to_string(city.path().join("log")).unwrap().contains(words);
    let up = Server::start(city.path(), "up city.toml");
    let api = up.api().await;
    post_call(&up, &feed).await;
    settles_at(1, async || api.feed(&feed).await["stored"].clone()).await;
    api.post("edges/telecom/revoke", Value::Null).await;
    eventually("the edge knows", async || has_logged("key is revoked")).await;
    post_call(&up, &feed).await;
    drop(up);

    fs::write(city.path().join("log"), "").unwrap();
    let up = Server::start(city.path(), "up city.toml");
    eventually("it holds the row back", async || has_logged("does not trust this edge's key")).await;
    drop(up);

    fs::remove_file(city.path().join("citypro-data/edges/telecom/credentials.v1.json")).unwrap();
    let up = Server::start(city.path(), "up city.toml");
    let api = up.api().await;
    settles_at(2, async || api.feed(&feed).await["stored"].clone()).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn kafka_is_reached_with_tls_and_scram_and_a_wrong_password_is_never_shown() {
    let ((city, feed), secured) = (city(), setting("CITYPRO_TEST_SECURE_KAFKA"));
    let settings = fs::read_to_string(setting("CITYPRO_TEST_SECURE_KAFKA_SETTINGS")).unwrap();
    let arguments = format!("up city.toml --broker kafka://{secured} --broker-settings kafka.properties");
    fs::write(city.path().join("kafka.properties"), format!("{settings}\nsasl.password=hunter2")).unwrap();
    let up = Server::start(city.path(), &arguments);
    post_call(&up, &feed).await;
    let log = || fs::read_to_string(city.path().join("log")).unwrap();
    eventually("it is refused", async || log().contains(&format!("cannot send `{feed}`"))).await;
    assert!(!log().contains("hunter2"));
    drop(up);

    fs::write(city.path().join("kafka.properties"), settings).unwrap();
    let up = Server::start(city.path(), &arguments);
    let api = up.api().await;
    settles_at(1, async || api.feed(&feed).await["stored"].clone()).await;
    let acls = outcome(&mut citypro(city.path(), "acls city.toml")).1;
    assert!(
        acls.contains(&format!("User:citypro-edge-telecom --operation Write --topic citypro.feed.{feed}\n")),
        "{acls}"
    );
}

#[tokio::test]
async fn an_agency_converts_a_list_to_find_and_erase_a_subject_and_its_edge_logs_that() {
    let (city, feed) = city();
    let up = Server::start(city.path(), "up city.toml");
    let api = up.api().await;
    post_call(&up, &feed).await;
    let convert = |list: &str, flags: &str| {
        fs::write(city.path().join("list"), list).unwrap();
        outcome(&mut citypro(
            city.path(),
            &format!("edge pseudonyms city.toml {feed} phone list --purpose case-7 {flags}"),
        ))
        .1
    };
    let table = convert("+961 3 123 456\r\n", "");
    let pseudonym = table.strip_prefix("phone\n").unwrap().trim();
    settles_at(json!([[1]]), async || {
        api.query(&format!("SELECT COUNT(*) FROM {feed} WHERE phone = '{pseudonym}'")).await
    })
    .await;
    assert_eq!(convert(pseudonym, "--reveal"), "+9613123456\n");
    let log = outcome(&mut citypro(city.path(), "edge log city.toml")).1;
    assert!(log.matches("case-7").count() == 2 && !log.contains("3123456"), "{log}");

    let erasure = |value: &str| json!({ "feed": feed, "field": "phone", "value": value, "purpose": "request 12" });
    assert!(api.fail(400, "POST", "erasures", erasure("03123456")).await.contains("holds pseudonyms"));
    assert_eq!(api.post("erasures", erasure(pseudonym)).await["rows"], 1);
}

#[tokio::test]
async fn after_a_demo_run_no_phone_number_is_in_the_cores_or_the_brokers_files() {
    let folder = tempfile::tempdir().unwrap();
    let demo = Server::start(folder.path(), "demo --data data");
    let api = demo.api().await;
    for rule in ["withdrawal_after_sim_swap", "one_ring_scam"] {
        eventually(rule, async || !api.items(&format!("alerts?rule={rule}")).await.is_empty()).await;
    }
    eventually("the calls are stored", async || api.feed("call_records").await["stored"].as_u64() > Some(1000)).await;
    drop(demo);

    let now = citypro_model::time::instant(citypro_model::time::now());
    let (feed, span) = (citypro_demo::Feed::CallRecords, now - chrono::TimeDelta::hours(3)..now);
    let sent = feed.document(&citypro_demo::Demo::new(1).simulation().rows(feed, span));
    let numbers =
        sent.lines().skip(1).flat_map(|line| line.split(',').skip(1).take(2)).filter(|number| number.len() > 6);
    let national =
        |number: &str| number.trim_start_matches('+').trim_start_matches("961").trim_start_matches('0').to_owned();
    let numbers: std::collections::HashSet<_> = numbers.map(national).collect();
    // A number would stand alone, in either spelling. Times, hashes and coordinates have runs of digits by chance.
    let numbers_in = |text: &str| {
        let words = text.split(|character: char| !character.is_ascii_alphanumeric() && !".-_@".contains(character));
        Vec::from_iter(words.filter(|word| word.len() > 6).map(national).filter(|word| numbers.contains(word)))
    };
    let texts = Vec::from_iter(
        ["core", "cep"].iter().flat_map(|part| decoded(&folder.path().join("data").join(part))).map(|(_, text)| text),
    );
    assert!(
        numbers_in(&sent).len() > 500 && texts.iter().map(|text| text.matches("phones~").count()).sum::<usize>() > 4000
    );
    assert_eq!(Vec::from_iter(texts.iter().flat_map(|text| numbers_in(text))), [""; 0]);
}
