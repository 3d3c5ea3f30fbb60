//! A dataset in a SQL database. The statement is the edge's own, made of names from its file and escaped values.

mod filter;
mod statement;
mod storage;

use std::path::{Path, PathBuf};

use anyhow::Context;
use citypro_model::source::Secret;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};

use self::storage::Table;
use super::decoding::decode;
use super::{Fetched, Reading};
use crate::settings::reveal;
use crate::sources::{Cell, Connection, Dialect};
use crate::supervision::caught;

const BUFFERED_ROWS: usize = 1024;

#[derive(Clone)]
pub struct Database {
    url: String,
    folder: PathBuf,
    dialect: Dialect,
    /// What follows `FROM`.
    relation: String,
}

type Rows = mpsc::Sender<anyhow::Result<Vec<Cell>>>;

impl Database {
    pub fn open(url: &Secret, table: Option<&str>, query: Option<&str>, folder: &Path) -> anyhow::Result<Self> {
        let url = reveal(url, folder).context("`url`")?;
        let dialect = Dialect::of(&url)?;
        Ok(Self { relation: dialect.relation(table, query)?, folder: folder.to_owned(), url, dialect })
    }

    pub async fn fetch(&self, reading: &Reading<'_>) -> anyhow::Result<Fetched> {
        let (sender, mut rows) = mpsc::channel(BUFFERED_ROWS);
        let ((tell_columns, columns), (give_statement, statement)) = (oneshot::channel(), oneshot::channel());
        let database = self.clone();
        // It outlives the query's own runtime, so that it can stop the server's work.
        citypro_sql::server().spawn(async move {
            if let Err(error) = caught(database.run(tell_columns, statement, &sender)).await {
                sender.send(Err(error)).await.ok();
            }
        });
        let Ok(columns) = columns.await else {
            return Err(rows.recv().await.and_then(Result::err).context("the connection ended")?);
        };
        let table = Table::new(self.dialect, &self.relation, columns, reading.contract.timezone());
        let statement = statement::write(&table, reading)?;
        tracing::debug!("asking the database of `{}`: {}", reading.contract.feed, statement.sql);
        give_statement.send(statement.sql).ok();
        let rows = stream::poll_fn(move |context| rows.poll_recv(context));
        let batches = decode(rows.boxed(), &statement.contract, &reading.losses)?;
        Ok(if statement.is_aggregated { Fetched::Aggregated(batches) } else { Fetched::Provided(batches) })
    }

    async fn run(
        &self,
        tell_columns: oneshot::Sender<Vec<(String, String)>>,
        statement: oneshot::Receiver<String>,
        rows: &Rows,
    ) -> anyhow::Result<()> {
        let mut connection = Connection::open(&self.url, &self.folder).await?;
        let interrupter = connection.interrupter().await?;
        let reading = async {
            tell_columns.send(connection.columns(&self.relation).await?).ok();
            let mut found = connection.rows(statement.await?).await?;
            while let Some(row) = found.try_next().await? {
                rows.send(Ok(row.0.into_iter().map(|(_, cell)| cell).collect())).await?;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = reading => outcome,
            () = rows.closed() => Ok(()),
        };
        if rows.is_closed() {
            // While the connection is still open, so that its id cannot have passed to another.
            interrupter.interrupt(&self.url, &self.folder).await?;
        }
        outcome
    }
}
