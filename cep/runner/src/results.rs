//! From the engine's output to results that can cross the broker.

use citypro_broker::results::MAX_RESULT_BYTES;
use citypro_engine::Output;
use citypro_model::RawJson;
use citypro_model::api::{Evidence, Place};
use citypro_model::result::{RuleResult, RuleVersion};

/// Each has the id that any host, and the core, gives it.
pub fn from_output(
    rule: &RuleVersion,
    output: &Output,
    unconfirmed_until: Option<i64>,
) -> anyhow::Result<Vec<RuleResult>> {
    let rows = citypro_formats::json_rows(&output.rows)?;
    let results = rows.into_iter().enumerate().map(|(index, row)| {
        let evidence = output.evidence(index).into_iter();
        Ok(RuleResult {
            id: result_id(rule, output.digest(index)),
            rule: rule.clone(),
            time: output.time(index),
            place: output
                .place(index)
                .filter(|(lon, lat)| lon.is_finite() && lat.is_finite())
                .map(|(lon, lat)| Place { lon, lat }),
            unconfirmed_until,
            number: None,
            data: within_limit(RawJson(row))?,
            evidence: evidence
                .map(|row| Evidence { feed: row.feed, origin: row.edge, sequence: row.sequence })
                .collect(),
        })
    });
    results.collect()
}

fn result_id(rule: &RuleVersion, digest: [u8; 16]) -> String {
    blake3::Hasher::new().update(&digest).update(rule.to_string().as_bytes()).finalize().to_hex()[..32].to_owned()
}

/// A result that no message can hold must still raise its alert, and must not block those behind it.
fn within_limit(row: RawJson) -> serde_json::Result<RawJson> {
    match row.text().len() {
        bytes if bytes <= MAX_RESULT_BYTES => Ok(row),
        bytes => RawJson::parse(format!(
            r#"{{"_error":"the row has {bytes} bytes, and a result holds {MAX_RESULT_BYTES}"}}"#
        )),
    }
}
