//! What the catalogue says of a captured table, for when its rows are read from it and not from the log.

use std::collections::BTreeSet;

use anyhow::Context;

use super::slot::Slot;
use crate::sources::database::postgres::{Postgres, literal};

/// The columns and rows that the publication lets out. Nothing else may be read.
pub struct Published {
    columns: String,
    row_filter: String,
}

/// Each partition's id, with the transaction that attached it.
pub type Partitions = BTreeSet<(i64, i64)>;

impl Published {
    /// Nothing if the publication lacks the table.
    pub async fn find(connection: &mut Postgres, slot: &Slot) -> anyhow::Result<Option<Self>> {
        // By way of JSON, since servers before version 15 have neither lists of columns nor filters.
        let sql = format!(
            "SELECT CASE WHEN EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
                                      WHERE p.pubname = t.pubname AND prrelid = c.oid
                                      AND to_jsonb(r) ->> 'prattrs' IS NOT NULL)
                        THEN (SELECT string_agg(quote_ident(name), ', ')
                              FROM jsonb_array_elements_text(to_jsonb(t) -> 'attnames') name)
                        ELSE '*' END,
                    coalesce(to_jsonb(t) ->> 'rowfilter', 'true')
             FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname
             JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
             WHERE t.pubname = {} AND c.oid = {}",
            literal(&slot.publication),
            slot.relation
        );
        let found: Option<(String, String)> = connection.all(&sql).await?.pop();
        Ok(found.map(|(columns, row_filter)| Self { columns, row_filter }))
    }

    pub async fn get(connection: &mut Postgres, slot: &Slot) -> anyhow::Result<Self> {
        Self::find(connection, slot).await?.with_context(|| format!("publication `{}` lacks it", slot.publication))
    }

    /// As the edge's own publication has it.
    pub fn whole() -> Self {
        Self { columns: "*".into(), row_filter: "true".into() }
    }

    pub fn selecting(&self, slot: &Slot, condition: &str) -> String {
        format!("SELECT {} FROM {} WHERE ({}) AND {condition}", self.columns, slot.table, self.row_filter)
    }
}

/// Begins a statement, which then has the table and all its partitions as `family`.
pub fn with_family(relation: u32) -> String {
    format!(
        "WITH RECURSIVE family (id) AS (
             SELECT {relation}::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)"
    )
}

pub async fn partitions(connection: &mut Postgres, slot: &Slot) -> anyhow::Result<Partitions> {
    let family = with_family(slot.relation);
    let sql =
        format!("{family} SELECT inhrelid::int8, i.xmin::text::int8 FROM pg_inherits i JOIN family ON inhparent = id");
    Ok(connection.all(&sql).await?.into_iter().collect())
}

/// A condition that just these partitions' rows meet. Their bounds spare the server a scan of the others.
pub async fn within_partitions(connection: &mut Postgres, ids: &[i64]) -> anyhow::Result<String> {
    let ids = Vec::from_iter(ids.iter().map(i64::to_string)).join(", ");
    let sql = format!(
        "SELECT string_agg('(' || coalesce(pg_get_partition_constraintdef(id), 'true') || ')', ' OR ')
         FROM unnest(ARRAY[{ids}]::oid[]) id"
    );
    let (bounds,): (String,) = connection.one(&sql).await?;
    Ok(format!("({bounds}) AND tableoid IN ({ids})"))
}

/// The columns that tell one row from all others. A key that is only on partitions is unique only within each, and the
/// log does not mark it, so these are the keys of all partitions with the columns that choose among them.
pub async fn identity_columns(connection: &mut Postgres, slot: &Slot) -> anyhow::Result<Vec<String>> {
    let sql = format!(
        "{} SELECT DISTINCT attname::text FROM family JOIN pg_class c ON c.oid = id JOIN pg_attribute ON attrelid = id
         WHERE attnum > 0 AND (
             EXISTS (SELECT FROM pg_index WHERE indrelid = id AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
                     AND (indisreplident OR (indisprimary AND relreplident = 'd')))
             OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = id AND objsubid = attnum
                        AND refobjid = id AND deptype = 'i'))",
        with_family(slot.relation)
    );
    Ok(connection.all::<(String,)>(&sql).await?.into_iter().map(|(name,)| name).collect())
}
