//! The processes of a drill, kept running as a service manager would.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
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
}

impl Part {
    pub fn start(name: &'static str, mut command: Command, address: String, logs: &Path) -> Self {
        let log = File::options().create(true).append(true).open(logs.join(format!("{name}.log"))).unwrap();
        let child = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        Self { name, command, child, address, death: "KILL" }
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

    pub fn kafka(host: &str, folder: &Path) -> Self {
        let address = format!("{host}:7492");
        let mut broker = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka-node"));
        broker.current_dir(folder).args(["kafka", &address, &format!("{host}:7493")]);
        Self::start("broker", broker, address, folder)
    }

    pub fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            Command::new("sh")
                .args(["-c", "kill -s $0 $1", self.death, &self.child.id().to_string()])
                .status()
                .unwrap();
            self.child.wait().unwrap();
        }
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

    /// From its next start. `offset` is such as `+1h`.
    pub fn set_clock(&mut self, library: &str, offset: Option<&str>) {
        match offset {
            Some(offset) => self.command.envs([
                ("LD_PRELOAD", library),
                ("FAKETIME", offset),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ]),
            None => self.command.env_remove("LD_PRELOAD"),
        };
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.kill();
    }
}
