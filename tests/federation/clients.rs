//! PostgreSQL's own clients.

use std::process::Command;

use citypro_testing::setting;
use serde_json::json;

use super::{Town, audited};
use crate::process::{PASSWORD, Server, outcome};

fn psql(address: &str, user: &str, password: &str, commands: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(setting("CITYPRO_TEST_PSQL"));
    command.arg(format!("postgres://{user}@{address}")).env("PGPASSWORD", password).args([
        "-X",
        "-A",
        "-v",
        "ON_ERROR_STOP=1",
    ]);
    outcome(command.args(commands.iter().flat_map(|command| ["-c", command])))
}

async fn town() -> (Town, String) {
    let town = Town::start("policy = { max_rows = 50 }", &[]).await;
    town.sight("2025-03-01 10:00,P3,\"37.7,-122.4\"\n2025-07-01 10:00,P4,").await;
    let address = format!("{}/citypro", town.server.announced("PostgreSQL protocol"));
    (town, address)
}

#[tokio::test]
#[ignore = "needs psql"]
async fn psql_lists_describes_and_queries_under_grants_purpose_and_audit() {
    let (town, address) = town().await;
    let admin = |commands: &[&str]| psql(&address, "admin", PASSWORD, commands);
    let shows = |command: &str, lines: &[&str]| {
        let (status, shown, error) = admin(&[command]);
        assert!(status == 0 && lines.iter().all(|line| shown.contains(line)), "{command} gave {shown}{error}");
    };
    shows(r"\dt", &["public|alerts|table", "public|sightings|table", "(2 rows)"]);
    shows(r"\dt *.*", &["traffic|vehicles|table"]);
    shows(r"\d", &["public|sightings|table"]);
    shows(r"\dn", &["traffic"]);
    shows("SELECT TIMESTAMP '2025-03-04 23:30:00Z' AT TIME ZONE 'Asia/Beirut', 'end'", &["2025-03-05 01:30:00|end"]);
    shows(r"\d sightings", &["at|timestamp with time zone|", "plate|text|"]);
    shows(r"\d traffic.vehicles", &["Table \"traffic.vehicles\"", "seats|bigint|"]);
    shows(
        "SELECT data_type FROM information_schema.columns WHERE table_name = 'vehicles' AND column_name = 'seats'",
        &["bigint"],
    );

    let joined =
        "SELECT s.at, s.place, v.seats FROM public.sightings s JOIN traffic.vehicles v USING (plate) ORDER BY 1";
    assert!(admin(&[joined]).2.contains("SET purpose"));
    let rows = "SET\nat|place|seats\n2025-03-01 10:00:00-08:00|POINT (-122.4 37.7)|3\n2025-07-01 10:00:00-07:00||4\n(2 rows)\n";
    assert_eq!(admin(&["SET purpose = 'case 7'", joined]), (0, rows.into(), String::new()));
    assert_eq!(town.api.items("audit?action=query").await[0]["purpose"], "case 7");
    assert!(town.logged("question")[0].contains("case 7"));

    let all = ["SET purpose = 'a test'", "SELECT plate FROM traffic.vehicles"];
    let (status, shown, error) = admin(&all);
    assert!(status != 0 && !shown.contains("P1") && error.contains("capped"), "{error}");
    let (_, shown, warning) = admin(&["SET allow_incomplete = on", all[0], all[1]]);
    assert!(shown.contains("(50 rows)") && warning.contains("WARNING:  This answer is incomplete"), "{warning}");
    for writing in [
        "DELETE FROM sightings",
        "COPY sightings TO '/tmp/x'",
        "CREATE TABLE t (a INT)",
        "SELECT 1 INTO t",
        "SELECT * FROM 'city.toml'",
    ] {
        assert!(admin(&[all[0], writing]).2.starts_with("ERROR"), "{writing}");
    }

    assert!(psql(&address, "admin", "wrong", &["SELECT 1"]).2.contains("the name or the password is wrong"));
    assert_eq!(audited(&town.api, "fail to sign in").await.len(), 1);
    let scope = json!({ "roles": ["analyst"], "feeds": ["sightings"], "days": 1 });
    let token = town.api.succeed("PUT", "tokens/bi", scope).await["token"].take();
    let scoped = |command| psql(&format!("{address}%2Fa%20chart"), "admin", token.as_str().unwrap(), &[command]);
    assert_eq!(scoped("SELECT COUNT(*) AS n FROM sightings").1, "n\n2\n(1 row)\n");
    assert_eq!(town.api.items("audit?action=query").await[0]["purpose"], "a chart");
    assert!(scoped(all[1]).2.contains("not granted") && !scoped(r"\dt *.*").1.contains("vehicles"));
}

#[tokio::test]
#[ignore = "needs Python's drivers"]
async fn psycopg_sqlalchemy_and_pandas_work() {
    let (_town, address) = town().await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/federation/drivers.py");
    let (status, _, error) =
        outcome(Command::new(setting("CITYPRO_TEST_PYTHON")).args([script, &format!("admin:{PASSWORD}@{address}")]));
    assert_eq!(status, 0, "{error}");
}

#[test]
#[ignore = "needs psql"]
fn with_a_certificate_only_tls_is_taken() {
    let (folder, identity) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    super::write(
        folder.path(),
        &[("cert.pem", &identity.cert.pem()), ("key.pem", &identity.signing_key.serialize_pem())],
    );
    let core =
        Server::start(folder.path(), "core --postgres-listen 127.0.0.1:0 --tls-certificate cert.pem --tls-key key.pem");
    let with = |settings: &str| {
        psql(
            &format!("{}/citypro?{settings}", core.announced("PostgreSQL protocol")),
            "admin",
            PASSWORD,
            &["SELECT 1 AS n"],
        )
    };
    assert_eq!(
        with(&format!("sslmode=verify-full&sslrootcert={}/cert.pem", folder.path().display())).1,
        "n\n1\n(1 row)\n"
    );
    assert!(with("sslmode=disable").2.contains("only TLS"));
}
