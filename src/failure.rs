//! How a command fails, which decides its exit status.

use std::fmt::Display;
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
        let (message, status) = match self {
            Self::Wrong(message) => (message, 2),
            Self::Running(error) => (format!("{error:#}"), 1),
        };
        eprintln!("error: {message}");
        ExitCode::from(status)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Running(error.into())
    }
}
