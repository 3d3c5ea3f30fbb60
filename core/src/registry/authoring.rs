//! Tries a contract on a sample, and checks a rule's text. Neither changes anything.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use chrono_tz::Tz;
use citypro_model::api::{MAX_SAMPLE_BYTES, Mistake, Preview, RuleCheck, RuleDraft, Sample, table_grant};
use citypro_model::{Contract, name};
use citypro_runner::catalog;
use citypro_runtime::blocking;
use citypro_store::definitions;
use utoipa_axum::routes;

use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};
use crate::identity::User;
use crate::query::{Answer, reply_of};

const ROWS_SHOWN: usize = 20;
const REFUSALS_SHOWN: usize = 5;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(preview_sample))
        .layer(DefaultBodyLimit::max(2 * MAX_SAMPLE_BYTES))
        .routes(routes!(check_rule))
}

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
fn try_contract(sample: &Sample, bytes: &[u8], zone: Tz, preview: &mut Preview) -> anyhow::Result<()> {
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
    preview.first =
        reply_of(&Answer { schema: provided.schema(), batches, notices: Vec::new() }).map_err(ApiError::into_anyhow)?;
    contract.check_runs().map_err(anyhow::Error::msg)
}

/// Infer a contract from a sample file, or try one on it. What is wrong with either is in the reply's `problem`
#[utoipa::path(post, path = "/samples", tag = "registry", security(("token" = ["agency_administrator"])), request_body = Sample,
    responses((status = OK, body = Preview)))]
async fn preview_sample(
    State(core): State<Arc<Core>>,
    _: User,
    Body(sample): Body<Sample>,
) -> ApiResult<Json<Preview>> {
    let bytes = BASE64_STANDARD
        .decode(&sample.content)
        .map_err(|cause| ApiError::invalid(format!("`content` is not base 64: {cause}")))?;
    let zone = core.city.zone();
    let previewing = async move {
        let mut preview = Preview::default();
        let problem = try_contract(&sample, &bytes, zone, &mut preview).err().map(|cause| cause.to_string());
        Ok(Json(Preview { problem, ..preview }))
    };
    core.in_turn(previewing).await
}

/// Check a rule's SQL against the feeds and tables that are granted to you. A mistake is in the reply, with its place
#[utoipa::path(post, path = "/rule-checks", tag = "rules", security(("token" = ["analyst"])), request_body = RuleDraft,
    responses((status = OK, body = RuleCheck)))]
async fn check_rule(
    State(core): State<Arc<Core>>,
    user: User,
    Body(draft): Body<RuleDraft>,
) -> ApiResult<Json<RuleCheck>> {
    let named = Vec::from_iter(name::mentioned_in(&draft.sql));
    let mut definitions = definitions::for_planning(&mut *core.store.pool().acquire().await?, &named).await?;
    definitions.feeds.retain(|feed, _| user.may_read(feed));
    definitions.tables.retain(|table, _| user.may_read(&table_grant(table)));
    blocking(move || {
        Ok(Json(match citypro_engine::compile(&draft.sql, &catalog::build(&definitions)?) {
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
        }))
    })
    .await
}
