//! How a command fails, which decides its exit status.

use std::fmt::{self, Display};
use std::io::Write;
use std::process::ExitCode;

#[derive(Debug)]
pub enum Failure {
    /// The call, a contract or a rule is wrong.
    Wrong(String),
    /// Something failed while running.
    Running(anyhow::Error),
}

impl Failure {
    pub fn wrong(message: impl Display) -> Self {
        Self::Wrong(message.to_string())
    }

    pub fn report(self) -> ExitCode {
        writeln!(std::io::stderr(), "error: {self}").ok();
        ExitCode::from(if matches!(self, Self::Wrong(_)) { 2 } else { 1 })
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wrong(message) => out.write_str(message),
            Self::Running(error) => write!(out, "{error:#}"),
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Running(error.into())
    }
}
