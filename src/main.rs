//! The `citypro` binary: arguments and wiring.

mod city;
mod commands;
mod failure;
mod server;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::failure::Failure;

/// A public-safety data platform for cities. With no command, it runs the demo.
#[derive(Parser)]
#[command(version, max_term_width = 110, arg_required_else_help = cfg!(not(feature = "city")))]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

fn main() -> ExitCode {
    let outcome = Arguments::parse().command.map_or_else(commands::run_default, Command::run);
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
