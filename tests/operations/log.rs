//! The log says what went wrong, and not to whom.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use citypro_testing::{eventually, id_and_time_contract};

use crate::process::{Server, citypro};

/// With no header, its first row is taken for one, and the error lists those names.
const HEADLESS: &str = "Mary O'Brien,\"12 \"\"Elm\"\" Street\",555-0100\nJohn Doe,Oak Street,555-0199\n";
const PERSONAL: [&str; 5] = ["Mary", "Brien", "Elm", "Street", "555-0100"];

/// The database's own error quotes the cell that it took for a path.
const CITY: &str = r#"
[[feeds]]
agency = "fire"
contract = "filed.toml"
source = { type = "file", path = "*.csv", settle = "1ms" }

[[feeds]]
agency = "fire"
contract = "streamed.toml"
source = { type = "tcp", listen = "127.0.0.1:0" }

[[feeds]]
agency = "fire"
contract = "polled.toml"
source = { type = "database", url = "sqlite://agency.db", id = "id", query = "SELECT json_extract('{}', 'Mary O''Brien') AS id" }
"#;

async fn log_of_failures(flags: &str, filter: Option<&str>) -> String {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("city.toml", CITY), ("callers.csv", HEADLESS), ("agency.db", "")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for feed in ["filed", "streamed", "polled"] {
        fs::write(folder.path().join(format!("{feed}.toml")), id_and_time_contract(feed)).unwrap();
    }
    let mut up = citypro(folder.path(), &format!("up city.toml {flags}"));
    let server = Server::from_command(up.env_remove("CITYPRO_LOG").envs(filter.map(|filter| ("CITYPRO_LOG", filter))));
    TcpStream::connect(server.announced("Feed streamed")).unwrap().write_all(HEADLESS.as_bytes()).unwrap();
    let log = || fs::read_to_string(folder.path().join("log")).unwrap();
    for failure in ["`filed` skipped a whole file", "`streamed` closed a connection", "the source of `polled`"] {
        eventually(failure, async || log().contains(failure)).await;
    }
    log()
}

#[tokio::test]
async fn errors_that_quote_a_person_do_so_only_at_debug_level() {
    let full = log_of_failures("", Some("citypro=debug")).await;
    assert!(full.lines().filter(|line| line.contains("Brien") && !line.contains("DEBUG")).count() >= 3, "{full}");
    for flags in ["", "--log-format json"] {
        let log = log_of_failures(flags, None).await;
        assert!(!PERSONAL.iter().any(|value| log.contains(value)) && !log.contains("127.0.0.1"), "{log}");
        assert!(log.contains("callers.csv, line 1: there is no column [quoted"), "{log}");
    }
}
