//! The `citypro` binary: arguments and wiring.

mod commands;
mod failure;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::failure::Failure;

/// A public-safety data platform for cities.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

fn main() -> ExitCode {
    let outcome = Arguments::parse().command.map_or(Ok(()), Command::run);
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
