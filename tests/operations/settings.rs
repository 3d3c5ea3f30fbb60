use std::fs;
use std::net::TcpListener;

use serde_json::Value;

use crate::process::{Server, citypro, outcome};

#[test]
fn a_flag_outranks_a_variable_which_outranks_the_file_whose_paths_are_its_own() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("etc")).unwrap();
    fs::write(folder.path().join("etc/settings.toml"), "data = 'filed'\nlease = '3s'\nbehind-proxy = true").unwrap();
    for (flags, variable, used) in
        [("", None, "etc/filed"), ("", Some("set"), "set"), ("--data given", Some("no"), "given")]
    {
        let mut up = citypro(folder.path(), &format!("up --config etc/settings.toml {flags}"));
        drop(Server::from_command(up.envs(variable.map(|data| ("CITYPRO_DATA", data)))));
        assert!(folder.path().join(used).join("core").exists(), "{used}");
    }
    assert!(!folder.path().join("no").exists());
}

#[test]
fn a_wrong_setting_is_named_with_its_file() {
    let folder = tempfile::tempdir().unwrap();
    for (command, text, cause) in [
        ("up", "lisen = '127.0.0.1:0'", "there is no setting `lisen`"),
        ("up", "listen = 7400", "invalid value '7400' for '--listen"),
        ("up", "listen = ['a']", "`listen` must be text"),
        ("up", "\nlisten", "line 2"),
        ("up", "tls-key = 'k.pem'", "--tls-certificate"),
        ("cep", "broker = 'kafka://127.0.0.1:1'", "--database"),
    ] {
        fs::write(folder.path().join("wrong.toml"), text).unwrap();
        let (status, _, said) = outcome(citypro(folder.path(), command).env("CITYPRO_CONFIG", "wrong.toml"));
        assert!(status == 2 && said.contains("wrong.toml") && said.contains(cause), "{text}: {said}");
    }
}

#[test]
fn a_taken_port_and_a_folder_that_cannot_be_made_are_explained() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (status, _, said) =
        outcome(&mut citypro(folder.path(), &format!("up --listen {}", taken.local_addr().unwrap())));
    assert!(status == 1 && said.contains("in use") && said.contains("--listen"), "{said}");
    fs::write(folder.path().join("file"), "").unwrap();
    let (status, _, said) = outcome(&mut citypro(folder.path(), "up --listen 127.0.0.1:0 --data file"));
    assert!(status == 1 && said.contains("file/core: Not a directory"), "{said}");
}

#[test]
fn the_log_can_be_json() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("city.toml"), "[[layers]]\nname = 'parks'\nfile = 'absent.geojson'\nkind = 'parks'")
        .unwrap();
    assert_eq!(Server::start(folder.path(), "up city.toml --log-format json").terminate(), Some(0));
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    let entries = Vec::from_iter(log.lines().map(|line| line.parse::<Value>().unwrap()));
    assert!(entries.iter().any(|entry| entry["level"] == "WARN" && entry["message"].to_string().contains("parks")));
}

#[test]
fn bash_completes_a_flag() {
    let folder = tempfile::tempdir().unwrap();
    let script = outcome(&mut citypro(folder.path(), "completions bash")).1;
    let asking = "COMP_WORDS=(citypro restore --era); COMP_CWORD=2; _citypro citypro --era restore; echo $COMPREPLY";
    fs::write(folder.path().join("script"), script + asking).unwrap();
    assert_eq!(outcome(std::process::Command::new("bash").arg(folder.path().join("script"))).1, "--erasures-from\n");
}
