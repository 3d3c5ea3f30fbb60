//! Tries a contract on a sample, and checks a rule's text. Neither changes anything.

use std::io::Write;
use std::path::Path;

use chrono_tz::Tz;
use citypro_model::api::{Mistake, Preview, RuleCheck, RuleDraft, Sample, table_grant};
use citypro_model::{Contract, name};
use citypro_runner::catalog;
use citypro_runtime::blocking;
use citypro_store::{Store, definitions};

use crate::error::Result;
use crate::query::{Answer, reply_of};
use crate::user::User;

const ROWS_SHOWN: usize = 20;
const REFUSALS_SHOWN: usize = 5;

fn infer(name: &str, bytes: &[u8], zone: Tz) -> anyhow::Result<Contract> {
    let folder = tempfile::tempdir()?;
    let stem = Path::new(name)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
    let path = folder.path().join(format!("{}.sample", &stem[..stem.len().min(60)]));
    std::fs::File::create(&path)?.write_all(bytes)?;
    let inferred = citypro_formats::infer_contract(&path, Some(zone));
    inferred.map_err(|cause| anyhow::anyhow!(cause.to_string().replace(&*path.to_string_lossy(), name)))
}

/// Leaves in `preview` all that it found before any failure.
pub fn try_contract(sample: &Sample, bytes: &[u8], zone: Tz, preview: &mut Preview) -> anyhow::Result<()> {
    let contract = sample
        .contract
        .as_deref()
        .map_or_else(|| infer(&sample.name, bytes, zone), |text| Ok(Contract::parse(text)?))?;
    let is_guessed = sample.contract.is_none() && contract.encoding.is_some();
    let caution =
        if is_guessed { "# The sample is not UTF-8, and `encoding` is a guess. Check its text.\n" } else { "" };
    preview.contract = Some(format!("{caution}{}", contract.to_toml()));
    let (provided, mut batches) = (contract.provided(), Vec::new());
    for chunk in citypro_formats::read_bytes(&sample.name, bytes, &provided, None)? {
        batches
            .push(chunk.rows.slice(0, chunk.rows.num_rows().min(ROWS_SHOWN.saturating_sub(preview.accepted as usize))));
        preview.accepted += chunk.rows.num_rows() as u64;
        preview.refused += chunk.refused.len() as u64;
        let room = REFUSALS_SHOWN - preview.refusals.len();
        preview.refusals.extend(
            chunk.refused.iter().take(room).map(|refusal| format!("Line {}: {}", refusal.line, refusal.reason)),
        );
    }
    preview.first = reply_of(&Answer { schema: provided.schema(), batches, notices: Vec::new() })?;
    contract.check_runs().map_err(anyhow::Error::msg)
}

pub async fn check_rule(store: &Store, user: &User, draft: RuleDraft) -> Result<RuleCheck> {
    let named = Vec::from_iter(name::mentioned_in(&draft.sql));
    let mut definitions = definitions::for_planning(&mut *store.reader().await?, &named).await?;
    definitions.feeds.retain(|feed, _| user.may_read(feed));
    definitions.tables.retain(|table, _| user.may_read(&table_grant(table)));
    blocking(move || {
        Ok(match citypro_engine::compile(&draft.sql, &catalog::build(&definitions)?) {
            Ok(plan) => RuleCheck {
                mistake: None,
                columns: plan.schema().fields().iter().map(|column| column.name().clone()).collect(),
                feeds: catalog::source_feeds(&plan, &definitions),
                keeps: (!plan.is_stateless()).then(|| plan.describe_state()),
                warnings: plan.warnings(),
            },
            Err(citypro_engine::RuleError { line, column, message, suggestion }) => {
                RuleCheck { mistake: Some(Mistake { line, column, message, suggestion }), ..RuleCheck::default() }
            }
        })
    })
    .await
}
