//! Engines that are real processes, and misbehave.

use std::time::Duration;

use citypro_runner::external::{EngineCommand, Launcher, Session};

const HELLO: &str = r#"echo '{"type":"hello","protocol":1,"description":"a shell","slots":1}'"#;

/// Why a session with this command could not begin, or has ended.
async fn cause_of_end(program: &str, script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let command = EngineCommand {
        program: program.into(),
        arguments: vec!["-c".into(), script.into()],
        scratch: folder.path().join("engine"),
    };
    match async { Session::open(command.launch()?, Duration::from_secs(2)).await }.await {
        Ok(session) => session.ended().await,
        Err(error) => format!("{error:#}"),
    }
}

#[tokio::test]
async fn an_engine_that_goes_wrong_ends_its_session_with_the_cause() {
    assert!(cause_of_end("no-such-engine", "").await.starts_with("`no-such-engine` cannot be run"));
    for (script, cause) in [
        ("echo 'error: no Java' >&2; exit 1".into(), "no Java"),
        ("echo Welcome".into(), "it sent a line that is not a message"),
        (HELLO.replace(":1,", ":2,"), "it speaks protocol 2, and this CityPro speaks 1"),
        (format!("{HELLO}; exit 3"), "its process ended (exit status: 3)"),
        (format!("{HELLO}; kill -9 $$"), "its process was killed"),
        (format!("{HELLO}; exec cat"), "it stalled, and was silent for 2s"),
        (
            format!(r#"{HELLO}; echo '{{"type":"gossip"}}'; exec cat"#),
            "it sent a line that is not a message: unknown variant `gossip`",
        ),
        (format!(r#"{HELLO}; echo '{{"type":"taken"}}'; exec cat"#), "it sent a message that names no run"),
    ] {
        let given = cause_of_end("sh", &script).await;
        assert!(given.starts_with(cause), "{script}: {given}");
    }
}
