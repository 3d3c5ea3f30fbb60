//! Client certificates, and the ACLs that `citypro acls` prints, on Apache Kafka.

use std::fs;
use std::process::Command;
use std::time::Duration;

use citypro_broker::{Broker, KafkaBroker, Publisher, Retention, Subscriber, Topic};
use citypro_testing::{id_and_time_contract, new_postgres, setting, settles_at, unique_name};
use futures::StreamExt;

use crate::process::{Server, citypro, outcome, start_edge};

fn settings_of(user: &str) -> String {
    format!("{}/citypro-{user}.properties", setting("CITYPRO_TEST_SECURE_KAFKA_FOLDER"))
}

fn flags_of(user: &str) -> String {
    format!("--broker kafka://{} --broker-settings {}", setting("CITYPRO_TEST_CERTIFIED_KAFKA"), settings_of(user))
}

fn client_of(user: &str) -> KafkaBroker {
    let settings = fs::read_to_string(settings_of(user)).unwrap();
    KafkaBroker::new(&setting("CITYPRO_TEST_CERTIFIED_KAFKA")).with_properties(&settings).unwrap()
}

fn apply(script: &str) {
    let tools = setting("CITYPRO_TEST_SECURE_KAFKA_FOLDER");
    let mut shell = Command::new("sh");
    shell.env("PATH", format!("{tools}:{}", setting("PATH"))).args(["-c", script, "acls"]);
    shell.args(["--bootstrap-server", &setting("CITYPRO_TEST_SECURE_KAFKA")]);
    let (status, _, said) = outcome(shell.args(["--command-config", &format!("{tools}/tools.properties")]));
    assert_eq!(status, 0, "{said}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_city_runs_on_the_printed_acls_which_keep_an_edge_to_its_own_feeds() {
    let (city, [calls, fires]) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| unique_name()));
    let write = |name: &str, text: &str| fs::write(city.path().join(name), text).unwrap();
    let mut file = String::from("rules = [{ file = 'both.sql' }]\n");
    for (agency, feed) in [("police", &calls), ("fire", &fires)] {
        write(&format!("{feed}.toml"), &id_and_time_contract(feed));
        file += &format!("[[feeds]]\nagency = '{agency}'\ncontract = '{feed}.toml'\n");
        file += "source = { type = 'http', listen = '127.0.0.1:0' }\n";
    }
    write("city.toml", &file);
    write("both.sql", &format!("SELECT id FROM {calls} UNION ALL SELECT id FROM {fires}"));
    apply(&outcome(&mut citypro(city.path(), "acls city.toml")).1);

    let database = new_postgres().await;
    let core = Server::start(city.path(), &format!("core city.toml {} --database {database}", flags_of("core")));
    let _worker = Server::start(city.path(), &format!("cep --name one {} --database {database}", flags_of("cep")));
    let api = core.api().await;
    let edge = start_edge(city.path(), &api, "police", &flags_of("edge-police")).await;
    edge.post_rows(&calls, "id,at\n1,1000\n".into()).await;
    settles_at(1, async || api.feed(&calls).await["stored"].take()).await;
    settles_at(1, async || api.items("alerts?rule=both").await.len()).await;

    let (hour, topic) = (Duration::from_secs(3600), Topic::Feed(calls));
    let retention = Retention { wanted: hour, limit: Some(hour), expired_at: None };
    client_of("core").set_retention(&topic, retention).await.unwrap();
    client_of("core").expire(&Topic::Alerts, hour, 0).await.unwrap();
    assert!(client_of("cep").expire(&Topic::Alerts, hour, 0).await.is_err());
    for user in ["edge-fire", "cep"] {
        let refusal = client_of(user).publish(&topic, "forged".into()).await.unwrap_err().to_string();
        assert!(refusal.contains("Authorization"), "{refusal}");
    }
    let mut own_rows = client_of("edge-police").subscribe(&topic, 0).await.unwrap();
    assert!(own_rows.next().await.unwrap().is_err());
}
