//! One module for each subcommand.

mod check;
mod contract;
mod input;
mod read;
mod replay;

use clap::Subcommand;

pub use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Print the rows of a file that an edge would accept
    Read(read::Read),
    /// Run rules over files, with no server, and print their results
    Replay(replay::Replay),
    /// Say whether rules are valid, where they would run and what state they keep
    Check(check::Check),
    /// Work with schema contracts
    #[command(subcommand)]
    Contract(contract::ContractCommand),
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Read(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Contract(command) => command.run(),
        }
    }
}
