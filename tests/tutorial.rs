//! The tutorial's commands, read from its page. A `text` block is what the `sh` block before it prints.

use std::path::Path;
use std::process::Command;

use citypro_testing::settles_at;

use crate::process::{PASSWORD, Server, outcome};

const PAGE: &str = include_str!("../docs/tutorial.md");

fn shell(folder: &Path, script: &str, city: Option<&Server>) -> Command {
    let binaries = Path::new(env!("CARGO_BIN_EXE_citypro")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).env("PATH", path);
    if let Some(city) = city {
        // It listens on a free port, where a reader's has the default one.
        command.env("CITYPRO_CORE", city.url()).env("CITYPRO_PASSWORD", PASSWORD);
    }
    command
}

#[tokio::test]
async fn each_command_of_the_tutorial_prints_what_the_page_shows() {
    let folder = tempfile::tempdir().unwrap();
    let blocks: Vec<&str> = PAGE.split("```").skip(1).step_by(2).collect();
    let mut city = None;
    for (index, block) in blocks.iter().enumerate() {
        let Some(script) = block.strip_prefix("sh\n") else { continue };
        if let Some(arguments) = script.strip_prefix("citypro up ") {
            city = Some(Server::start(folder.path(), &format!("up {arguments}")));
            continue;
        }
        let mut command = shell(folder.path(), script, city.as_ref());
        if let Some(expected) = blocks.get(index + 1).and_then(|next| next.strip_prefix("text\n")) {
            // A reader asks again until the city has caught up.
            settles_at(Ok::<String, String>(expected.to_owned()), async || {
                let (status, printed, message) = outcome(&mut command);
                if status == 0 { Ok(printed) } else { Err(message) }
            })
            .await;
        } else {
            let (status, _, message) = outcome(&mut command);
            assert_eq!(status, 0, "{script}{message}");
        }
    }
    assert_eq!(city.expect("the tutorial starts a city").terminate(), Some(0));
}
