//! Which of a file's edges, and which of its feeds, a command is about.

use std::path::PathBuf;

use citypro_edge::{Edge, EdgeSettings, FeedSettings};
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

impl Found {
    pub fn feed(&self, name: &str) -> Result<&FeedSettings, Failure> {
        let feed = self.edge.feeds.iter().find(|feed| feed.contract.feed == name);
        feed.ok_or_else(|| self.city.wrong(format!("no feed `{name}` was found")))
    }
}

impl OneEdge {
    pub fn find(&self) -> Result<Found, Failure> {
        self.find_with(None)
    }

    fn find_with(&self, feed: Option<&str>) -> Result<Found, Failure> {
        let city = LoadedCity::load_sound_feeds(&self.file)?;
        let edge = choose_edge(&city, self.name.as_deref(), feed)?;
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
        self.of.find_with(Some(&self.feed))
    }

    pub fn open(&self) -> Result<Edge, Failure> {
        let Found { city, edge, .. } = self.find()?;
        open_edge(&city, edge, &self.of.data)
    }
}

pub fn choose_edge(city: &LoadedCity, name: Option<&str>, feed: Option<&str>) -> Result<EdgeSettings, Failure> {
    let mut edges = city.edges()?;
    let describe = |edge: &EdgeSettings| {
        let contracts =
            edge.feeds.iter().map(|feed| &feed.contract).chain(edge.datasets.iter().map(|dataset| &dataset.contract));
        let feeds: Vec<_> = contracts.map(|contract| contract.feed.as_str()).collect();
        format!("`{}` (with {})", edge.name, feeds.join(", "))
    };
    let all = edges.iter().map(describe).collect::<Vec<_>>().join(", ");
    if let Some(name) = name {
        edges.retain(|edge| edge.name == name);
        if edges.is_empty() && !all.is_empty() {
            return Err(city.wrong(format!("no edge is named `{name}`; it has {all}")));
        }
    }
    if let Some(feed) = feed {
        let unreadable = edges.iter().find_map(|edge| edge.unreadable.first().cloned());
        edges.retain(|edge| edge.feeds.iter().any(|settings| settings.contract.feed == feed));
        if let Some(cause) = unreadable.filter(|_| edges.is_empty()) {
            return Err(Failure::wrong(cause));
        }
        if edges.is_empty() && !all.is_empty() {
            return Err(city.wrong(format!("no feed `{feed}` was found; it has {all}")));
        }
    }
    match edges.pop() {
        Some(edge) if edges.is_empty() => Ok(edge),
        Some(_) => Err(city.wrong(format!("choose an edge with --name; it has {all}"))),
        None => Err(city.wrong("no feed has a `source`, and there is no dataset")),
    }
}
