//! A schema registry that speaks Confluent's API.
//!
//! While it is away, messages that need it wait in their topic. Only its word that it lacks a schema refuses one, and
//! that word is never remembered.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use citypro_formats::AvroDatums;
use citypro_model::source;
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::connect::LogicalTypes;
use super::message::Body;
use super::protobuf::ProtobufSchema;
use crate::settings::reveal;
use crate::sources::web::{read_body, web_client, with_certificate_remedy};

/// A schema that has just been registered may not have reached each of the registry's servers.
const SECOND_TRY_AFTER: Duration = Duration::from_secs(1);
/// So many messages of one schema at once are no stray, and would soon be more refusals than are kept.
const MANY_MESSAGES: usize = 100;
const TIMEOUT_FOR_MANY: Duration = Duration::from_secs(600);
const MAX_REFERENCES: usize = 200;
const MAX_MISSES_REMEMBERED: usize = 10_000;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Schema {
    Avro(Box<AvroDatums>, LogicalTypes),
    Protobuf(ProtobufSchema),
    Json(LogicalTypes),
}

/// By id.
pub type Schemas = HashMap<u32, Result<Arc<Schema>, Unusable>>;

pub struct Unusable {
    pub reason: String,
    /// It was a 404 with none of a registry's codes, as any server gives for a path that it lacks.
    is_doubtful: bool,
}

pub struct Registry {
    server: Option<(Url, Client)>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    schemas: HashMap<u32, Arc<Schema>>,
    first_missed: HashMap<u32, Instant>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl Registry {
    pub fn open(settings: &source::Kafka, folder: &Path) -> anyhow::Result<Self> {
        let server = settings.schema_registry.as_ref().map(|url| {
            let url = Url::parse(&reveal(url, folder)?)?;
            ensure!(matches!(url.scheme(), "http" | "https"), "it must start with http:// or https://");
            Ok((url.clone(), web_client(&url)?))
        });
        Ok(Self { server: server.transpose().context("`schema_registry`")?, memory: Mutex::default() })
    }

    /// For messages that can wait in their topic. It fails if they should.
    pub async fn schemas_for(&self, bodies: &[Body<'_>]) -> anyhow::Result<Schemas> {
        let mut schemas = self.look_up(bodies).await?;
        let mut memory = self.memory.lock().await;
        if schemas.iter().any(|(id, found)| found.is_err() && !memory.first_missed.contains_key(id)) {
            drop(memory);
            tokio::time::sleep(SECOND_TRY_AFTER).await;
            schemas = self.look_up(bodies).await?;
            memory = self.memory.lock().await;
        }
        if memory.first_missed.len() > MAX_MISSES_REMEMBERED {
            memory.first_missed.clear();
        }
        let is_proven = !memory.schemas.is_empty() || bodies.iter().any(|body| body.schema_id().is_none());
        for (id, found) in &schemas {
            let Err(Unusable { reason, is_doubtful }) = found else { continue };
            let waited = memory.first_missed.entry(*id).or_insert_with(Instant::now).elapsed();
            ensure!(is_proven || !is_doubtful, "{reason}; check that `schema_registry` is the registry's own URL");
            let count = bodies.iter().filter(|body| body.schema_id() == Some(*id)).count();
            ensure!(count < MANY_MESSAGES || waited > TIMEOUT_FOR_MANY, "{reason}, and {count} messages wait for it");
        }
        Ok(schemas)
    }

    /// Asks once for each schema that it has not had. It fails only if the registry does.
    pub async fn look_up(&self, bodies: &[Body<'_>]) -> anyhow::Result<Schemas> {
        let (mut memory, mut schemas) = (self.memory.lock().await, Schemas::new());
        // With no registry, a key that only looks framed is just one that cannot be read.
        let asked = Vec::from_iter(bodies.iter().filter(|body| self.server.is_some() || !body.is_tombstone));
        for id in asked.into_iter().filter_map(Body::schema_id) {
            if schemas.contains_key(&id) {
                continue;
            }
            let found = match memory.schemas.get(&id) {
                Some(known) => Ok(known.clone()),
                None => self.fetch(id).await?.map(Arc::new),
            };
            memory.schemas.extend(found.as_ref().ok().map(|schema| (id, schema.clone())));
            schemas.insert(id, found);
        }
        Ok(schemas)
    }

    async fn fetch(&self, id: u32) -> anyhow::Result<Result<Schema, Unusable>> {
        let unreadable = |cause: String| Unusable { reason: format!("schema {id}: {cause}"), is_doubtful: false };
        let main = match self.get(&["schemas", "ids", &id.to_string()], &format!("schema {id}")).await? {
            Ok(main) => main,
            Err(lacking) => return Ok(Err(lacking)),
        };
        let kind = main.schema_type.as_deref().unwrap_or("AVRO");
        // A message in JSON needs nothing from them.
        let (mut pending, mut referenced) =
            (main.references.filter(|_| kind != "JSON").unwrap_or_default(), BTreeMap::new());
        while let Some(Reference { name, subject, version }) = pending.pop() {
            if referenced.contains_key(&name) {
                continue;
            } else if referenced.len() == MAX_REFERENCES {
                return Ok(Err(unreadable(format!("it has over {MAX_REFERENCES} references"))));
            }
            let what = format!("version {version} of `{subject}`, which schema {id} refers to");
            match self.get(&["subjects", &subject, "versions", &version.to_string()], &what).await? {
                Ok(Registered { schema, references, .. }) => {
                    pending.extend(references.into_iter().flatten());
                    referenced.insert(name, schema);
                }
                Err(lacking) => return Ok(Err(lacking)),
            }
        }
        let mut texts = Vec::from_iter(referenced.values().map(String::as_str));
        texts.sort_unstable();
        texts.dedup();
        let types = || LogicalTypes::of(texts.iter().copied().chain([&*main.schema]));
        let schema = match kind {
            "AVRO" => AvroDatums::new(&main.schema, &texts)
                .map(|datums| Schema::Avro(Box::new(datums), types()))
                .map_err(|cause| cause.to_string()),
            "PROTOBUF" => ProtobufSchema::new(&main.schema, referenced.into_iter().collect())
                .map(Schema::Protobuf)
                .map_err(|cause| cause.to_string()),
            "JSON" => Ok(Schema::Json(types())),
            other => Err(format!("it is of type {other}, and not AVRO, PROTOBUF or JSON")),
        };
        Ok(schema.map_err(unreadable))
    }

    async fn get(&self, path: &[&str], what: &str) -> anyhow::Result<Result<Registered, Unusable>> {
        let (base, client) =
            self.server.as_ref().context("its messages are Confluent-framed, so it needs `schema_registry`")?;
        let mut url = base.clone();
        url.path_segments_mut().ok().context("`schema_registry` has no path")?.pop_if_empty().extend(path);
        if path[0] == "subjects" {
            // Old messages may refer to a version that has since been deleted.
            url.query_pairs_mut().append_pair("deleted", "true");
        }
        let asking = async {
            let response = client.get(url).timeout(REQUEST_TIMEOUT).send().await;
            let response = response.map_err(|error| with_certificate_remedy(error.without_url().into()))?;
            match (response.status(), read_body(response).await?) {
                (StatusCode::OK, body) => Ok(Ok(serde_json::from_slice(&body)?)),
                (StatusCode::NOT_FOUND, body) => {
                    let error: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                    let is_doubtful = !matches!(error["error_code"].as_u64(), Some(40401..=40499));
                    Ok(Err(Unusable { reason: format!("the registry has no {what}"), is_doubtful }))
                }
                (other, _) => bail!("it answered {other}"),
            }
        };
        asking.await.context("the schema registry")
    }
}
