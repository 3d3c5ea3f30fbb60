//! Where a feed's rows come from. These settings stay in the agency's own file: the core never sees them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::time::Span;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Source {
    Http(Listening),
    Tcp(Listening),
    File(Files),
    Tail(Tail),
    Url(PolledUrl),
    Mqtt(Mqtt),
    Kafka(Kafka),
    Database(PolledDatabase),
    PostgresChanges(PostgresChanges),
}

/// A credential: written in place, or as `{ env = "NAME" }` or `{ file = "PATH" }` to keep it out of version control.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"write "TEXT", { env = "NAME" } or { file = "PATH" }"#)]
pub enum Secret {
    Text(String),
    Variable { env: String },
    File { file: PathBuf },
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret")
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listening {
    pub listen: SocketAddr,
    /// Required off loopback.
    pub token: Option<Secret>,
    /// Required off loopback, unless a proxy in front ends TLS.
    pub tls: Option<Identity>,
    #[serde(default)]
    pub behind_proxy: bool,
    /// For TCP: tell the sender how many of its rows are on disk.
    #[serde(default)]
    pub acknowledge: bool,
}

/// PEM files.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Files {
    /// A file, a folder, or a pattern such as `exports/*.csv`.
    pub path: String,
    /// Ends the feed after one scan instead of watching for more.
    #[serde(default)]
    pub complete: bool,
    /// How long a file must go unchanged before it counts as written.
    pub settle: Option<Span>,
}

/// A text file that grows, and may be rotated.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tail {
    pub path: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolledUrl {
    pub url: Secret,
    pub interval: Option<Span>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The dotted path to the list of rows in a JSON reply.
    pub rows: Option<String>,
    /// A `Link: <...>; rel="next"` header is followed without this.
    pub paging: Option<Paging>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Paging {
    /// The reply holds the next page's URL at this dotted path.
    Link { path: String },
    /// The reply holds a value at `path`, to be sent back as `parameter`.
    Cursor { path: String, parameter: String },
    /// `parameter` is the number of rows so far, until a page is empty.
    Offset { parameter: String },
    /// `parameter` counts pages from `first`, until one is empty.
    Page { parameter: String, first: Option<u32> },
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mqtt {
    /// `mqtt://HOST:PORT` or `mqtts://HOST:PORT`.
    pub url: String,
    pub topic: String,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// The broker keeps messages under this name while the edge is away.
    pub client_id: Option<String>,
    /// A PEM file of authorities to trust in place of the system's.
    pub authorities: Option<PathBuf>,
    /// The edge's own certificate, for a broker that asks for one.
    pub tls: Option<Identity>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    /// `HOST:PORT`, or several with commas between.
    pub servers: String,
    pub topic: String,
    /// Its URL, for Confluent-framed Avro, Protobuf and JSON.
    pub schema_registry: Option<Secret>,
    /// librdkafka's own settings, such as `"sasl.password"`.
    #[serde(default)]
    pub options: BTreeMap<String, Secret>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolledDatabase {
    /// `postgres://`, `mysql://`, `sqlite://` or `sqlserver://`.
    pub url: Secret,
    /// A table or a view.
    pub table: Option<String>,
    /// A `SELECT`, in place of `table`.
    pub query: Option<String>,
    /// A column of rising integers.
    pub id: Option<String>,
    /// A column of the time of each row's last change.
    pub modified: Option<String>,
    /// SQL Server's `rowversion` column.
    pub rowversion: Option<String>,
    /// A column that marks a row as deleted when it is neither null nor false.
    pub deleted: Option<String>,
    pub interval: Option<Span>,
    /// The longest that a transaction may take to commit and still have its rows found.
    pub patience: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PostgresChanges {
    pub url: Secret,
    pub table: String,
    /// One that the database's owner has made. Without it the edge makes its own.
    pub publication: Option<String>,
    /// Leaves out the rows that the table holds when capture begins.
    #[serde(default)]
    pub skip_existing: bool,
    pub interval: Option<Span>,
}

/// What leaves the edge.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sending {
    #[default]
    Rows,
    /// Only the results of the rules that the edge's own file lists.
    Alerts,
    /// Those, and the results of the windowed query in this file, as a feed named by its stem.
    Summary(PathBuf),
}
