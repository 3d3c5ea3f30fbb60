//! The `citypro` binary: arguments and wiring.

#[cfg(feature = "city")]
mod backup;
mod city;
mod commands;
mod failure;
mod flag_error;
mod log;
mod progress;
mod server;
mod settings;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;
use crate::failure::Failure;

/// Without it, nothing would count what a query or a rule holds.
#[global_allocator]
static ALLOCATOR: citypro_memory::Metered = citypro_memory::Metered;

/// A public-safety data platform for cities. With no command, it runs the demo.
#[derive(Parser)]
#[command(version, max_term_width = 110, arg_required_else_help = cfg!(not(feature = "city")))]
#[command(
    after_help = "Exit status is 0 when done, 1 for a failure, and 2 when the call, a contract or a rule is wrong.\n\
    CITYPRO_LOG=citypro=debug makes the log fuller."
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

fn command_line() -> clap::Command {
    settings::with_settings(Arguments::command())
}

fn main() -> ExitCode {
    let outcome = run();
    progress::end_rows();
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Failure> {
    let matches = settings::parse(command_line())?;
    let is_preview =
        matches.subcommand().is_some_and(|(name, rest)| (name, rest.subcommand_name()) == ("edge", Some("test")));
    log::start(settings::wants_json_log(&matches), is_preview);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    arguments.command.map_or_else(commands::run_default, Command::run)
}
