//! Installing, setting up, checking, backing up and restoring, through real processes.

mod backup;
mod cores;
mod damage;
mod doctor;
mod formats;
mod kept;
mod log;
mod server;
mod settings;
mod topology;

use std::process::Command;

use citypro_testing::{setting, unique_name};

/// The variables that name a database and storage of a test's own, and the tests' Kafka.
async fn backend() -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("CITYPRO_BROKER", format!("kafka://{}", setting("CITYPRO_TEST_KAFKA"))),
        ("CITYPRO_DATABASE", citypro_testing::new_postgres().await),
        ("CITYPRO_STORAGE", format!("s3://citypro/{}", unique_name())),
        ("AWS_ENDPOINT", setting("CITYPRO_TEST_S3")),
    ];
    let keys = [("AWS_ACCESS_KEY_ID", "citypro"), ("AWS_SECRET_ACCESS_KEY", "sesame")];
    let fixed = keys.into_iter().chain([("AWS_ALLOW_HTTP", "true"), ("NO_PROXY", "127.0.0.1")]);
    variables.extend(fixed.map(|(name, value)| (name, value.to_owned())));
    variables
}

fn with(mut command: Command, variables: &[(&str, String)]) -> Command {
    command.envs(variables.iter().cloned());
    command
}
