//! Which of a file's edges, and which of its feeds, a command is about.

use std::path::PathBuf;

use citypro_edge::{Edge, EdgeSettings};
use clap::Args;

use super::{Failure, edge_folder, open_edge};
use crate::city::LoadedCity;
use crate::server::DEFAULT_DATA;

#[derive(Args)]
pub struct OneEdge {
    /// Names the edge's feeds and their sources
    #[arg(value_name = "EDGE.toml")]
    file: PathBuf,
    /// Which edge, if the file has several
    #[arg(long)]
    name: Option<String>,
    /// The edge's data folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
}

pub struct Found {
    pub city: LoadedCity,
    pub edge: EdgeSettings,
    pub folder: PathBuf,
}

impl OneEdge {
    pub fn find(&self) -> Result<Found, Failure> {
        self.find_among(|_| true)
    }

    fn find_among(&self, is_wanted: impl Fn(&EdgeSettings) -> bool) -> Result<Found, Failure> {
        let city = LoadedCity::load(&self.file)?;
        let edge = choose_edge(&city, self.name.as_deref(), is_wanted)?;
        let folder = edge_folder(&self.data, &edge);
        if !folder.exists() {
            let (edge, data) = (&edge.name, self.data.display());
            return Err(Failure::wrong(format!("edge `{edge}` has not run in {data}; give its folder with --data")));
        }
        Ok(Found { city, edge, folder })
    }
}

#[derive(Args)]
pub struct OneFeed {
    #[command(flatten)]
    of: OneEdge,
    /// The feed's name
    pub feed: String,
}

impl OneFeed {
    pub fn find(&self) -> Result<Found, Failure> {
        self.of.find_among(|edge| edge.feeds.iter().any(|feed| feed.contract.feed == self.feed))
    }

    pub fn open(&self) -> Result<Edge, Failure> {
        let Found { city, edge, .. } = self.find()?;
        open_edge(&city, edge, &self.of.data)
    }
}

pub fn choose_edge(
    city: &LoadedCity,
    name: Option<&str>,
    is_wanted: impl Fn(&EdgeSettings) -> bool,
) -> Result<EdgeSettings, Failure> {
    let mut edges = city.edges()?;
    let describe = |edge: &EdgeSettings| {
        let contracts =
            edge.feeds.iter().map(|feed| &feed.contract).chain(edge.datasets.iter().map(|dataset| &dataset.contract));
        let feeds: Vec<_> = contracts.map(|contract| contract.feed.as_str()).collect();
        format!("`{}` (with {})", edge.name, feeds.join(", "))
    };
    let all = edges.iter().map(describe).collect::<Vec<_>>().join(", ");
    edges.retain(|edge| name.is_none_or(|name| name == edge.name) && is_wanted(edge));
    match edges.pop() {
        Some(edge) if edges.is_empty() => Ok(edge),
        Some(_) => Err(city.wrong(format!("choose an edge with --name; it has {all}"))),
        None if all.is_empty() => Err(city.wrong("no feed has a `source`, and there is no dataset")),
        None => Err(city.wrong(format!("no edge is the one asked for; it has {all}"))),
    }
}
