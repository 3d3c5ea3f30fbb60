//! `citypro` as a server in a process of its own.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use crate::{Api, setting, web_client};

pub const PASSWORD: &str = "sesame";

pub fn citypro(folder: &Path, arguments: &str) -> Command {
    // Cargo names it for a test, and `scripts/bench` for a benchmark.
    let mut command = Command::new(std::env::var("CARGO_BIN_EXE_citypro").unwrap_or_else(|_| setting("CITYPRO_BIN")));
    command.current_dir(folder).args(arguments.split_whitespace()).env("CITYPRO_ADMIN_PASSWORD", PASSWORD);
    command
}

/// The exit status, standard output and standard error of a command that ends by itself.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// Dropping it is a `kill -9`.
pub struct Server {
    child: Child,
    /// What it printed, up to and including its own address.
    announced: Vec<String>,
    rest: std::io::Lines<BufReader<std::process::ChildStdout>>,
}

impl Server {
    pub fn start(folder: &Path, arguments: &str) -> Self {
        Self::from_command(&mut citypro(folder, arguments))
    }

    pub fn from_command(command: &mut Command) -> Self {
        if !command.get_args().any(|argument| argument == "--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let log = command.get_current_dir().unwrap().join("log");
        let stderr = File::options().create(true).append(true).open(&log).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let rest = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut server = Self { child, announced: Vec::new(), rest };
        while !server.announced.last().is_some_and(|line| line.contains("://")) {
            let line =
                server.rest.next().unwrap_or_else(|| panic!("it ended: {}", std::fs::read_to_string(&log).unwrap()));
            server.announced.push(line.unwrap());
        }
        server
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn next_line(&mut self) -> String {
        self.rest.next().unwrap().unwrap()
    }

    pub fn url(&self) -> &str {
        self.announced.last().unwrap().rsplit(' ').next().unwrap()
    }

    pub async fn api(&self) -> Api {
        Api::sign_in(self.url(), PASSWORD).await
    }

    /// The status and the body of a page that needs no token.
    pub async fn page(&self, path: &str) -> (u16, String) {
        let response = web_client().build().unwrap().get(format!("{}{path}", self.url())).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// What it printed after `label`, such as an address.
    pub fn announced(&self, label: &str) -> &str {
        self.announced.iter().find_map(|line| line.strip_prefix(&format!("{label}: "))).unwrap()
    }

    pub async fn post_rows(&self, feed: &str, body: String) {
        let address = self.announced(&format!("Feed {feed}"));
        let request = web_client().build().unwrap().post(format!("http://{address}/")).body(body);
        assert_eq!(request.send().await.unwrap().status(), 200);
    }

    /// `name` is as `kill` takes it, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let mut kill = Command::new("sh");
        assert!(
            kill.args(["-c", "kill -s \"$0\" \"$1\"", name, &self.child.id().to_string()]).status().unwrap().success()
        );
    }

    /// Asks it to stop, and gives its exit status.
    pub fn terminate(mut self) -> Option<i32> {
        self.signal("TERM");
        self.child.wait().unwrap().code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Starts `citypro edge` for an agency of the city file, with a token from the core.
pub async fn start_edge(folder: &Path, api: &Api, agency: &str, flags: &str) -> Server {
    start_named_edge(folder, api, agency, agency, flags).await
}

pub async fn start_named_edge(folder: &Path, api: &Api, name: &str, agency: &str, flags: &str) -> Server {
    enrol_edge(folder, api, name, agency).await;
    Server::start(folder, &format!("edge city.toml --name {name} {flags}"))
}

pub async fn enrol_edge(folder: &Path, api: &Api, name: &str, agency: &str) {
    let token = api.post("edges", serde_json::json!({ "name": name, "agency": agency })).await;
    let enrolled =
        outcome(&mut citypro(folder, &format!("edge enroll {} {}", api.url, token["token"].as_str().unwrap())));
    assert_eq!(enrolled.0, 0, "{}", enrolled.2);
}
