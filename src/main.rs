//! The `citypro` binary: arguments and wiring.

#[cfg(feature = "city")]
mod backup;
mod city;
mod commands;
mod failure;
#[cfg(feature = "city")]
mod progress;
mod server;
mod settings;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use tracing_subscriber::EnvFilter;

use crate::commands::Command;
use crate::failure::Failure;

/// A public-safety data platform for cities. With no command, it runs the demo.
#[derive(Parser)]
#[command(version, max_term_width = 110, arg_required_else_help = cfg!(not(feature = "city")))]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

fn command_line() -> clap::Command {
    settings::with_settings(Arguments::command())
}

fn main() -> ExitCode {
    run().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Failure> {
    let matches = settings::parse(command_line())?;
    start_log(settings::wants_json_log(&matches));
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    arguments.command.map_or_else(commands::run_default, Command::run)
}

fn start_log(as_json: bool) {
    let filter = EnvFilter::try_from_env("CITYPRO_LOG").unwrap_or_else(|_| EnvFilter::new("error,citypro=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if as_json {
        log.json().flatten_event(true).init();
    } else {
        log.with_target(false).with_ansi(std::io::stderr().is_terminal()).init();
    }
}
