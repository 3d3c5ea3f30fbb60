//! The contract and the keys under which a feed's cache was last written, and whether others may follow them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use citypro_model::Contract;

use super::intake::Intake;
use crate::privacy::PseudonymKeys;
use crate::settings::fingerprints;

const CONTRACT_FILE: &str = "contract.v1.toml";
const KEYS_FILE: &str = "key-fingerprints.v1.json";

fn earlier_contract(folder: &Path) -> Option<Contract> {
    Contract::parse(&fs::read_to_string(folder.join(CONTRACT_FILE)).ok()?).ok()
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
    earlier_contract(folder).map_or(Ok(()), |earlier| contract.check_succeeds(&earlier)).map_err(|cause| {
        anyhow!("{cause}, since rows are stored under the earlier contract; add a field, or name a new feed")
    })
}

/// Makes the intake's contract the last one. If it hides more, what was kept before is hidden too.
pub fn write_down(intake: &mut Intake, keys: &PseudonymKeys) -> anyhow::Result<()> {
    let earlier = earlier_contract(&intake.folder);
    if earlier.is_some_and(|earlier| intake.contract.concealed_since(&earlier).next().is_some()) {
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
