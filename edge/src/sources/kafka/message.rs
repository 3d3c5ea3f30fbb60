//! From a message's bytes to its rows.

use std::borrow::Cow;
use std::sync::Arc;

use citypro_formats::{AvroRow, FormatError};
use citypro_model::Contract;
use citypro_model::contract::{Column, Field, OnError};
use citypro_model::source::Source;
use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::value::RawValue;

use super::commits::Timing;
use super::connect::{LogicalTypes, Members};
use super::debezium::{Change, Operation};
use super::framing::unframe;
use super::protobuf::ProtobufError;
use super::registry::{Registry, Schema, Schemas};
use crate::delivery::{Delivery, MAX_KEPT_MESSAGE_BYTES, row_id};
use crate::feed::{Feed, KeptRefusal, keeps_revisions};
use crate::sources::database::row::{only_key_required, read_lines};

/// These stand for the header of a refusal whose bytes are a whole message, or the key of one that has no value.
const WHOLE_MESSAGE: &str = "(Kafka message)";
const TOMBSTONE: &str = "(Kafka tombstone)";

/// Why a whole message is set aside.
#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    /// The registry has no usable schema of its id.
    #[error("{0}")]
    Schema(String),
    #[error(transparent)]
    Protobuf(#[from] ProtobufError),
    #[error(transparent)]
    Avro(#[from] FormatError),
    #[error("{0}")]
    AvroValue(String),
    #[error("the change has no row in `after`")]
    NoRowAfter,
    #[error(transparent)]
    Rows(anyhow::Error),
}

/// A message's value, or its key if it has none.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub bytes: &'a [u8],
    pub is_tombstone: bool,
}

impl<'a> Body<'a> {
    pub fn of(message: &'a OwnedMessage) -> Self {
        match message.payload() {
            Some(bytes) => Self { bytes, is_tombstone: false },
            None => Self::key_of(message),
        }
    }

    pub fn key_of(message: &'a OwnedMessage) -> Self {
        Self { bytes: message.key().unwrap_or_default(), is_tombstone: true }
    }

    pub fn matters_to(&self, contract: &Contract) -> bool {
        !self.is_tombstone || keeps_revisions(contract)
    }

    pub fn schema_id(&self) -> Option<u32> {
        // A key that is a small number in eight bytes opens with zeros too.
        unframe(self.bytes).map(|(id, _)| id).filter(|id| *id > 0 || !self.is_tombstone)
    }
}

/// A body without its frame.
pub struct Opened<'a> {
    /// In any format if there was no frame, and otherwise JSON.
    pub document: Cow<'a, [u8]>,
    pub wrapped: Option<Wrapped>,
    avro: Option<AvroRow>,
}

/// What is inside Connect's `schema` and `payload`, or Debezium's envelope, or a key.
pub enum Wrapped {
    Row(Members),
    Change(Box<Change>),
}

impl<'a> Opened<'a> {
    pub fn new(body: Body<'a>, schemas: &Schemas) -> Result<Self, MessageError> {
        let (no_types, mut avro) = (LogicalTypes::default(), None);
        let schema = body.schema_id().and_then(|id| schemas.get(&id));
        let schema = schema
            .map(|found| found.as_deref().map_err(|unusable| MessageError::Schema(unusable.reason.clone())))
            .transpose()?;
        let (document, types) = match schema.zip(unframe(body.bytes)) {
            None => (Cow::Borrowed(body.bytes), &no_types),
            Some((Schema::Json(types), (_, data))) => (Cow::Borrowed(data), types),
            Some((Schema::Protobuf(schema), (_, data))) => (schema.to_json(data)?.into_bytes().into(), &no_types),
            Some((Schema::Avro(datums, types), (_, data))) => {
                let row = avro.insert(datums.decode(data)?);
                (std::mem::take(&mut row.json).into_bytes().into(), types)
            }
        };
        Ok(Self { wrapped: unwrap(&document, types, body.is_tombstone), document, avro })
    }
}

fn unwrap(document: &[u8], types: &LogicalTypes, is_key: bool) -> Option<Wrapped> {
    // Most messages are neither, and need not be parsed twice.
    let text = str::from_utf8(document)
        .ok()
        .filter(|text| is_key || text.contains("\"op\"") || text.contains("\"payload\""))?;
    let mut members: Members = serde_json::from_str(text).ok()?;
    let mut own_types = None;
    if let (Some(schema), Some(payload), 2) = (members.get("schema"), members.get("payload"), members.len()) {
        own_types = Some(LogicalTypes::of([schema.get()]));
        members = serde_json::from_str::<Option<_>>(payload.get()).ok()?.unwrap_or_default();
    }
    let types = own_types.as_ref().unwrap_or(types);
    match Change::of(members, types) {
        Ok(change) => Some(Wrapped::Change(Box::new(change))),
        Err(mut row) if is_key || own_types.is_some() => {
            types.convert(&mut row, is_key);
            Some(Wrapped::Row(row))
        }
        Err(_) => None,
    }
}

pub fn json_line(row: &Members) -> String {
    serde_json::to_string(row).unwrap_or_default().replace(['\n', '\r'], " ") + "\n"
}

pub struct MessageReader<'a> {
    feed: &'a Feed,
    schemas: &'a Schemas,
    /// What has a schema is in UTF-8, whatever the topic's other messages are in.
    in_utf8: Contract,
    of_deleted: Contract,
    columns: Vec<String>,
    /// Those of the fields that refuse a row for a bad value.
    strict_columns: Vec<String>,
    key_columns: Vec<String>,
}

impl<'a> MessageReader<'a> {
    pub fn new(feed: &'a Feed, schemas: &'a Schemas) -> Self {
        let in_utf8 = Contract { encoding: None, ..feed.contract().clone() };
        let columns_where = |is_wanted: &dyn Fn(&Field) -> bool| {
            let columns = in_utf8.fields.iter().filter(|field| is_wanted(field)).flat_map(Field::columns);
            Vec::from_iter(columns.filter_map(|column| if let Column::Name(name) = column { Some(name) } else { None }))
        };
        Self {
            columns: columns_where(&|_| true),
            strict_columns: columns_where(&|field| field.on_error != OnError::Null),
            key_columns: columns_where(&|field| in_utf8.key.contains(&field.name)),
            of_deleted: only_key_required(&in_utf8),
            feed,
            schemas,
            in_utf8,
        }
    }

    pub fn read(&self, input: &str, body: Body) -> (Delivery, Timing) {
        let contract = self.feed.contract();
        if !body.matters_to(contract) {
            return (Delivery::empty(contract), Timing::Unstated);
        }
        let read = Opened::new(body, self.schemas).and_then(|opened| self.read_opened(input, body, opened));
        let (mut delivery, timing) = read.unwrap_or_else(|reason| {
            (Delivery::unreadable(contract, input, body.bytes, reason.to_string()), Timing::Unstated)
        });
        // As a row, it would lose its frame or its envelope, and a delete would come back as an insert.
        let is_one = delivery.received() == 1 || timing != Timing::Unstated;
        let is_plain = body.schema_id().is_none() && timing == Timing::Unstated;
        for (_, refusal) in delivery.refused.iter_mut().filter(|_| is_one && body.bytes.len() <= MAX_KEPT_MESSAGE_BYTES)
        {
            if !is_plain || refusal.header.is_none() && refusal.raw.as_bytes() != body.bytes.trim_ascii() {
                refusal.header = Some(if body.is_tombstone { TOMBSTONE } else { WHOLE_MESSAGE }.into());
                refusal.undecoded = Some(body.bytes.into());
            }
        }
        let hash = blake3::hash(body.bytes);
        for (index, tag) in delivery.tags.iter_mut().enumerate() {
            tag.id = Some(row_id(&[input.as_bytes(), &(index as u64).to_le_bytes(), hash.as_bytes()]));
        }
        (delivery, timing)
    }

    fn read_opened(&self, input: &str, body: Body, opened: Opened) -> Result<(Delivery, Timing), MessageError> {
        let Opened { document, wrapped, avro } = opened;
        let check = |columns: &[String], prefix: &str| {
            let paths = || Vec::from_iter(columns.iter().map(|column| format!("{prefix}{column}")));
            avro.as_ref()
                .and_then(|row| row.fault_in(&paths()))
                .map_or(Ok(()), |fault| Err(MessageError::AvroValue(fault)))
        };
        let nothing = || Ok((Delivery::empty(&self.in_utf8), Timing::Unstated));
        match wrapped {
            Some(Wrapped::Row(key)) if body.is_tombstone && self.key_in(&key).is_some() => {
                check(&self.key_columns, "")?;
                Ok((self.read_row(input, &key, true)?, Timing::Tombstone))
            }
            _ if body.is_tombstone => nothing(),
            Some(Wrapped::Row(row)) if row.is_empty() => nothing(),
            Some(Wrapped::Row(row)) if !self.reads_wrapping(Some(&row)) => {
                Ok((self.read_row(input, &row, false)?, Timing::Unstated))
            }
            Some(Wrapped::Change(change)) if !self.reads_wrapping(change.after.as_ref().or(change.before.as_ref())) => {
                match change.operation {
                    Operation::Other => return nothing(),
                    Operation::Delete => check(&self.key_columns, "before.")?,
                    Operation::Upsert => check(&self.strict_columns, "after.")?,
                }
                let timing = change.timing;
                Ok((self.read_change(input, *change)?, timing))
            }
            _ => {
                check(&self.strict_columns, "")?;
                let contract = if body.schema_id().is_some() { &self.in_utf8 } else { self.feed.contract() };
                Ok((Delivery::read_message(contract, input, &document, self.feed.previous_time()), Timing::Unstated))
            }
        }
    }

    fn read_change(
        &self,
        input: &str,
        Change { operation, before, after, about, .. }: Change,
    ) -> Result<Delivery, MessageError> {
        if operation == Operation::Delete {
            // With no row, it is left to the tombstone that follows.
            return before.map_or(Ok(Delivery::empty(&self.in_utf8)), |before| self.read_row(input, &before, true));
        }
        let mut row = after.ok_or(MessageError::NoRowAfter)?;
        let has_other_key = |before: &Members| self.key_in(before).is_some_and(|key| Some(key) != self.key_in(&row));
        let ended = before.filter(has_other_key).map(|before| self.read_row(input, &before, true)).transpose()?;
        for (name, value) in about {
            if column(&row, &name).is_none() {
                row.insert(name, value);
            }
        }
        let parts = ended.into_iter().chain([self.read_row(input, &row, false)?]).collect();
        Delivery::join(&self.in_utf8, parts).map_err(|cause| MessageError::Rows(cause.into()))
    }

    fn read_row(&self, input: &str, row: &Members, is_deleted: bool) -> Result<Delivery, MessageError> {
        let contract = if is_deleted { &self.of_deleted } else { &self.in_utf8 };
        let read = read_lines(contract, input, &json_line(row), self.feed.previous_time());
        let mut delivery = read.map_err(MessageError::Rows)?;
        delivery.tags.iter_mut().for_each(|tag| tag.is_deleted = is_deleted);
        Ok(delivery)
    }

    /// The values of the contract's key, if the row has them all.
    fn key_in<'r>(&self, row: &'r Members) -> Option<Vec<&'r str>> {
        let values =
            self.key_columns.iter().map(|path| column(row, path).map(RawValue::get).filter(|value| *value != "null"));
        values.collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())
    }

    /// Whether the contract takes the message as it is, by paths such as `payload.after.id`.
    fn reads_wrapping(&self, row: Option<&Members>) -> bool {
        let leads_in = |path: &String| {
            let first = path.split('.').next().unwrap_or_default().trim().to_lowercase();
            ["payload", "before", "after"].contains(&&*first) && row.is_none_or(|row| column(row, &first).is_none())
        };
        self.columns.iter().any(leads_in)
    }
}

/// The member that a dotted path begins with.
fn column<'r>(row: &'r Members, path: &str) -> Option<&'r RawValue> {
    let named =
        |name: &str| row.iter().find(|(own, _)| own.eq_ignore_ascii_case(name.trim())).map(|(_, value)| &**value);
    named(path).or_else(|| named(path.split_once('.')?.0))
}

/// For each refusal that is a whole message, what it holds under the contract and the registry as they now are.
pub async fn read_kept_messages(feed: &Arc<Feed>, kept: &[KeptRefusal]) -> anyhow::Result<Vec<Option<Delivery>>> {
    let message_of = |kept: &KeptRefusal| {
        let marker = kept.header.as_deref().filter(|header| [WHOLE_MESSAGE, TOMBSTONE].contains(header))?;
        Some((kept.undecoded()?, marker == TOMBSTONE))
    };
    let messages = Vec::from_iter(kept.iter().map(message_of));
    let bodies = messages
        .iter()
        .map(|message| message.as_ref().map(|(bytes, is_tombstone)| Body { bytes, is_tombstone: *is_tombstone }));
    let bodies = Vec::from_iter(bodies);
    let schemas = match &feed.settings().source {
        Source::Kafka(settings) if bodies.iter().any(Option::is_some) => {
            let wanted = Vec::from_iter(bodies.iter().flatten().copied());
            Registry::open(settings, &feed.settings().folder)?.look_up(&wanted).await?
        }
        _ => Schemas::new(),
    };
    let reader = MessageReader::new(feed, &schemas);
    Ok(kept.iter().zip(bodies).map(|(kept, body)| Some(reader.read(&kept.input, body?).0)).collect())
}
