//! `citypro edge`

mod accept;
mod choosing;
mod enroll;
mod join;
mod memory;
mod mending;
mod privacy;
mod requests;
mod test;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use citypro_broker::Publisher;
use citypro_edge::{Credentials, Edge, EdgeSettings, HttpTransport, Request, ThisMachine, Uplink};
use clap::{Args, Subcommand};

use super::Failure;
use crate::city::LoadedCity;
use crate::server::{self, DEFAULT_DATA, Exposure, KafkaOptions, Server, announce, announce_sources};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
#[command(mut_arg("broker", |flag| flag.help("Send straight to the city's Kafka [default: send through the core]")))]
pub struct EdgeCommand {
    #[command(subcommand)]
    tool: Option<Tool>,
    /// Names the edge's feeds and their sources
    #[arg(value_name = "EDGE.toml", required = true)]
    file: Option<PathBuf>,
    /// The core's address [default: where the edge enrolled]
    #[arg(long, value_name = "URL", env = "CITYPRO_CORE")]
    core: Option<String>,
    /// Which edge to run, if the file has several
    #[arg(long)]
    name: Option<String>,
    /// Where to answer /healthz, /readyz and /metrics; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// Where it enrolled, and keeps its key and its cache
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    exposure: Exposure,
}

#[derive(Subcommand)]
enum Tool {
    /// Make the edge's key, have the core trust it, and fetch the agency's contracts
    Enroll(enroll::Enroll),
    /// Enrol, write the files for one feed here, and run the edge
    Join(join::Join),
    /// Take a contract that the agency has approved, in place of the one in the edge's file
    Accept(accept::Accept),
    /// Connect to each source and preview its rows, sending nothing
    Test(test::Test),
    /// Print a feed's refused rows, with the reason for each
    Refused(mending::Refused),
    /// Offer a feed its refused rows again, once the contract is mended
    Resend(mending::Resend),
    /// List the files that a feed has read
    Loads(mending::Loads),
    /// Take a file back, which leaves the feed as if it had never come
    Withdraw(mending::OneLoad),
    /// Read a file again in its place, under a mended contract or after a withdrawal
    Reload(mending::OneLoad),
    /// Turn a list of values into a field's pseudonyms, or back, and log it
    Pseudonyms(privacy::Convert),
    /// Print and check the edge's own log of what it was asked and what it gave
    Log(privacy::Log),
    /// List the questions that wait for the agency's approval, and decide them
    Requests(requests::Decide),
}

impl EdgeCommand {
    pub fn run(self) -> Result<(), Failure> {
        match &self.tool {
            Some(Tool::Enroll(tool)) => server::run(tool.run()),
            Some(Tool::Join(tool)) => server::run(async {
                let Some(file) = tool.prepare().await? else { return Ok(()) };
                let (file, listen, data) = (Some(file), tool.listen, tool.enroll.data.clone());
                let (kafka, exposure) = Default::default();
                Self { tool: None, core: None, name: None, file, listen, data, kafka, exposure }.serve().await
            }),
            Some(Tool::Accept(tool)) => server::run(tool.run()),
            Some(Tool::Test(tool)) => server::run(tool.run()),
            Some(Tool::Refused(tool)) => tool.run(),
            Some(Tool::Resend(tool)) => server::run(tool.run()),
            Some(Tool::Loads(tool)) => server::run(tool.run()),
            Some(Tool::Withdraw(tool)) => server::run(tool.run(Request::Withdraw)),
            Some(Tool::Reload(tool)) => server::run(tool.run(Request::Reload)),
            Some(Tool::Pseudonyms(tool)) => tool.run(),
            Some(Tool::Log(tool)) => tool.run(),
            Some(Tool::Requests(tool)) => tool.run(),
            None => {
                memory::share_one_heap();
                server::run(self.serve())
            }
        }
    }

    async fn serve(&self) -> Result<(), Failure> {
        server::unfinished_restore::refuse(&self.data)?;
        let city = LoadedCity::load_sound_feeds(self.file.as_deref().unwrap_or(Path::new("")))?;
        let settings = choosing::choose_edge(&city, self.name.as_deref(), None)?;
        let folder = edge_folder(&self.data, &settings);
        let not_enrolled = || {
            let (edge, data) = (&settings.name, self.data.display());
            Failure::wrong(format!(
                "edge `{edge}` has not enrolled in {data}; run `citypro edge enroll URL TOKEN` first"
            ))
        };
        let credentials = Credentials::load(&folder)?.ok_or_else(not_enrolled)?;
        let url = self
            .core
            .clone()
            .or(credentials.core_url.clone())
            .ok_or_else(|| Failure::wrong("give the core's address with --core"))?;
        let core = Arc::new(HttpTransport::new(&url, credentials.authorities.clone()).map_err(Failure::wrong)?);
        let kafka = self.kafka.connect()?.map(|kafka| Arc::new(kafka) as Arc<dyn Publisher>);
        let uplink = Arc::new(Uplink::new(credentials, core, kafka)?);
        let edge = open_edge(&city, settings, &self.data)?.unless_nothing_runs();
        let edge = Arc::new(edge.map_err(|error| failure_to_open(&city, error))?);
        let mut server = Server::bind(self.listen, &self.exposure).await?;
        server.restart_when_asked(&folder, city.path(), &url)?;
        announce_sources(&edge);
        announce(format_args!("Edge {}: {}", edge.name(), server.url()?));
        server.host(edge.clone(), edge.run(uplink.clone(), uplink, server.stop.clone()));
        server.serve(Router::new()).await
    }
}

fn edge_folder(data: &Path, edge: &EdgeSettings) -> PathBuf {
    data.join("edges").join(&edge.name)
}

pub fn open_edge(city: &LoadedCity, settings: EdgeSettings, data: &Path) -> Result<Edge, Failure> {
    let folder = edge_folder(data, &settings);
    Edge::open(settings, &folder, Arc::new(ThisMachine)).map_err(|error| failure_to_open(city, error))
}

/// A service manager restarts the edge after a failure of its machine, but not after a wrong file.
fn failure_to_open(city: &LoadedCity, error: anyhow::Error) -> Failure {
    if citypro_edge::is_of_the_machine(&error) { error.into() } else { city.wrong(error) }
}
