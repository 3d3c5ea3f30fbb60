//! A whole city at one of its two sizes, and what can be done to it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use citypro_testing::{Api, eventually, unique_name};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;

use super::parts::Part;
use crate::cluster::{City, cable};
use crate::process::{PASSWORD, citypro, enrol_edge};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// SQLite and the embedded log. The core runs the worker.
    OneMachine,
    /// PostgreSQL, Kafka and three workers.
    City,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill(&'static str),
    CutLink,
    StalledClient,
    FullDisk,
    WrongClock(&'static str),
}

/// What takes rights or tools that not every machine has.
#[derive(Default)]
pub struct Means {
    /// A small file system, which CityPro's data is then put on.
    pub small_disk: Option<PathBuf>,
    /// libfaketime and what goes with it, as `LD_PRELOAD` takes them.
    pub clock_library: Option<String>,
}

pub struct Stack {
    parts: Vec<Part>,
    pub core_url: String,
    /// Where the police's edge and the fire service's take rows.
    pub sources: [String; 2],
    link: watch::Sender<bool>,
    stalled: Vec<TcpStream>,
    means: Means,
    _database_folder: TempDir,
}

impl Stack {
    pub async fn start(size: Size, city: &City, means: Means) -> Self {
        // A loopback address of its own, so that nobody takes a port while its process is down.
        let [high, low, ..] = std::process::id().to_le_bytes();
        let host = format!("127.{}.{low}.{high}", 70 + size as u8);
        let at = |port: u16| format!("{host}:{port}");
        let file = fs::read_to_string(city.path().join("city.toml")).unwrap();
        city.write("city.toml", &file.replacen("127.0.0.1:0", &at(7401), 1).replacen("127.0.0.1:0", &at(7402), 1));
        if let Some(disk) = &means.small_disk {
            let data = disk.join(unique_name());
            fs::create_dir(&data).unwrap();
            std::os::unix::fs::symlink(data, city.path().join("citypro-data")).unwrap();
        }

        let (database_folder, mut parts) = (tempfile::tempdir().unwrap(), Vec::new());
        let (mut broker, mut backend) = (String::new(), String::new());
        let part = |name, port, arguments: String| {
            Part::start(
                name,
                citypro(city.path(), &format!("{arguments} --listen {}", at(port))),
                at(port),
                city.path(),
            )
        };
        if size == Size::City {
            parts.extend([Part::postgres(&host, database_folder.path(), city.path()), Part::kafka(&host, city.path())]);
            broker = format!("--broker kafka://{}", parts[1].address);
            backend = format!("{broker} --database postgres://citypro@{}/postgres", parts[0].address);
            for (name, port) in [("worker-a", 7410), ("worker-b", 7411), ("worker-c", 7412)] {
                let timing = "--lease 5s --checkpoint-every 1s --balance-every 2s";
                parts.push(part(
                    name,
                    port,
                    format!("cep {backend} --name {name} --data citypro-data/{name} {timing}"),
                ));
            }
        }
        parts.push(part("core", 7400, format!("core city.toml {backend}")));
        let (core_url, sources, link) =
            (format!("http://{}", at(7400)), [at(7401), at(7402)], watch::Sender::new(true));
        let mut stack =
            Self { parts, core_url, sources, link, stalled: Vec::new(), means, _database_folder: database_folder };

        let api = stack.api().await;
        let through_cable = Api { url: cable(&stack.core_url, &stack.link).await, ..api.clone() };
        // One edge sends over its link, and the other to the broker if there is one.
        for (name, port, api, flags) in [("police", 7420, &through_cable, ""), ("fire", 7421, &api, &broker)] {
            enrol_edge(city.path(), api, name, name).await;
            stack.parts.push(part(name, port, format!("edge city.toml --name {name} {flags}")));
        }
        stack.comes_up().await;
        stack
    }

    pub async fn api(&mut self) -> Api {
        let ready = citypro_testing::web_client().build().unwrap().get(format!("{}/readyz", self.core_url));
        eventually("the core is ready", async || {
            self.tend() && ready.try_clone().unwrap().send().await.is_ok_and(|reply| reply.status() == 200)
        })
        .await;
        Api::sign_in(&self.core_url, PASSWORD).await
    }

    /// Whether every part is up.
    pub fn tend(&mut self) -> bool {
        self.parts.iter_mut().map(Part::tend).filter(|is_up| !is_up).count() == 0
    }

    pub async fn comes_up(&mut self) {
        eventually("every part is up", async || self.tend()).await;
    }

    /// Each that can be done here, once.
    pub fn faults(&self) -> Vec<Fault> {
        let kills = self.parts.iter().map(|part| Fault::Kill(part.name));
        let own = self.parts.iter().map(|part| part.name).filter(|name| !["database", "broker"].contains(name));
        let clocks = own.filter(|name| self.means.clock_library.is_some() && !["worker-b", "worker-c"].contains(name));
        let full_disk = self.means.small_disk.as_ref().map(|_| Fault::FullDisk);
        kills
            .chain([Fault::CutLink, Fault::StalledClient])
            .chain(full_disk)
            .chain(clocks.map(Fault::WrongClock))
            .collect()
    }

    /// Gives how many processes it killed.
    pub async fn suffer(&mut self, fault: Fault, random: &mut StdRng) -> usize {
        let spell = Duration::from_millis(random.random_range(1_000..6_000));
        match fault {
            Fault::Kill(name) => {
                self.part(name).kill();
                // Now and then another goes with it.
                let other = self.parts.iter_mut().filter(|part| part.name != name).choose(random);
                return 1 + other.filter(|_| random.random_bool(0.25)).map(Part::kill).iter().count();
            }
            Fault::CutLink => {
                self.link.send_replace(false);
                tokio::time::sleep(spell).await;
                self.link.send_replace(true);
            }
            Fault::StalledClient => self.stall_a_client().await,
            Fault::FullDisk => {
                let ballast = self.means.small_disk.as_ref().unwrap().join("ballast");
                fill(&ballast);
                tokio::time::sleep(spell).await;
                fs::remove_file(ballast).unwrap();
            }
            Fault::WrongClock(name) => {
                let library = self.means.clock_library.clone().unwrap();
                for offset in [["+1h", "-1h"].choose(random).copied(), None] {
                    self.part(name).set_clock(&library, offset);
                    self.part(name).kill();
                    self.comes_up().await;
                    assert_eq!(self.part(name).has_wrong_clock().await, offset.is_some());
                    tokio::time::sleep(spell * u32::from(offset.is_some())).await;
                }
                return 2;
            }
        }
        0
    }

    fn part(&mut self, name: &str) -> &mut Part {
        self.parts.iter_mut().find(|part| part.name == name).unwrap()
    }

    /// It asks for every alert, and reads none.
    async fn stall_a_client(&mut self) {
        let (api, socket) = (self.api().await, TcpSocket::new_v4().unwrap());
        socket.set_recv_buffer_size(1024).unwrap();
        let mut client = socket.connect(self.part("core").address.parse().unwrap()).await.unwrap();
        let request = format!(
            "GET /api/v1/alerts/stream?after=0 HTTP/1.1\r\nhost: core\r\nauthorization: Bearer {}\r\n\r\n",
            api.token
        );
        client.write_all(request.as_bytes()).await.unwrap();
        self.stalled.push(client);
    }
}

fn fill(ballast: &Path) {
    let mut file = fs::File::create(ballast).unwrap();
    let error = std::iter::repeat_with(|| file.write_all(&[0; 1 << 16])).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
}
