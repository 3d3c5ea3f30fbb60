//! One module for each subcommand.

use clap::Subcommand;

pub use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {}
    }
}
