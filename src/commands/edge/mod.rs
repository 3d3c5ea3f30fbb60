//! `citypro edge`

mod mending;
mod test;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use citypro_broker::{KafkaBroker, Publisher};
use citypro_edge::{Edge, EdgeSettings, HttpLink, ThisMachine};
use clap::{Args, Subcommand};

use super::Failure;
use crate::city::LoadedCity;
use crate::server::{self, DEFAULT_DATA, Server, announce, announce_sources, parse_broker};

const TOKEN_VARIABLE: &str = "CITYPRO_EDGE_TOKEN";

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
pub struct EdgeCommand {
    #[command(subcommand)]
    tool: Option<Tool>,
    /// Names the edge's feeds and their sources
    #[arg(value_name = "EDGE.toml", required = true)]
    file: Option<PathBuf>,
    /// The core's address
    #[arg(long, value_name = "URL", required = true, env = "CITYPRO_CORE")]
    core: Option<String>,
    /// Holds the token that the core gave this edge [default: $CITYPRO_EDGE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Which edge to run, if the file has several
    #[arg(long)]
    name: Option<String>,
    /// Where to answer /healthz, /readyz and /metrics; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// Where to keep the cache
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// Kafka [default: send through the core]
    #[arg(long, value_name = "kafka://HOST:PORT", value_parser = parse_broker, env = "CITYPRO_BROKER")]
    broker: Option<String>,
}

#[derive(Subcommand)]
enum Tool {
    /// Connect to each source and preview its rows, sending nothing
    Test(test::Test),
    /// Print a feed's refused rows, with the reason for each
    Refused(mending::Refused),
    /// Offer a feed its refused rows again, once the contract is mended; stop the edge first
    Resend(mending::Resend),
    /// Take back a file's rows, so that it is read again under a mended contract; stop the edge first
    Reload(mending::Reload),
}

impl EdgeCommand {
    pub fn run(self) -> Result<(), Failure> {
        match &self.tool {
            Some(Tool::Test(tool)) => server::run(tool.run()),
            Some(Tool::Refused(tool)) => tool.run(),
            Some(Tool::Resend(tool)) => server::run(tool.run()),
            Some(Tool::Reload(tool)) => server::run(tool.run()),
            None => server::run(self.serve()),
        }
    }

    async fn serve(&self) -> Result<(), Failure> {
        let city = LoadedCity::load(self.file.as_deref().unwrap_or(Path::new("")))?;
        let settings = choose_edge(&city, |edge| self.name.as_ref().is_none_or(|name| *name == edge.name))?;
        let link =
            Arc::new(HttpLink::new(self.core.as_deref().unwrap_or_default(), self.token()?).map_err(Failure::wrong)?);
        let broker: Arc<dyn Publisher> = match &self.broker {
            Some(servers) => Arc::new(KafkaBroker::new(servers)),
            None => link.clone(),
        };
        let edge = Arc::new(open_edge(&city, settings, &self.data)?);
        let mut server = Server::bind(self.listen).await?;
        announce_sources(&edge);
        announce(format_args!("Edge {}: {}", edge.name(), server.url()?));
        server.host(edge.clone(), edge.run(link, broker, server.stop.clone()));
        server.serve(Router::new()).await
    }

    /// It is no flag, since other users can read a command line.
    fn token(&self) -> Result<String, Failure> {
        let token = match &self.token_file {
            Some(file) => citypro_formats::read_text(file).map_err(Failure::wrong)?,
            None => std::env::var(TOKEN_VARIABLE).unwrap_or_default(),
        };
        match token.trim() {
            "" => Err(Failure::wrong(format!(
                "the edge needs its token, in ${TOKEN_VARIABLE} or --token-file; the core gives one at POST /api/v1/edges"
            ))),
            token => Ok(token.to_owned()),
        }
    }
}

fn choose_edge(city: &LoadedCity, is_wanted: impl Fn(&EdgeSettings) -> bool) -> Result<EdgeSettings, Failure> {
    let mut edges = city.edges()?;
    let describe = |edge: &EdgeSettings| {
        let feeds: Vec<_> = edge.feeds.iter().map(|feed| feed.contract.feed.as_str()).collect();
        format!("`{}` (with {})", edge.name, feeds.join(", "))
    };
    let all = edges.iter().map(describe).collect::<Vec<_>>().join(", ");
    edges.retain(is_wanted);
    match edges.pop() {
        Some(edge) if edges.is_empty() => Ok(edge),
        Some(_) => Err(city.wrong(format!("choose an edge with --name; it has {all}"))),
        None if all.is_empty() => Err(city.wrong("no feed has a `source`")),
        None => Err(city.wrong(format!("no edge is the one asked for; it has {all}"))),
    }
}

fn edge_folder(data: &Path, edge: &EdgeSettings) -> PathBuf {
    data.join("edges").join(&edge.name)
}

pub fn open_edge(city: &LoadedCity, settings: EdgeSettings, data: &Path) -> Result<Edge, Failure> {
    let folder = edge_folder(data, &settings);
    Edge::open(settings, &folder, Arc::new(ThisMachine)).map_err(|error| {
        let is_of_the_machine =
            error.chain().any(|cause| cause.is::<std::io::Error>() || cause.is::<citypro_broker::BrokerError>());
        if is_of_the_machine { error.into() } else { city.wrong(error) }
    })
}
