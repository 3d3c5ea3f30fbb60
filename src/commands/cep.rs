//! `citypro cep`

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use citypro_cluster::{OtherEngine, Settings, Timing};
use citypro_model::api::NATIVE_ENGINE;
use citypro_model::name;
use citypro_model::time::Span;
use citypro_runner::external::EngineCommand;
use clap::{Args, value_parser};

use super::Failure;
use crate::flag_error::FlagError;
use crate::server::backend::{Backend, BackendOptions};
use crate::server::{self, DEFAULT_DATA, Exposure, Server, announce};

#[derive(Args)]
#[command(mut_arg("broker", |flag| flag.required(true).help("The core's Kafka")))]
#[command(mut_arg("database", |flag| flag.required(true).help("The core's PostgreSQL")))]
#[command(mut_arg("storage", |flag| flag.help("The core's S3-compatible storage, for large checkpoints [default: they stay in the database]")))]
pub struct Cep {
    /// Where to answer /healthz, /readyz and /metrics; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7410")]
    listen: SocketAddr,
    /// A folder of this worker's own, which holds its name
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    exposure: Exposure,
    /// Its name in the cluster [default: one made up at its first start]
    #[arg(long, value_parser = parse_name, env = "CITYPRO_WORKER_NAME")]
    name: Option<String>,
    /// The cores that its rules are held to, such as 0.5 or 4 [default: all, with no limit]
    #[arg(long, value_name = "CORES", value_parser = parse_cores, help_heading = "Capacity")]
    cpu: Option<f64>,
    /// The memory that balancing counts on [default: the machine's]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u64).range(1..), help_heading = "Capacity")]
    memory: Option<u64>,
    /// The megabits a second that balancing counts on [default: 1000]
    #[arg(long, value_name = "MBIT", value_parser = value_parser!(u64).range(1..), help_heading = "Capacity")]
    network: Option<u64>,
    /// How long it, or its engine, may be silent before its rules go elsewhere
    #[arg(long, value_name = "TIME", value_parser = parse_interval, default_value_t = Span(Timing::default().lease), help_heading = "Timing")]
    lease: Span,
    /// How often rules' state is saved. A move or a failure repeats up to this much work
    #[arg(long, value_name = "TIME", value_parser = parse_interval, default_value_t = Span(Timing::default().checkpoint_interval), help_heading = "Timing")]
    checkpoint_every: Span,
    /// How often load is balanced, and over how long it is averaged
    #[arg(long, value_name = "TIME", value_parser = parse_interval, default_value_t = Span(Timing::default().balance_interval), help_heading = "Timing")]
    balance_every: Span,
    /// Run its rules on another engine, which rules can be pinned to by this name [default: the native one]
    #[arg(long, value_name = "NAME", value_parser = parse_engine, requires = "command", help_heading = "Another engine")]
    engine: Option<String>,
    /// The command that starts that engine, such as scripts/flink-engine
    #[arg(last = true, requires = "engine", help_heading = "Another engine")]
    command: Vec<OsString>,
}

impl Cep {
    pub fn run(self) -> Result<(), Failure> {
        let timing = Timing {
            lease: self.lease.0,
            checkpoint_interval: self.checkpoint_every.0,
            balance_interval: self.balance_every.0,
        };
        let name = self.name.unwrap_or_default();
        let engine = self.engine.zip(self.command.split_first()).map(|(name, (program, arguments))| {
            let (program, arguments, scratch) = (program.clone(), arguments.to_vec(), self.data.join("cep/engine"));
            OtherEngine { name, launcher: Arc::new(EngineCommand { program, arguments, scratch }) }
        });
        let settings = Settings {
            name,
            cpu: self.cpu,
            memory_mebibytes: self.memory,
            network_megabits: self.network,
            timing,
            engine,
        };
        server::run(async {
            let mut server = Server::bind(self.listen, &self.exposure).await?;
            let backend = Backend::open(&self.backend, &self.data).await?;
            backend.host_worker(settings, &self.data, &mut server)?;
            announce(format_args!("Worker: {}", server.url()?));
            server.serve(Router::new()).await
        })
    }
}

fn parse_name(text: &str) -> Result<String, FlagError> {
    name::check("a worker", text)?;
    Ok(text.into())
}

fn parse_engine(text: &str) -> Result<String, FlagError> {
    if text == NATIVE_ENGINE {
        return Err(FlagError::Unfit("the native engine needs no command; leave out --engine"));
    }
    name::check("an engine", text)?;
    Ok(text.into())
}

fn parse_cores(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|cores| (0.001..=1e4).contains(cores)).ok_or("write a number from 0.001 to 10000")
}

fn parse_interval(text: &str) -> Result<Span, FlagError> {
    let span = Span::try_from(text.to_owned())?;
    let is_sensible = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&span.0);
    if is_sensible { Ok(span) } else { Err(FlagError::Unfit("it must be from 1s to 1h")) }
}
