//! What can be done to a city. Most faults last for a spell, in which processes go on being killed.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use citypro_testing::eventually;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use super::stack::{BROKERS, Stack};
use super::{AGENCIES, BUSY_FEEDS, approaches};

const WRONG_OFFSETS: [&str; 2] = ["+1h", "-1h"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(&'static str),
    KillBroker,
    CutLink,
    StalledClient,
    FullDisk,
    FailingStorage,
    /// A good copy is put back at the end of the round.
    DamagedFile,
    DestroyedFile,
    CopiedEdge,
    /// A process starts with it, and it is put right as the process runs.
    WrongClock,
    ClockJump,
}

impl Fault {
    pub fn kind(self) -> String {
        format!("{self:?}").split('(').next().unwrap().to_owned()
    }
}

impl Stack {
    /// Each that can be done here, once.
    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let (brokers, others): (Vec<_>, Vec<_>) =
            self.parts.iter().map(|part| part.name).partition(|name| BROKERS.contains(name));
        let mut faults = vec![CutLink, StalledClient, FailingStorage, DamagedFile, DestroyedFile, CopiedEdge];
        faults.extend(others.into_iter().map(Kill).chain(brokers.first().map(|_| KillBroker)));
        faults.extend(self.site.means.small_disk.as_ref().map(|_| FullDisk));
        faults.extend(self.site.means.clock_library.iter().flat_map(|_| [WrongClock, ClockJump]));
        faults
    }

    pub async fn suffer(&mut self, fault: Fault, random: &mut StdRng) {
        match fault {
            Fault::Kill(name) => self.kill_in_company(name, random),
            Fault::KillBroker => self.kill_in_company(BROKERS.choose(random).unwrap(), random),
            Fault::CutLink => {
                self.link.send_replace(false);
                self.endure(random).await;
                self.link.send_replace(true);
            }
            Fault::StalledClient => self.stall_a_client().await,
            Fault::FullDisk => {
                let ballast = self.site.means.small_disk.as_ref().unwrap().join("ballast");
                fill(&ballast);
                self.endure(random).await;
                fs::remove_file(ballast).unwrap();
            }
            Fault::FailingStorage => {
                self.damage.toggle_storage();
                self.endure(random).await;
                self.damage.toggle_storage();
            }
            Fault::DamagedFile => self.damage.spoil(self.feeds[..3].choose(random).unwrap(), random).await,
            Fault::DestroyedFile => self.damage.destroy(BUSY_FEEDS[1], random).await,
            Fault::CopiedEdge => self.run_a_copy(random.random_range(0..AGENCIES.len()), random).await,
            Fault::WrongClock => {
                let name = self.any_of_citypro(random);
                self.part(name).set_clock(WRONG_OFFSETS.choose(random).unwrap());
                self.kill(name);
                self.comes_up().await;
                assert!(self.part(name).has_wrong_clock().await);
                self.endure(random).await;
                self.part(name).set_clock("+0");
            }
            Fault::ClockJump => {
                let own = || self.parts.iter().filter(|part| part.is_citypro());
                own().for_each(|part| part.set_clock(WRONG_OFFSETS.choose(random).unwrap()));
                self.endure(random).await;
                self.parts.iter().filter(|part| part.is_citypro()).for_each(|part| part.set_clock("+0"));
            }
        }
    }

    fn kill(&mut self, name: &str) {
        self.kills += usize::from(self.part(name).kill());
    }

    /// Now and then another goes with it.
    fn kill_in_company(&mut self, name: &str, random: &mut StdRng) {
        let other = self.parts.iter().map(|part| part.name).filter(|other| *other != name).choose(random).unwrap();
        self.kill(name);
        if random.random_bool(0.25) {
            self.kill(other);
        }
    }

    fn any_of_citypro(&self, random: &mut StdRng) -> &'static str {
        self.parts.iter().filter(|part| part.is_citypro()).choose(random).unwrap().name
    }

    /// Lets a few seconds pass, and kills some of CityPro's processes, whether or not they have finished starting.
    async fn endure(&mut self, random: &mut StdRng) {
        for _ in 0..random.random_range(2..6) {
            sleep(Duration::from_millis(random.random_range(500..1_500))).await;
            self.kill(self.any_of_citypro(random));
            self.tend();
        }
    }

    /// Its senders post to both. It is stopped for good once it has passed on what it took.
    async fn run_a_copy(&mut self, agency: usize, random: &mut StdRng) {
        let folder = self.site.folder.join("citypro-data/copy");
        fs::create_dir(&folder).unwrap();
        let original = self.part(AGENCIES[agency]);
        original.signal("STOP");
        let mut copying = Command::new("cp");
        copying.arg("-R").arg(folder.with_file_name("edges").join(AGENCIES[agency])).arg(folder.join("edges"));
        fs::create_dir(folder.join("edges")).unwrap();
        assert!(copying.status().unwrap().success());
        original.signal("CONT");

        let (mut copy, feeds) = (self.site.start_edge(agency, true), [agency, agency + AGENCIES.len()]);
        eventually("the copy is up", async || copy.tend()).await;
        for is_running in [true, false] {
            for feed in feeds {
                let inlets = [false, is_running].map(|is_copy| self.site.inlet(feed, is_copy));
                // A post that is under way ends where it began.
                let inlet = self.inlets[feed].clone();
                let switching = tokio::spawn(async move { *inlet.write().await = inlets.into() });
                eventually("the sender has switched", async || (self.tend(), switching.is_finished()).1).await;
            }
            if is_running {
                self.endure(random).await;
            }
        }
        let metrics = format!("http://{}/metrics", copy.address);
        approaches(async || {
            self.tend();
            let text = self.client.get(&metrics).send().await.unwrap().text().await.unwrap();
            let backlogs = Vec::from_iter(text.lines().filter(|line| line.starts_with("citypro_edge_backlog_rows")));
            assert_eq!(backlogs.len(), feeds.len());
            backlogs.into_iter().filter(|line| !line.ends_with(" 0")).map(String::from).collect()
        })
        .await;
        self.kills += usize::from(copy.kill());
        fs::remove_dir_all(folder).unwrap();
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
