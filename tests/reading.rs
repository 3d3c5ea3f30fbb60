//! `citypro read` and `citypro contract infer`, as a person at a terminal meets them.

use std::fs;
use std::path::Path;

use crate::process::{self, outcome};

const CONTRACT: &str = "key = ['id']\nfields = [{ name = 'id', type = 'int' }, { name = 'speed', type = 'int' }]";

/// The exit status, standard output and standard error.
fn citypro(folder: &Path, arguments: &str) -> (i32, String, String) {
    outcome(&mut process::citypro(folder, arguments))
}

fn folder_with(rows: &str) -> std::io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("rows.csv"), rows)?;
    fs::write(folder.path().join("c.toml"), CONTRACT)?;
    Ok(folder)
}

#[test]
fn a_refused_row_is_reported_and_fails_only_a_strict_read() {
    let folder = folder_with("id,speed\n1,80\n2,fast\n1,80\n3,130\n").unwrap();
    let (status, rows, report) = citypro(folder.path(), "read rows.csv --contract c.toml");
    assert_eq!((status, rows.as_str()), (0, "{\"id\":1,\"speed\":80}\n{\"id\":3,\"speed\":130}\n"));
    assert_eq!(
        report,
        "refused: rows.csv, line 3, field speed: \"speed\" is \"fast\", which is not a number\n\
         rows.csv: 2 rows accepted, 1 refused, 1 repeated\n"
    );
    assert_eq!(citypro(folder.path(), "read rows.csv --contract c.toml --strict").0, 1);
}

#[test]
fn a_file_with_no_good_row_fails_and_a_wrong_call_is_told_apart_from_that() {
    let folder = folder_with("id,speed\n1,fast\n").unwrap();
    assert_eq!(citypro(folder.path(), "read rows.csv --contract c.toml").0, 1);
    assert_eq!(citypro(folder.path(), "read absent.csv --contract c.toml").0, 2);
    assert_eq!(citypro(folder.path(), "read rows.csv --contract rows.csv").0, 2);
    let (status, _, report) = citypro(folder.path(), "contract infer rows.csv --timezone Asia/Beyrut");
    assert!(status == 2 && report.contains("did you mean `Asia/Beirut`"), "{report}");
}

#[test]
fn an_inferred_contract_reads_its_own_sample() {
    let folder = folder_with("Phone;Called At\n03123456;25/12/2024 10:00\n").unwrap();
    let (_, contract, _) = citypro(folder.path(), "contract infer rows.csv --timezone Asia/Beirut");
    fs::write(folder.path().join("c.toml"), contract).unwrap();
    let (status, rows, _) = citypro(folder.path(), "read rows.csv --contract c.toml --output csv");
    assert_eq!((status, rows.as_str()), (0, "phone,called_at\n03123456,2024-12-25T08:00:00Z\n"));
}

#[tokio::test]
async fn a_contract_is_inferred_from_a_url_from_settings_and_from_an_edges_file() {
    use sqlx::Connection;

    let folder = folder_with("id,at\n1,2025-03-01T10:00:00Z\n").unwrap();
    let url = format!("sqlite://{}/cad.db?mode=rwc", folder.path().display());
    let table =
        "CREATE TABLE visits (unit TEXT PRIMARY KEY, at TEXT); INSERT INTO visits VALUES ('12', '2025-03-01 10:00')";
    sqlx::raw_sql(table).execute(&mut sqlx::SqliteConnection::connect(&url).await.unwrap()).await.unwrap();
    let settings = "{type='database',url='sqlite://cad.db',table='visits'}";
    let feed =
        |name: &str, source: &str| format!("[[feeds]]\nagency = 'fire'\ncontract = '{name}.toml'\nsource = {source}\n");
    fs::write(folder.path().join("edge.toml"), feed("visits", settings) + &feed("rows", "{type='file',path='*.csv'}"))
        .unwrap();
    for source in ["sqlite://cad.db --table visits", settings, "edge.toml --feed visits"] {
        let (status, contract, report) = citypro(folder.path(), &format!("contract infer {source}"));
        assert!(
            status == 0 && contract.contains("feed = \"visits\"") && contract.contains("key = [\"unit\"]"),
            "{contract}{report}"
        );
    }
    assert!(citypro(folder.path(), "contract infer edge.toml --feed rows").1.contains("key = [\"id\"]"));
    for (source, advice) in
        [("sqlite://cad.db", "--table"), ("edge.toml", "visits, rows"), ("kafka://127.0.0.1", "TOPIC")]
    {
        let (status, _, report) = citypro(folder.path(), &format!("contract infer {source}"));
        assert!(status == 2 && report.contains(advice), "{report}");
    }
}

#[test]
fn an_inferred_encoding_is_called_a_guess_and_a_stated_one_is_taken() {
    let folder = folder_with("").unwrap();
    fs::write(folder.path().join("rows.csv"), b"id,note\n1,\xa3260 fee\n").unwrap();
    let (status, contract, report) = citypro(folder.path(), "contract infer rows.csv");
    assert!(status == 0 && contract.contains("encoding = ") && report.contains("is a guess"), "{contract}{report}");

    let (_, contract, report) = citypro(folder.path(), "contract infer rows.csv --encoding windows-1252");
    assert!(contract.contains("encoding = \"windows-1252\"") && !report.contains("guess"), "{contract}{report}");
    let (_, rows, _) = citypro(folder.path(), "read rows.csv --encoding windows-1252 --output csv");
    assert_eq!(rows, "id,note\n1,£260 fee\n");
    assert_eq!(citypro(folder.path(), "read rows.csv --encoding ansi").0, 2);
}

/// What a terminal is sent, which `script` stands in for.
#[cfg(target_os = "linux")]
fn on_a_terminal(folder: &Path, line: &str) -> String {
    let mut script = std::process::Command::new("script");
    script.args(["--quiet", "--return", "--command", &format!("\"$CITYPRO\" {line}"), "/dev/null"]).current_dir(folder);
    let (status, shown, _) = outcome(script.env("CITYPRO", env!("CARGO_BIN_EXE_citypro")).env("TERM", "xterm"));
    assert_eq!(status, 0, "{shown}");
    shown
}

#[test]
#[cfg(target_os = "linux")]
fn progress_shows_on_a_terminal_and_is_wiped_unless_another_program_may_be_writing_there() {
    let folder = folder_with("id,at\n1,2025-03-01T10:00:00Z\n2,2025-03-01T10:00:01Z\n").unwrap();
    fs::write(folder.path().join("all.sql"), "SELECT id FROM calls").unwrap();
    for (line, progress) in [("read rows.csv", "2 rows read"), ("replay all.sql --input calls=rows.csv", "2 replayed")]
    {
        let shown = on_a_terminal(folder.path(), &format!("{line} --output count"));
        let (before, after) = shown.rsplit_once("\x1b[2K").unwrap();
        assert!(before.contains(progress) && after.starts_with("2\r\n") && !after.contains("rows read"), "{shown:?}");
        assert!(!on_a_terminal(folder.path(), &format!("{line} | cat")).contains("rows read"));
    }
}

mod public_data {
    use super::*;

    #[test]
    #[ignore = "needs CITYPRO_PUBLIC_DATA"]
    fn other_cities_exports_are_read_with_no_contract() {
        let folder = Path::new(&std::env::var("CITYPRO_PUBLIC_DATA").unwrap()).join("formats");
        for (file, rows) in [
            ("asterisk_cdr_mock.csv", 218),
            ("barcelona_crashes_2015.csv", 10_009),
            ("gtfs_rt_vehicle_positions.pb", 363),
            ("leeds_crashes_2015.csv", 2664),
            ("madrid_bike_crashes_2019.xlsx", 891),
            ("madrid_bike_crashes_2023.csv", 826),
            // 15 more have a clock such as 24:22.
            ("seattle_fire_vehicle_incidents.csv", 13_756),
            ("sf_police_socrata_array.json", 1000),
            ("usgs_all_week.geojson", 1513),
        ] {
            let (status, count, report) = citypro(&folder, &format!("read {file} --output count"));
            assert_eq!((status, count), (0, format!("{rows}\n")), "{report}");
        }
    }
}
