//! What `citypro contract infer` is to read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use citypro_edge::{file_pattern, finished_files};
use citypro_model::city::CityFile;
use citypro_model::name;
use citypro_model::source::{Kafka, Mqtt, PolledDatabase, PolledUrl, Secret, Source};
use clap::Args;

use super::Failure;

#[derive(Args)]
pub struct SourceOptions {
    /// A file in any format that `citypro read` takes; a URL of the web or of a database; kafka://HOST:PORT/TOPIC;
    /// mqtt://HOST:PORT/TOPIC; an edge's file; or a source's settings, as in '{ type = "url", ... }'
    #[arg(value_name = "SOURCE")]
    written: String,
    /// The table or view, with a database's URL
    #[arg(long, value_name = "NAME", conflicts_with = "query")]
    table: Option<String>,
    /// A SELECT, in place of --table
    #[arg(long, value_name = "SQL")]
    query: Option<String>,
    /// The schema registry of a Kafka topic
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// The feed's name. In an edge's file, it chooses the feed whose contract is NAME.toml
    #[arg(long, value_name = "NAME")]
    pub feed: Option<String>,
    /// The longest to listen to a topic
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    wait: u32,
}

pub enum Chosen {
    File(PathBuf),
    /// `folder` is what its paths are relative to.
    Source {
        settings: Box<Source>,
        folder: PathBuf,
    },
}

impl SourceOptions {
    pub fn wait(&self) -> Duration {
        Duration::from_secs(self.wait.into())
    }

    pub fn choose(&self) -> Result<Chosen, Failure> {
        self.feed.iter().try_for_each(|feed| name::check("a feed", feed)).map_err(Failure::wrong)?;
        let (written, path) = (self.written.trim(), Path::new(&self.written));
        let scheme = written.split_once(':').map(|(scheme, _)| scheme).filter(|_| !path.exists());
        let is_database =
            matches!(scheme, Some("postgres" | "postgresql" | "mysql" | "mariadb" | "sqlite" | "sqlserver"));
        if is_database != (self.table.is_some() || self.query.is_some()) {
            return Err(Failure::wrong(
                "a database takes both its URL, such as sqlite://calls.db, and --table or --query",
            ));
        } else if self.schema_registry.is_some() && scheme != Some("kafka") {
            return Err(Failure::wrong("--schema-registry goes with kafka://HOST:PORT/TOPIC"));
        }
        let (url, mut folder) = (Secret::Text(written.to_owned()), Path::new(""));
        let settings = match scheme {
            _ if written.starts_with('{') && !path.exists() => {
                self.source_in("the settings", &format!("[[feeds]]\nagency = 'a'\ncontract = ''\nsource = {written}"))?
            }
            _ if is_database => {
                let (table, query) = (self.table.clone(), self.query.clone());
                let (id, modified, rowversion, deleted, interval, patience) = Default::default();
                Source::Database(PolledDatabase {
                    url,
                    table,
                    query,
                    id,
                    modified,
                    rowversion,
                    deleted,
                    interval,
                    patience,
                })
            }
            Some("http" | "https") => {
                Source::Url(PolledUrl { url, interval: None, headers: BTreeMap::new(), rows: None, paging: None })
            }
            Some("kafka") => {
                let (servers, topic) = server_and_topic(written)?;
                let schema_registry = self.schema_registry.clone().map(Secret::Text);
                Source::Kafka(Kafka { servers: servers.into(), topic, schema_registry, options: BTreeMap::new() })
            }
            Some(scheme @ ("mqtt" | "mqtts")) => {
                let (server, topic) = server_and_topic(written)?;
                let (username, password, client_id, authorities, tls) = Default::default();
                Source::Mqtt(Mqtt {
                    url: format!("{scheme}://{server}"),
                    topic,
                    username,
                    password,
                    client_id,
                    authorities,
                    tls,
                })
            }
            _ if path.extension().is_some_and(|extension| extension == "toml") => {
                folder = path.parent().unwrap_or(folder);
                self.source_in(written, &citypro_formats::read_text(path).map_err(Failure::wrong)?)?
            }
            Some(scheme) if written.contains("://") => {
                return Err(Failure::wrong(format!("no source reads {scheme}://; --help lists those that there are")));
            }
            _ => return Ok(Chosen::File(path.to_owned())),
        };
        Ok(match settings {
            Source::Tail(tail) => Chosen::File(folder.join(tail.path)),
            Source::File(files) => {
                let last = finished_files(&file_pattern(&files.path, folder)?)?.pop();
                Chosen::File(last.ok_or_else(|| Failure::wrong(format!("there is no file at {}", files.path)))?.into())
            }
            settings => Chosen::Source { settings: Box::new(settings), folder: folder.to_owned() },
        })
    }

    /// The contracts that the file names need not be there yet.
    fn source_in(&self, name: &str, text: &str) -> Result<Source, Failure> {
        let file = CityFile::parse(text).map_err(|cause| Failure::wrong(format!("{name}: {cause}")))?;
        let stem = |contract: &Path| contract.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut feeds =
            Vec::from_iter(file.feeds.into_iter().filter_map(|feed| Some((stem(&feed.contract), feed.source?))));
        let all = Vec::from_iter(feeds.iter().map(|(stem, _)| stem.clone())).join(", ");
        if feeds.len() > 1 {
            feeds.retain(|(stem, _)| Some(stem) == self.feed.as_ref());
        }
        feeds.into_iter().next().map(|(_, source)| source).ok_or_else(|| match all.is_empty() {
            true => Failure::wrong(format!("{name}: no feed has a `source`")),
            false => Failure::wrong(format!("{name}: choose a feed with --feed; it has {all}")),
        })
    }
}

/// Not by a URL's rules, under which the `#` of a topic filter would begin a fragment.
fn server_and_topic(written: &str) -> Result<(&str, String), Failure> {
    match written.split_once("://").and_then(|(_, rest)| rest.split_once('/')) {
        Some((server, _)) if server.contains('@') => {
            Err(Failure::wrong("give a broker's credentials in the source's settings, as an edge's file has them"))
        }
        Some((server, topic)) if !server.is_empty() && !topic.is_empty() => Ok((server, topic.to_owned())),
        _ => Err(Failure::wrong("name the topic after its broker, as in kafka://HOST:PORT/TOPIC")),
    }
}
