use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use citypro_testing::{Api, eventually, settles_at, unique_name};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{backend, with};
use crate::process::{Server, citypro, outcome};

/// One process. A rule in its cluster counts a feed of files and a posted one together, in one window.
struct Town {
    folder: TempDir,
    filed: String,
    posted: String,
}

impl Town {
    fn new() -> Self {
        let [filed, posted] = ["filed", "posted"].map(|feed| format!("{feed}_{}", unique_name()));
        let town = Self { folder: tempfile::tempdir().unwrap(), filed, posted };
        let mut city = String::from("rules = [{ file = 'count.sql' }]\n");
        for (agency, feed, source) in [
            ("police", &town.filed, "type = 'file', path = '*.csv', settle = '0s'"),
            ("fire", &town.posted, "type = 'http', listen = '127.0.0.1:0'"),
        ] {
            let fields = "[{ name = 'id', type = 'text' }, { name = 'at', type = 'timestamp' }]";
            town.write(&format!("{feed}.toml"), &format!("feed = '{feed}'\ntime = 'at'\nfields = {fields}"));
            city += &format!("[[feeds]]\nagency = '{agency}'\ncontract = '{feed}.toml'\nsource = {{ {source} }}\n");
            city += "batch_interval = '20ms'\n";
        }
        town.write("city.toml", &city);
        let both =
            format!("CREATE VIEW both_feeds AS SELECT * FROM {} UNION ALL SELECT * FROM {};", town.filed, town.posted);
        let count =
            "SELECT COUNT(DISTINCT id) AS n FROM TUMBLE(both_feeds, at, INTERVAL '1' HOUR) GROUP BY window_start";
        town.write("count.sql", &(both + count));
        town
    }

    fn write(&self, name: &str, text: &str) {
        let whole = self.folder.path().join("being written");
        fs::write(&whole, text).unwrap();
        fs::rename(whole, self.folder.path().join(name)).unwrap();
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        citypro(self.folder.path(), arguments)
    }

    fn succeed(&self, command: &mut std::process::Command) {
        let (status, _, said) = outcome(command);
        assert_eq!(status, 0, "{said}");
    }

    async fn counts(&self, api: &Api) -> Value {
        let Self { filed, posted, .. } = self;
        api.query(&format!("SELECT (SELECT COUNT(*) FROM {filed}), (SELECT COUNT(*) FROM {posted})")).await
    }
}

fn rows(ids: Range<u32>, time: &str) -> String {
    ids.fold("id,at\n".into(), |rows, id| rows + &format!("row number {id},2025-03-01T{time}Z\n"))
}

async fn has_one_alert_of(api: &Api, count: u32) {
    settles_at(json!([{ "n": count }]), async || {
        Value::from_iter(api.items("alerts?rule=count").await.into_iter().map(|mut alert| alert["data"].take()))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_restores_each_row_once_with_the_rules_state_and_the_audit_log() {
    let town = Town::new();
    let up = Server::start(town.folder.path(), "up city.toml");
    let api = up.api().await;
    // So many that the rule's checkpoint is a file.
    up.post_rows(&town.posted, rows(0..20_000, "10:00:00")).await;
    let checkpoints = town.folder.path().join("citypro-data/cep/checkpoints");
    eventually("it has a checkpoint", async || fs::read_dir(&checkpoints).unwrap().next().is_some()).await;

    let (mut backing_up, mut filed) = (town.command("backup copy").spawn().unwrap(), 0);
    let status = loop {
        town.write(&format!("{filed}.csv"), &rows(20_000 + filed..20_001 + filed, "10:00:00"));
        filed += 1;
        api.feed(&town.filed).await;
        if let Some(status) = backing_up.try_wait().unwrap() {
            break status;
        }
    };
    assert!(status.success());
    assert!(town.folder.path().join("copy/checkpoints").exists());
    drop(up);

    town.succeed(&mut town.command("restore copy --data restored"));
    for key in ["copy/data/core/identity.v1.key", "restored/core/identity.v1.key"] {
        assert_eq!(fs::metadata(town.folder.path().join(key)).unwrap().mode() & 0o777, 0o600, "{key}");
    }
    let up = Server::start(town.folder.path(), "up city.toml --data restored");
    let api = up.api().await;
    settles_at(json!([[filed, 20_000]]), async || town.counts(&api).await).await;
    town.write("last.csv", &rows(0..1, "12:00:00"));
    up.post_rows(&town.posted, rows(0..1, "12:00:00")).await;
    has_one_alert_of(&api, 20_000 + filed).await;
    assert_eq!(town.counts(&api).await, json!([[filed + 1, 20_001]]));
    for action in ["back up", "restore"] {
        assert_eq!(api.items(&format!("audit?action={action}")).await.len(), 1);
    }
    assert_eq!(up.terminate(), Some(0));
    town.succeed(&mut town.command("audit verify --data restored"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_earlier_backup_takes_the_erasures_of_a_later_one() {
    let town = Town::new();
    let up = Server::start(town.folder.path(), "up city.toml");
    let api = up.api().await;
    up.post_rows(&town.posted, rows(0..3, "10:00:00")).await;
    settles_at(json!([[0, 3]]), async || town.counts(&api).await).await;
    town.succeed(&mut town.command("backup earlier"));
    api.post("erasures", json!({ "feed": town.posted, "field": "id", "value": "row number 1", "purpose": "asked" }))
        .await;
    town.succeed(&mut town.command("backup later"));

    town.succeed(&mut town.command("restore earlier --data restored --erasures-from later"));
    let up = Server::start(town.folder.path(), "up city.toml --data restored");
    let api = up.api().await;
    settles_at(json!([[0, 2]]), async || town.counts(&api).await).await;
}

#[test]
fn a_backup_that_is_damaged_unfinished_or_from_the_future_is_refused_and_nothing_is_written_over() {
    let town = Town::new();
    let refusal = |arguments: &str, status: i32, cause: &str| {
        let (given, _, said) = outcome(&mut town.command(arguments));
        assert!(given == status && said.contains(cause), "{arguments}: {said}");
        assert!(!town.folder.path().join("new").exists());
    };
    refusal("backup new", 2, "holds no core and no edge");
    drop(Server::start(town.folder.path(), "up city.toml"));
    town.succeed(&mut town.command("backup copy"));
    refusal("backup copy", 2, "copy is not empty");
    refusal("restore copy", 2, "citypro-data is not empty");
    refusal("restore citypro-data --data new", 1, "is no backup, or was not finished");

    let manifest = fs::read_to_string(town.folder.path().join("copy/manifest.json")).unwrap();
    for (from, to, cause) in [
        ("\"format\": 1", "\"format\": 2", "backup format 2"),
        (&format!("\"schema\": {}", citypro_store::SCHEMA_VERSION), "\"schema\": 99", "schema version 99"),
        ("tables/users", "../users", "outside the backup"),
    ] {
        town.write("copy/manifest.json", &manifest.replace(from, to));
        refusal("restore copy --data new", 1, cause);
    }
    town.write("copy/manifest.json", &manifest);
    town.write("copy/tables/users.jsonl", "{}");
    refusal("restore copy --data new", 1, "users.jsonl is damaged");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and S3 storage"]
async fn a_restored_city_catches_up_from_kafka_or_starts_over_on_a_new_one() {
    let (town, first) = (Town::new(), backend().await);
    let up = Server::from_command(&mut with(town.command("up city.toml"), &first));
    let api = up.api().await;
    for count in 1..=5 {
        up.post_rows(&town.posted, rows(count - 1..count, "10:00:00")).await;
        settles_at(json!([[0, count]]), async || town.counts(&api).await).await;
        if count == 3 {
            town.succeed(&mut with(town.command("backup copy"), &first));
        }
    }
    drop(up);
    let (status, _, said) = outcome(&mut with(town.command("restore copy --data second"), &first));
    assert!(status == 2 && said.contains("a core has used this database"), "{said}");

    let mut on_another_kafka = backend().await;
    on_another_kafka.extend([
        ("CITYPRO_BROKER", format!("kafka://{}", citypro_testing::setting("CITYPRO_TEST_SECURE_KAFKA"))),
        ("CITYPRO_BROKER_SETTINGS", citypro_testing::setting("CITYPRO_TEST_SECURE_KAFKA_SETTINGS")),
    ]);
    for (data, backend, kept) in [("second", backend().await, 5), ("third", on_another_kafka, 3)] {
        let (status, _, said) = outcome(&mut with(town.command(&format!("restore copy --data {data}")), &backend));
        assert!(status == 0 && said.contains("Kafka has lost") == (kept == 3), "{said}");
        let up = Server::from_command(&mut with(town.command(&format!("up city.toml --data {data}")), &backend));
        let api = up.api().await;
        up.post_rows(&town.posted, rows(9..10, "10:00:00")).await;
        settles_at(json!([[0, kept + 1]]), async || town.counts(&api).await).await;
    }
}
