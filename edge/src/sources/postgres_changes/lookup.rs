//! A large value that an update left alone is not in the log, so the table is asked for it.

use futures::TryStreamExt;

use super::slot::{Capture, Slot};
use super::table::{Published, identity_columns};
use crate::feed::Feed;
use crate::sources::database::connection::as_text;
use crate::sources::database::postgres::{Postgres, identifier, literal};
use crate::sources::database::row::Row;
use crate::sources::database::silence::answer;

/// It has a connection of its own, since the other is busy with the changes.
#[derive(Default)]
pub struct Lookup {
    connection: Option<Postgres>,
    table: Option<(Published, Vec<String>)>,
}

impl Lookup {
    /// The publication or the keys may have been altered.
    pub fn forget_table(&mut self) {
        self.table = None;
    }

    /// The row as it now is, unless it has gone or cannot be told from another. `logged` has the values that are known.
    pub async fn current(
        &mut self,
        feed: &Feed,
        capture: &Capture,
        slot: &Slot,
        logged: &Row,
    ) -> anyhow::Result<Option<Row>> {
        let connection = match self.connection.take() {
            Some(open) => open,
            None => capture.connect().await?,
        };
        let connection = self.connection.insert(connection);
        let table = match self.table.take() {
            Some(known) => known,
            None => (Published::get(connection, slot).await?, identity_columns(connection, slot).await?),
        };
        let (published, identity) = self.table.insert(table);
        let keys = logged.0.iter().filter(|(name, _)| identity.contains(name));
        let tests = Vec::from_iter(keys.map(|(name, cell)| match cell.text() {
            Some(text) => format!("{} = {}", identifier(name), literal(text)),
            None => format!("{} IS NULL", identifier(name)),
        }));
        if tests.is_empty() {
            return Ok(None);
        }
        let sql = format!("{} LIMIT 2", published.selecting(slot, &tests.join(" AND ")));
        let rows: Vec<_> = answer(feed, connection.read(&sql).try_collect()).await?;
        Ok(if let [row] = &rows[..] { Some(as_text(row)) } else { None })
    }
}
