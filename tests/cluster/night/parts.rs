//! The processes of a drill, kept running as a service manager would.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use chrono::DateTime;
use citypro_model::time;
use citypro_testing::{setting, web_client};

use crate::process::outcome;

const NOBODY: u32 = 65_534;

pub struct Part {
    pub name: &'static str,
    command: Command,
    child: Child,
    /// It takes connections here once it has started.
    pub address: String,
    /// The signal that ends it without warning.
    death: &'static str,
    /// For one of CityPro's own, the file that says how far its clock is wrong.
    clock: Option<PathBuf>,
}

impl Part {
    fn start(name: &'static str, mut command: Command, address: String, logs: &Path) -> Self {
        let log = File::options().create(true).append(true).open(logs.join(format!("{name}.log"))).unwrap();
        let child = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        Self { name, command, child, address, death: "KILL", clock: None }
    }

    pub fn of_citypro(
        name: &'static str,
        mut command: Command,
        address: String,
        folder: &Path,
        clock_library: Option<&str>,
    ) -> Self {
        let clock = folder.join(format!("{name}.clock"));
        fs::write(&clock, "+0").unwrap();
        if let Some(library) = clock_library {
            command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", &clock);
            command.envs([("FAKETIME_CACHE_DURATION", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
        }
        let mut part = Self::start(name, command, address, folder);
        part.clock = Some(clock);
        part
    }

    /// `folder` is its own, and empty.
    pub fn postgres(host: &str, folder: &Path, logs: &Path) -> Self {
        let is_root = fs::metadata(folder).unwrap().uid() == 0;
        let program = |name: &str| {
            let mut command = Command::new(if is_root { "setpriv" } else { "env" });
            command.args(["--reuid=nobody", "--regid=nogroup", "--clear-groups"].iter().filter(|_| is_root));
            command.arg(Path::new(&setting("CITYPRO_TEST_PSQL")).with_file_name(name)).current_dir(folder).arg("-D.");
            command
        };
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).unwrap();
        chown(folder, is_root.then_some(NOBODY), None).unwrap();
        let made = outcome(program("initdb").args([
            "--no-sync",
            "--auth=trust",
            "--username=citypro",
            "-EUTF8",
            "--locale=C",
        ]));
        assert_eq!(made.0, 0, "{}", made.2);
        let mut server = program("postgres");
        server.args(["-h", host, "-p", "7432", "-k", ""]);
        let mut part = Self::start("database", server, format!("{host}:7432"), logs);
        // It then recovers as from a crash. KILL would leave its other processes behind.
        part.death = "QUIT";
        part
    }

    /// One of three, each of which is also a controller.
    pub fn kafka(name: &'static str, id: u16, host: &str, folder: &Path) -> Self {
        let (address, controller) = (format!("{host}:{}", 7490 + id), |id: u16| format!("{host}:{}", 7495 + id));
        let voters = [0, 1, 2].map(|id| format!("{id}@{}", controller(id))).join(",");
        let mut broker = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka-node"));
        broker.current_dir(folder).args([name, &address, &controller(id)]);
        broker.args([format!("node.id={id}"), format!("controller.quorum.voters={voters}")]);
        Self::start(name, broker, address, folder)
    }

    pub fn is_citypro(&self) -> bool {
        self.clock.is_some()
    }

    /// `name` is as `kill` takes it.
    pub fn signal(&self, name: &str) {
        Command::new("sh").args(["-c", "kill -s $0 $1", name, &self.child.id().to_string()]).status().unwrap();
    }

    /// Gives whether it was running.
    pub fn kill(&mut self) -> bool {
        let is_running = self.child.try_wait().unwrap().is_none();
        if is_running {
            self.signal(self.death);
            self.child.wait().unwrap();
        }
        is_running
    }

    /// Starts it again if it has ended, and gives whether it is up.
    pub fn tend(&mut self) -> bool {
        if let Some(status) = self.child.try_wait().unwrap() {
            // It may fail to start while what it needs is down. A panic or a wrong call would need a person.
            assert!(matches!(status.code(), None | Some(0 | 1)), "the {} ended with {status}", self.name);
            self.child = self.command.spawn().unwrap();
        }
        std::net::TcpStream::connect(&self.address).is_ok()
    }

    pub async fn has_wrong_clock(&self) -> bool {
        let client = web_client().timeout(Duration::from_secs(120)).build().unwrap();
        let reply = client.get(format!("http://{}/healthz", self.address)).send().await.unwrap();
        let its_time = DateTime::parse_from_rfc2822(reply.headers()["date"].to_str().unwrap()).unwrap();
        its_time.timestamp_micros().abs_diff(time::now()) > 600_000_000
    }

    /// Within a second, if it is running. `offset` is such as `+1h`.
    pub fn set_clock(&self, offset: &str) {
        let clock = self.clock.as_ref().unwrap();
        fs::write(clock.with_extension("next"), offset).unwrap();
        fs::rename(clock.with_extension("next"), clock).unwrap();
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.kill();
    }
}
