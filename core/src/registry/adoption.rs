//! An approved contract, until each of its feed's edges runs it.
//!
//! An edge takes one that only narrows by itself. Any other needs a command at the edge, since the agency's own file
//! is what bounds a core that has gone wrong.

use citypro_crypto::short_hash;
use citypro_model::Contract;
use citypro_model::api::ContractMismatch;
use citypro_sql::contracts::{differences, only_narrows};
use sqlx::AnyConnection;

use crate::db;
use crate::db::feed_edges::FeedEdge;

pub async fn mismatches(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Vec<ContractMismatch>> {
    let mismatch = |own: &FeedEdge, text: &str| {
        let (running, approved) = (Contract::parse(own.running_contract())?, Contract::parse(text)?);
        let holds_key = |key: &String| running.fields.iter().any(|field| field.pseudonym.as_ref() == Some(key));
        let holds_keys = approved.fields.iter().filter_map(|field| field.pseudonym.as_ref()).all(holds_key);
        let takes_it = own.may_adopt && holds_keys && only_narrows(&running, &approved);
        let command = (!takes_it).then(|| format!("citypro edge accept {feed} {}", short_hash(text.as_bytes())));
        Ok(ContractMismatch { edge: own.edge.clone(), differences: differences(&running, &approved, None), command })
    };
    let edges = db::feed_edges::of_feed(connection, feed).await?;
    edges.iter().filter_map(|own| Some(mismatch(own, own.approved.as_ref()?))).collect()
}

pub fn describe(ContractMismatch { edge, command, .. }: &ContractMismatch) -> String {
    let remedy = match command {
        Some(command) => format!("Run `{command}` there."),
        None => "It will take it by itself when it is in touch.".into(),
    };
    format!("The edge `{edge}` does not run the contract that was approved, so rows leave it as before. {remedy}")
}
