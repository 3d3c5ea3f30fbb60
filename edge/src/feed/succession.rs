//! The contract and the keys under which a feed's cache was last written, and whether others may follow them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use citypro_model::Contract;

use super::earlier_fields::EarlierFields;
use super::intake::Intake;
use super::loads::discard_copies;
use crate::privacy::PseudonymKeys;
use crate::settings::fingerprints;

const CONTRACT_FILE: &str = "contract.v1.toml";
const KEYS_FILE: &str = "key-fingerprints.v1.json";

fn earlier_contract(folder: &Path) -> Option<Contract> {
    Contract::parse(&fs::read_to_string(folder.join(CONTRACT_FILE)).ok()?).ok()
}

/// The contract that the feed last ran under, if it has run in this folder.
pub fn last_contract(edge_folder: &Path, feed: &str) -> Option<Contract> {
    earlier_contract(&super::folder(edge_folder, feed))
}

/// Must come before the cache is read under the intake's contract.
pub fn note_changed_fields(intake: &mut Intake) -> anyhow::Result<()> {
    let (known, now) = (EarlierFields::load(&intake.folder)?, intake.clock.now());
    let mut fields = known.clone();
    fields.forget_old_drops(now);
    match earlier_contract(&intake.folder).filter(|earlier| earlier.fields != intake.contract.fields) {
        Some(earlier) if intake.has_accepted_rows()? => fields.note_change(&earlier, &intake.contract, now),
        _ => {}
    }
    if fields != known {
        fields.save(&intake.folder)?;
    }
    intake.earlier_fields = Arc::new(fields);
    Ok(())
}

/// A new contract must be able to read what was written under the last.
pub fn check_succession(edge_folder: &Path, contract: &Contract, keys: &PseudonymKeys) -> anyhow::Result<()> {
    let folder = &super::folder(edge_folder, &contract.feed);
    let earlier_keys = fs::read(folder.join(KEYS_FILE))
        .ok()
        .and_then(|json| serde_json::from_slice::<BTreeMap<String, String>>(&json).ok());
    for (name, fingerprint) in earlier_keys.unwrap_or_default() {
        let is_same = keys.fingerprint(&name).is_none_or(|now| now == fingerprint);
        ensure!(
            is_same,
            "key `{name}` has another secret than before, so its old and new pseudonyms would never match"
        );
    }
    let fields = EarlierFields::load(folder)?;
    earlier_contract(folder).map_or(Ok(()), |last| contract.check_succeeds(&fields.with_dropped(&last))).map_err(
        |cause| anyhow!("{cause}, since rows are stored under the earlier contract; add a field, or name a new feed"),
    )
}

/// Makes the intake's contract the last one. If it hides more, what was kept before is hidden too.
pub fn write_down(intake: &mut Intake, keys: &PseudonymKeys) -> anyhow::Result<()> {
    let (earlier, contract) = (earlier_contract(&intake.folder), &intake.contract);
    let has_dropped = earlier.as_ref().is_some_and(|earlier| contract.lacks(earlier).next().is_some());
    let earlier = earlier.map(|earlier| intake.earlier_fields.with_dropped(&earlier));
    let hides_more = earlier.as_ref().is_some_and(|earlier| contract.concealed_since(earlier).next().is_some());
    if hides_more || earlier.is_some_and(|earlier| earlier.filter != contract.filter) {
        discard_copies(&intake.folder)?;
    }
    if hides_more || has_dropped {
        intake.amend(|state| {
            (state.concealed_from, state.concealed_from_offset) = (state.next_sequence, state.applied)
        })?;
        intake.sync()?;
    }
    intake.refused.bring_up_to_date()?;
    let held = serde_json::to_string(&BTreeMap::from_iter(fingerprints(&intake.contract, keys)))?;
    [(CONTRACT_FILE, intake.contract.to_toml()), (KEYS_FILE, held)].iter().try_for_each(|(name, text)| {
        let path = intake.folder.join(name);
        fs::write(&path, text).with_context(|| path.display().to_string())
    })
}
