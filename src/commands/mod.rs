//! One module for each subcommand.

mod contract;
mod input;
mod read;

use clap::Subcommand;

pub use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Print the rows of a file that an edge would accept
    Read(read::Read),
    /// Work with schema contracts
    #[command(subcommand)]
    Contract(contract::ContractCommand),
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Read(command) => command.run(),
            Self::Contract(command) => command.run(),
        }
    }
}
