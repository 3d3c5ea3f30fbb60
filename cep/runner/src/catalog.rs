//! From the registry's definitions to the engine's catalogue.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use citypro_broker::rows;
use citypro_engine::{Catalog, Engine as RuleEngine, Feed, Plan};
use citypro_model::Contract;
use citypro_model::contract::OnRepeat;
use citypro_model::link::{Definitions, TableVersion};
use citypro_model::name::changes_feed;
use citypro_model::schema::timestamp_type;

pub const CHANGED_AT: &str = "_changed_at";

pub fn build(definitions: &Definitions) -> anyhow::Result<Catalog> {
    let mut catalog = Catalog::default();
    for (name, feed) in &definitions.feeds {
        let contract = Contract::parse_feed(&feed.contract).with_context(|| format!("the contract of `{name}`"))?;
        add_contract(&mut catalog, &contract);
    }
    for (name, versions) in &definitions.tables {
        if let Some(first) = versions.first() {
            catalog.add_table(name, decode_table(first)?);
        }
        if let [_, .., latest] = &versions[..] {
            catalog.foresee_table(name, &decode_table(latest)?);
        }
    }
    for (name, sql) in &definitions.rules {
        catalog.add_rule(name, sql);
    }
    for (alias, name) in &definitions.aliases {
        catalog.add_alias(alias, name);
        let changes = changes_feed(alias);
        let is_taken = |own: &String| own.eq_ignore_ascii_case(&changes);
        if !definitions.feeds.keys().chain(definitions.tables.keys()).chain(definitions.rules.keys()).any(is_taken) {
            catalog.add_alias(changes, changes_feed(name));
        }
    }
    Ok(catalog)
}

/// Adds the feed, and the feed of its revisions if it has them.
pub fn add_contract(catalog: &mut Catalog, contract: &Contract) {
    let mut add_feed = |feed: Feed| {
        let name = feed.name.clone();
        catalog.add_feed(feed);
        for field in &contract.fields {
            field.pseudonym.iter().for_each(|key| catalog.mark_pseudonym(&name, &field.name, key));
        }
    };
    add_feed(Feed {
        name: contract.feed.clone(),
        schema: contract.schema(),
        time_column: contract.time.clone().unwrap_or_default(),
        // Only a horizon that is stated is worth its memory. Otherwise the core corrects joins from the repository.
        late_horizon: contract.late_horizon.map(|span| span.micros()),
    });
    if contract.on_repeat == OnRepeat::Update {
        let (name, schema) = (changes_feed(&contract.feed), changes_schema(contract));
        add_feed(Feed { name, schema, time_column: CHANGED_AT.into(), late_horizon: None });
    }
}

/// The feed's fields, then `_change` and `_changed_at`.
pub fn changes_schema(contract: &Contract) -> SchemaRef {
    let added = [Field::new("_change", DataType::Utf8, true), Field::new(CHANGED_AT, timestamp_type(), true)];
    Arc::new(Schema::new(contract.schema().fields().iter().cloned().chain(added.map(Arc::new)).collect::<Vec<_>>()))
}

/// The feeds whose topics a rule reads, in order of name.
pub fn source_feeds(plan: &Plan, definitions: &Definitions) -> Vec<String> {
    let is_read = |name: &&String| plan.feeds().iter().any(|read| read == *name || *read == changes_feed(name));
    definitions.feeds.keys().filter(is_read).cloned().collect()
}

/// The feed that holds the rows of one of a plan's tables: itself, or the one whose revisions it is.
pub fn source_feed<'a>(table: &str, definitions: &'a Definitions) -> Option<&'a String> {
    let own = definitions.feeds.get_key_value(table).map(|(name, _)| name);
    own.or_else(|| definitions.feeds.keys().find(|name| changes_feed(name) == table))
}

/// Gives an engine every replacement of these tables.
pub fn replace_tables(engine: &mut RuleEngine, tables: &[String], definitions: &Definitions) -> anyhow::Result<()> {
    for name in tables {
        for later in definitions.tables.get(name).into_iter().flatten().skip(1) {
            engine.replace_table(name, decode_table(later)?, later.applies_from)?;
        }
    }
    Ok(())
}

pub fn encode_state(state: &[u8]) -> String {
    BASE64_STANDARD.encode(state)
}

pub(crate) fn decode_state(state: &str) -> anyhow::Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(state)?)
}

pub fn encode_table(table: &RecordBatch) -> anyhow::Result<String> {
    Ok(BASE64_STANDARD.encode(rows::encode(table)?))
}

pub fn decode_table(version: &TableVersion) -> anyhow::Result<RecordBatch> {
    Ok(rows::decode(&BASE64_STANDARD.decode(&version.rows)?)?)
}
