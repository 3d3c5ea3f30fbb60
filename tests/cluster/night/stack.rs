//! A whole city at one of its two sizes.

use std::fs;
use std::path::PathBuf;

use citypro_store::Store;
use citypro_testing::{Api, eventually, web_client};
use reqwest::Client;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::AGENCIES;
use super::damage::Damage;
use super::disorder::Inlet;
use super::parts::Part;
use crate::cluster::{City, cable};
use crate::process::{PASSWORD, citypro, enrol_edge};

pub const BROKERS: [&str; 3] = ["broker-0", "broker-1", "broker-2"];
const WORKERS: [&str; 3] = ["worker-a", "worker-b", "worker-c"];
const CORE_PORT: u16 = 7400;
/// Each of these is the first of a few.
const WORKER_PORT: u16 = 7410;
const EDGE_PORT: u16 = 7420;
const INLET_PORT: u16 = 7440;
/// A copy of an edge has its original's ports, and this many more.
const COPY_PORTS: u16 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// SQLite and the embedded log. The core runs the worker.
    OneMachine,
    /// PostgreSQL, three Kafka brokers and three workers.
    City,
}

/// What takes rights or tools that not every machine has.
pub struct Means {
    /// A small file system, which CityPro's data is then put on.
    pub small_disk: Option<PathBuf>,
    /// libfaketime.
    pub clock_library: Option<String>,
}

/// Where the parts run.
pub struct Site {
    pub folder: PathBuf,
    /// A loopback address of its own, so that nobody takes a port while its process is down.
    host: String,
    /// The flag that names Kafka, if there is one.
    broker: String,
    pub means: Means,
}

pub struct Stack {
    pub parts: Vec<Part>,
    pub site: Site,
    /// In the order of the feeds.
    pub inlets: [Inlet; 4],
    /// The police's edge reaches the core while this is on.
    pub link: watch::Sender<bool>,
    pub stalled: Vec<TcpStream>,
    pub damage: Damage,
    pub feeds: [String; 4],
    pub kills: usize,
    pub client: Client,
    session: Api,
    _folders: Vec<TempDir>,
}

impl Site {
    fn at(&self, port: u16) -> String {
        format!("{}:{port}", self.host)
    }

    pub fn inlet(&self, feed: usize, is_copy: bool) -> String {
        self.at(INLET_PORT + feed as u16 + COPY_PORTS * u16::from(is_copy))
    }

    /// Gives each source its address, in a city file for the edges and in one for their copies.
    fn write_city_files(&self, city: &City) {
        let file = fs::read_to_string(city.path().join("city.toml")).unwrap();
        for (name, is_copy) in [("city.toml", false), ("copy.toml", true)] {
            let place = |file: String, feed| file.replacen("127.0.0.1:0", &self.inlet(feed, is_copy), 1);
            city.write(name, &(0..4).fold(file.clone(), place));
        }
    }

    fn start(&self, name: &'static str, port: u16, arguments: &str) -> Part {
        let command = citypro(&self.folder, &format!("{arguments} --listen {}", self.at(port)));
        Part::of_citypro(name, command, self.at(port), &self.folder, self.means.clock_library.as_deref())
    }

    /// The police's edge sends over its link, and the other to the broker if there is one.
    pub fn start_edge(&self, agency: usize, is_copy: bool) -> Part {
        let (name, port) = (AGENCIES[agency], EDGE_PORT + agency as u16);
        let flags = format!("--name {name} {}", ["", &self.broker][agency]);
        match is_copy {
            false => self.start(name, port, &format!("edge city.toml {flags}")),
            true => self.start("copy", port + COPY_PORTS, &format!("edge copy.toml {flags} --data citypro-data/copy")),
        }
    }
}

impl Stack {
    pub async fn start(size: Size, city: &City, means: Means) -> Self {
        let [high, low, ..] = std::process::id().to_le_bytes();
        let host = format!("127.{}.{low}.{high}", 70 + size as u8);
        let mut site = Site { folder: city.path().into(), host, broker: String::new(), means };
        site.write_city_files(city);
        let mut folders = vec![tempfile::tempdir().unwrap()];
        if let Some(disk) = &site.means.small_disk {
            folders.push(tempfile::tempdir_in(disk).unwrap());
            std::os::unix::fs::symlink(folders[1].path(), city.path().join("citypro-data")).unwrap();
        }

        let (mut parts, mut backend, mut postgres) = (Vec::new(), String::new(), None);
        if size == Size::City {
            parts.extend(BROKERS.into_iter().zip(0..).map(|(name, id)| Part::kafka(name, id, &site.host, city.path())));
            site.broker =
                format!("--broker kafka://{}", Vec::from_iter(parts.iter().map(|own| &*own.address)).join(","));
            parts.push(Part::postgres(&site.host, folders[0].path(), city.path()));
            let url = postgres.insert(format!("postgres://citypro@{}/postgres", parts[BROKERS.len()].address));
            backend = format!("{} --database {url}", site.broker);
            for (name, port) in WORKERS.into_iter().zip(WORKER_PORT..) {
                let timing = "--lease 5s --checkpoint-every 1s --balance-every 2s";
                parts.push(site.start(
                    name,
                    port,
                    &format!("cep {backend} --name {name} --data citypro-data/{name} {timing}"),
                ));
            }
        }
        parts.push(site.start("core", CORE_PORT, &format!("core city.toml {backend}")));
        let (client, core_url) = (web_client().build().unwrap(), format!("http://{}", site.at(CORE_PORT)));
        eventually("the core is ready", async || tend(&mut parts) && is_ready(&client, &core_url).await).await;
        let session = Api::sign_in(&core_url, PASSWORD).await;

        let link = watch::Sender::new(true);
        let through_cable = Api { url: cable(&core_url, &link).await, ..session.clone() };
        for (agency, api) in [&through_cable, &session].into_iter().enumerate() {
            enrol_edge(city.path(), api, AGENCIES[agency], AGENCIES[agency]).await;
            parts.push(site.start_edge(agency, false));
        }
        let core_folder = city.path().join("citypro-data/core");
        let store = match postgres {
            Some(url) => Store::postgres(&url).await,
            None => Store::connect_sqlite(&core_folder.join("citypro.sqlite")).await,
        };
        let mut stack = Self {
            parts,
            inlets: [0, 1, 2, 3].map(|feed| Inlet::new(vec![site.inlet(feed, false)].into())),
            site,
            link,
            stalled: Vec::new(),
            damage: Damage::new(store.unwrap(), core_folder.join("events")),
            feeds: super::feeds(city),
            kills: 0,
            client,
            session,
            _folders: folders,
        };
        stack.comes_up().await;
        stack
    }

    /// Once the core is ready. A core that was started with its clock ahead may have ended the last session.
    pub async fn api(&mut self) -> Api {
        eventually("the core is ready", async || {
            tend(&mut self.parts) && is_ready(&self.client, &self.session.url).await
        })
        .await;
        if self.session.request("GET", "tables").send().await.is_ok_and(|reply| reply.status() == 401) {
            self.session = Api::sign_in(&self.session.url, PASSWORD).await;
        }
        self.session.clone()
    }

    /// Whether every part is up.
    pub fn tend(&mut self) -> bool {
        tend(&mut self.parts)
    }

    pub async fn comes_up(&mut self) {
        eventually("every part is up", async || self.tend()).await;
    }

    pub fn part(&mut self, name: &str) -> &mut Part {
        self.parts.iter_mut().find(|part| part.name == name).unwrap()
    }
}

/// The night does not wait for one broker, since the other two must carry on without it.
fn tend(parts: &mut [Part]) -> bool {
    let down = Vec::from_iter(parts.iter_mut().filter_map(|part| (!part.tend()).then_some(part.name)));
    down.len() <= 1 && down.iter().all(|name| BROKERS.contains(name))
}

async fn is_ready(client: &Client, core_url: &str) -> bool {
    client.get(format!("{core_url}/readyz")).send().await.is_ok_and(|reply| reply.status() == 200)
}
