//! Decodes the messages of PostgreSQL's `pgoutput` plug-in, protocol version 1, with values as text. No I/O.

use bytes::{Buf, TryGetError};

/// What the protocol's times count from.
const YEAR_2000: i64 = 946_684_800_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Begin {
        commit_lsn: u64,
        /// By the server's clock, in microseconds since 1970.
        committed_at: i64,
    },
    Commit {
        end_lsn: u64,
    },
    Relation {
        relation: u32,
        columns: Vec<Column>,
    },
    Insert {
        relation: u32,
        new: Vec<Value>,
    },
    /// `old` is there if the key changed, or the table's replica identity is `FULL`.
    Update {
        relation: u32,
        old: Option<Vec<Value>>,
        new: Vec<Value>,
    },
    Delete {
        relation: u32,
        old: Vec<Value>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// Of no use to a reader of rows.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Null,
    /// A large value that an update did not touch, and so did not log.
    Unchanged,
    Text(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a replication message is malformed")]
pub struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

pub fn decode(mut bytes: &[u8]) -> Result<Message, Malformed> {
    let bytes = &mut bytes;
    Ok(match bytes.try_get_u8()? {
        b'B' => Message::Begin {
            commit_lsn: bytes.try_get_u64()?,
            committed_at: bytes.try_get_i64()?.saturating_add(YEAR_2000),
        },
        b'C' => {
            let _flags_and_commit_lsn = take(bytes, 9)?;
            Message::Commit { end_lsn: bytes.try_get_u64()? }
        }
        b'R' => {
            let (relation, _schema, _name, _identity) =
                (bytes.try_get_u32()?, name(bytes)?, name(bytes)?, take(bytes, 1)?);
            Message::Relation {
                relation,
                columns: (0..bytes.try_get_u16()?).map(|_| column(bytes)).collect::<Result<_, _>>()?,
            }
        }
        b'I' => Message::Insert { relation: bytes.try_get_u32()?, new: tuple(bytes, b"N")? },
        b'U' => {
            let relation = bytes.try_get_u32()?;
            let old = if bytes.starts_with(b"N") { None } else { Some(tuple(bytes, b"KO")?) };
            Message::Update { relation, old, new: tuple(bytes, b"N")? }
        }
        b'D' => Message::Delete { relation: bytes.try_get_u32()?, old: tuple(bytes, b"KO")? },
        b'T' => {
            let (count, _options) = (bytes.try_get_u32()?, take(bytes, 1)?);
            Message::Truncate { relations: (0..count).map(|_| bytes.try_get_u32()).collect::<Result<_, _>>()? }
        }
        _ => Message::Other,
    })
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..length).ok_or(Malformed)
}

fn name(bytes: &mut &[u8]) -> Result<String, Malformed> {
    let length = bytes.iter().position(|byte| *byte == 0).ok_or(Malformed)?;
    Ok(String::from_utf8_lossy(&take(bytes, length + 1)?[..length]).into_owned())
}

fn column(bytes: &mut &[u8]) -> Result<Column, Malformed> {
    let (_flags, name, type_oid, _modifier) =
        (bytes.try_get_u8()?, name(bytes)?, bytes.try_get_u32()?, take(bytes, 4)?);
    Ok(Column { name, type_oid })
}

fn tuple(bytes: &mut &[u8], kinds: &[u8]) -> Result<Vec<Value>, Malformed> {
    if !kinds.contains(&bytes.try_get_u8()?) {
        return Err(Malformed);
    }
    let values = (0..bytes.try_get_u16()?).map(|_| match bytes.try_get_u8()? {
        b'n' => Ok(Value::Null),
        b'u' => Ok(Value::Unchanged),
        b't' => {
            let length = bytes.try_get_u32()? as usize;
            Ok(Value::Text(String::from_utf8(take(bytes, length)?.to_vec()).map_err(|_| Malformed)?))
        }
        _ => Err(Malformed),
    });
    values.collect()
}
