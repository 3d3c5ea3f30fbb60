//! Starts an engine as a child process, which speaks on its standard input and output.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::{fs, io};

use anyhow::Context;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio_util::task::AbortOnDropHandle;

const MAX_LOG_LINE_BYTES: u64 = 2_000;

/// Starts an engine, and starts it again whenever it has ended or stalled.
pub trait Launcher: Send + Sync {
    fn launch(&self) -> anyhow::Result<Connection>;
}

pub struct Connection {
    pub to_engine: Box<dyn AsyncWrite + Send + Unpin>,
    pub from_engine: Box<dyn AsyncRead + Send + Unpin>,
    /// Says how the engine ended, once it has. Dropping it ends the engine.
    pub ending: BoxFuture<'static, String>,
}

#[derive(Debug, Clone)]
pub struct EngineCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Its `TMPDIR`. It is emptied at each start, since an engine that is killed clears nothing away.
    pub scratch: PathBuf,
}

impl Launcher for EngineCommand {
    fn launch(&self) -> anyhow::Result<Connection> {
        fs::remove_dir_all(&self.scratch).ok();
        fs::create_dir_all(&self.scratch).with_context(|| self.scratch.display().to_string())?;
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("TMPDIR", std::path::absolute(&self.scratch)?).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("`{}` cannot be run", self.program.display()))?;
        let ((input, output), log) =
            child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).context("it has no pipes")?;
        let last_words = AbortOnDropHandle::new(tokio::spawn(pass_on_log(log)));
        let ending = async move {
            match child.wait().await {
                Ok(status) if status.code().is_none() => format!("its process was killed ({status})"),
                Ok(status) => match last_words.await {
                    Ok(Ok(words)) if !words.is_empty() => words.trim_start_matches("error: ").into(),
                    _ => format!("its process ended ({status})"),
                },
                Err(error) => error.to_string(),
            }
        };
        Ok(Connection { to_engine: Box::new(input), from_engine: Box::new(output), ending: ending.boxed() })
    }
}

/// Gives the last line.
async fn pass_on_log(log: ChildStderr) -> io::Result<String> {
    let (mut log, mut line, mut last) = (BufReader::new(log), Vec::new(), String::new());
    while (&mut log).take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
        if !line.trim_ascii().is_empty() {
            last = String::from_utf8_lossy(line.trim_ascii()).into_owned();
            // Its exceptions may print a row in any form.
            tracing::debug!("the engine says: {last}");
        }
        line.clear();
    }
    Ok(last)
}
