//! A dataset in a MongoDB collection. The edge only ever sends it `find`.
//!
//! A member's type can differ from one document to the next, so no filter is exact: each also lets through the
//! documents in which the member is of another type that the contract could read.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use citypro_model::contract::{Column, Field, FieldType};
use citypro_model::host;
use citypro_model::selection::{Comparison, Value};
use citypro_model::source::Secret;
use citypro_model::time::instant;
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::Client;
use mongodb::bson::{Bson, DateTime, Document, doc};
use mongodb::error::ErrorKind;
use mongodb::options::{ClientOptions, ServerAddress, Tls, TlsOptions};
use tokio::sync::mpsc;

use super::decoding::{cell_name, decode};
use super::narrowing::{Narrowed, Narrower, Test};
use super::{Fetched, Reading};
use crate::settings::reveal;
use crate::sources::Cell;
use crate::supervision::caught;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFERED_ROWS: usize = 1024;

pub struct Collection {
    url: String,
    name: String,
}

impl Collection {
    pub fn open(url: &Secret, name: &str, folder: &Path) -> anyhow::Result<Self> {
        let url = reveal(url, folder).context("`url`")?;
        anyhow::ensure!(url.starts_with("mongodb://"), "write `url` as mongodb://HOST:PORT/DATABASE");
        Ok(Self { url, name: name.to_owned() })
    }

    pub async fn fetch(&self, reading: &Reading<'_>) -> anyhow::Result<Fetched> {
        let (mut contract, mut paths) = (reading.contract.provided(), Vec::new());
        for field in &mut contract.fields {
            field.from = field.columns();
            for column in &mut field.from {
                let Column::Name(path) = std::mem::replace(column, Column::Name(cell_name(paths.len()))) else {
                    bail!("field `{}` names a position, and a document has none", field.name);
                };
                paths.push(path);
            }
        }
        let (filter, is_exact) = reading.narrow(self);
        let limit = reading.selection.limit.filter(|_| is_exact && reading.selection.aggregates.is_none());
        let find = Find {
            collection: self.name.clone(),
            filter: filter.unwrap_or_default(),
            limit: limit.and_then(|limit| limit.try_into().ok()).unwrap_or(0),
            time_limit: reading.settings.backstop(),
            tag: format!("citypro {}", blake3::hash(&citypro_crypto::random::random_bytes::<16>()?)),
            paths,
        };
        let mut options = ClientOptions::parse(&self.url).await?;
        options.server_selection_timeout.get_or_insert(CONNECT_TIMEOUT);
        let is_remote =
            |server: &ServerAddress| matches!(server, ServerAddress::Tcp { host, .. } if !host::is_loopback(host));
        let must_verify = options.tls.is_none() && options.hosts.iter().any(is_remote);
        if must_verify {
            options.tls = Some(Tls::Enabled(TlsOptions::default()));
        }
        let (sender, mut rows) = mpsc::channel(BUFFERED_ROWS);
        // It outlives the query's own runtime, so that it can stop the server's work.
        citypro_sql::server().spawn(async move {
            if let Err(error) = caught(find.run(options, &sender)).await {
                let kind = error.downcast_ref::<mongodb::error::Error>().map(|error| &*error.kind);
                let error = match must_verify && matches!(kind, Some(ErrorKind::ServerSelection { .. })) {
                    true => error.context(host::tls_remedy("tlsCAFile", "tls=false")),
                    false => error,
                };
                sender.send(Err(error)).await.ok();
            }
        });
        let rows = stream::poll_fn(move |context| rows.poll_recv(context));
        Ok(Fetched::Provided(decode(rows.boxed(), &contract, &reading.losses)?))
    }
}

struct Find {
    collection: String,
    filter: Document,
    paths: Vec<String>,
    /// Zero is none.
    limit: i64,
    time_limit: Duration,
    /// Tells its operation from others on the server.
    tag: String,
}

impl Find {
    async fn run(&self, options: ClientOptions, rows: &mpsc::Sender<anyhow::Result<Vec<Cell>>>) -> anyhow::Result<()> {
        let client = Client::with_options(options)?;
        let outcome = tokio::select! {
            outcome = self.read(&client, rows) => outcome,
            () = rows.closed() => Ok(()),
        };
        if rows.is_closed() {
            self.kill(&client).await?;
        }
        outcome
    }

    async fn read(&self, client: &Client, rows: &mpsc::Sender<anyhow::Result<Vec<Cell>>>) -> anyhow::Result<()> {
        let database = client.default_database().context("`url` names no database")?;
        // A misspelt collection would otherwise read as an empty one.
        let existing = database
            .list_collection_names()
            .filter(doc! { "name": &self.collection })
            .authorized_collections(true)
            .await?;
        anyhow::ensure!(!existing.is_empty(), "there is no collection `{}`", self.collection);
        let members = self.paths.iter().filter_map(|path| Some((path.split('.').next()?.to_owned(), Bson::Int32(1))));
        let collection = database.collection::<Document>(&self.collection);
        let find = collection.find(self.filter.clone()).projection(members.collect()).limit(self.limit);
        let mut documents = find.max_time(self.time_limit).comment(self.tag.as_str()).await?;
        while let Some(document) = documents.try_next().await? {
            let document = Bson::Document(document);
            rows.send(Ok(self.paths.iter().map(|path| cell(member(&document, path))).collect())).await.ok();
        }
        Ok(())
    }

    async fn kill(&self, client: &Client) -> anyhow::Result<()> {
        let admin = client.database("admin");
        let mut running =
            admin.aggregate([doc! { "$currentOp": {} }, doc! { "$match": { "command.comment": &self.tag } }]).await?;
        while let Some(operation) = running.try_next().await? {
            admin.run_command(doc! { "killOp": 1, "op": operation.get("opid") }).await?;
        }
        Ok(())
    }
}

fn member<'a>(document: &'a Bson, path: &str) -> Option<&'a Bson> {
    path.split('.').try_fold(document, |parent, step| match parent {
        Bson::Array(items) => items.get(step.parse::<usize>().ok()?),
        other => other.as_document()?.get(step),
    })
}

fn cell(value: Option<&Bson>) -> Cell {
    match value.map(json) {
        None | Some(serde_json::Value::Null) => Cell::Null,
        Some(serde_json::Value::String(digits)) if matches!(value, Some(Bson::Decimal128(_))) => {
            Cell::new("NUMERIC", Some(digits))
        }
        Some(serde_json::Value::String(text)) => Cell::Text(text),
        Some(other) => Cell::Json(other.to_string()),
    }
}

fn json(value: &Bson) -> serde_json::Value {
    match value {
        Bson::String(text) => text.as_str().into(),
        Bson::Int32(number) => (*number).into(),
        Bson::Int64(number) => (*number).into(),
        Bson::Double(number) => (*number).into(),
        Bson::Decimal128(number) => number.to_string().into(),
        Bson::Boolean(truth) => (*truth).into(),
        Bson::DateTime(time) => instant(time.timestamp_millis().saturating_mul(1000)).to_rfc3339().into(),
        Bson::ObjectId(id) => id.to_hex().into(),
        Bson::Array(items) => items.iter().map(json).collect(),
        Bson::Document(members) => members.iter().map(|(name, value)| (name.clone(), json(value))).collect(),
        _ => serde_json::Value::Null,
    }
}

impl Narrower for Collection {
    type Filter = Document;

    fn test(&self, path: &str, field: &Field, test: Test) -> Option<Narrowed<Document>> {
        let other_types: &[&str] = match field.kind {
            FieldType::Text => &["number", "bool", "date", "objectId", "object", "array"],
            FieldType::Int => &["string"],
            FieldType::Float => &["string", "long", "decimal"],
            FieldType::Bool | FieldType::Timestamp => &["string", "number"],
            FieldType::Decimal | FieldType::Point => return None,
        };
        let bson = |value: &Value| match value {
            Value::Text(text) => Some(Bson::from(text)),
            Value::Int(number) => Some(number.into()),
            Value::Float(number) => Some(number.into()),
            Value::Bool(truth) => Some(truth.into()),
            Value::Time(micros) => Some(DateTime::from_millis(micros.div_euclid(1000)).into()),
            Value::Decimal { .. } => None,
        };
        let operator = match test {
            Test::In(values) => doc! { "$in": values.iter().map(bson).collect::<Option<Vec<_>>>()? },
            // A collection's collation may order text in any way.
            Test::Compare(_, Value::Text(_))
            | Test::Compare(Comparison::Equal | Comparison::NotEqual, _)
            | Test::IsNull => return None,
            Test::Compare(Comparison::Less | Comparison::LessOrEqual, value) => doc! { "$lte": bson(&value)? },
            Test::Compare(Comparison::Greater | Comparison::GreaterOrEqual, value) => doc! { "$gte": bson(&value)? },
        };
        let filter = doc! { "$or": [{ path: operator }, { path: { "$type": other_types } }] };
        Some(Narrowed { filter, is_exact: false })
    }

    fn all(parts: Vec<Document>) -> Document {
        doc! { "$and": parts }
    }

    fn any(parts: Vec<Document>) -> Document {
        doc! { "$or": parts }
    }

    fn not(inner: Document) -> Document {
        doc! { "$nor": [inner] }
    }
}
