//! From a rule's stored results, and those that it gives with every row, to what must change. No I/O.

use std::collections::{HashMap, HashSet, VecDeque};

use citypro_engine::Identity;
use citypro_model::api::Evidence;
use citypro_model::result::RuleResult;

use crate::alerts::{Content, Correction};
use crate::db::results::ResultRecord;

/// Ways in which two results can be one, each of which gives a result's keys. The surest comes first.
#[derive(Clone, Copy)]
enum Likeness {
    SubjectAndValues,
    Subject,
    /// As when a file has been loaded again, and its rows have new numbers.
    TimeAndValues,
    /// As when a late row comes first in a session, or gives a left join's row its partner.
    SharedRow,
}

impl Likeness {
    const ALL: [Self; 4] = [Self::SubjectAndValues, Self::Subject, Self::TimeAndValues, Self::SharedRow];

    fn keys(self, identity: &Identity, content: Content) -> Vec<String> {
        match self {
            Self::SubjectAndValues => vec![format!("{} {}", content.subject(identity), content.data.text())],
            Self::Subject => vec![content.subject(identity)],
            Self::TimeAndValues => vec![format!("{} {}", content.time, content.data.text())],
            Self::SharedRow => {
                let group = content.window_and_group(identity);
                let rows = content.evidence.iter().take(if identity.is_aggregate { usize::MAX } else { 1 });
                rows.map(|Evidence { feed, origin, sequence }| format!("{group} {feed} {origin} {sequence}")).collect()
            }
        }
    }
}

/// Both lists must be of the same span of time.
pub fn compare(
    identity: &Identity,
    stored: &[ResultRecord],
    found: Vec<RuleResult>,
    subject_hash: impl Fn(&RuleResult) -> Option<String>,
) -> Vec<Correction> {
    let mut unmatched = HashMap::<&str, &ResultRecord>::from_iter(stored.iter().map(|result| (&*result.id, result)));
    let (mut pairs, mut new) = (Vec::new(), Vec::new());
    for result in found {
        match unmatched.remove(&*result.id) {
            Some(same) => pairs.push((same, result)),
            None => new.push(result),
        }
    }

    for (is_withdrawn, likeness) in [false, true].into_iter().flat_map(|own| Likeness::ALL.map(|way| (own, way))) {
        let candidates = stored.iter().filter(|own| !new.is_empty() && unmatched.contains_key(&*own.id));
        let mut by_key = HashMap::<String, VecDeque<&str>>::new();
        for result in candidates.filter(|result| !result.is_emptied && result.is_withdrawn() == is_withdrawn) {
            likeness
                .keys(identity, result.into())
                .into_iter()
                .for_each(|key| by_key.entry(key).or_default().push_back(&result.id));
        }
        for result in std::mem::take(&mut new) {
            let mut take = |key: String| {
                let ids = by_key.get_mut(&key)?;
                std::iter::from_fn(|| ids.pop_front()).find_map(|id| unmatched.remove(id))
            };
            match likeness.keys(identity, (&result).into()).into_iter().find_map(&mut take) {
                Some(same) => pairs.push((same, result)),
                None => new.push(result),
            }
        }
    }

    // Of a result that was emptied, only that hash is left to know it by.
    let emptied = unmatched.values().filter(|own| own.is_emptied && !own.is_withdrawn());
    let mut emptied = Vec::from_iter(emptied.filter_map(|own| own.subject.as_ref()));
    new.retain(|result| {
        let hash = subject_hash(result);
        let twin = emptied.iter().position(|own| Some(*own) == hash.as_ref());
        twin.map(|place| emptied.swap_remove(place)).is_none()
    });

    let differs = |(old, new): &(&ResultRecord, RuleResult)| {
        let is_same = (old.time, &old.data, &old.evidence) == (new.time, &new.data, &new.evidence);
        !(old.is_emptied || (is_same && old.is_settled()))
    };
    let gone = stored.iter().filter(|own| unmatched.contains_key(&*own.id) && !own.is_emptied && !own.is_withdrawn());
    new.sort_by_key(|result| result.time);
    // An alert that gathers results by key is not left empty on the way, and so is not withdrawn and raised again.
    (new.into_iter().map(Correction::Raise))
        .chain(pairs.into_iter().filter(differs).map(|(old, new)| Correction::Amend(old.clone(), new)))
        .chain(gone.cloned().map(Correction::Withdraw))
        .collect()
}

/// For when the stored rows are no longer all that the rule read, as after an erasure. `without_late_rows` has the ids
/// of the results that they give without the late ones. A change that would be due even so is not the late rows' doing.
pub fn keep_what_late_rows_explain(changes: &mut Vec<Correction>, without_late_rows: &HashSet<String>) {
    changes.retain(|change| match change {
        Correction::Raise(result) | Correction::Amend(_, result) => !without_late_rows.contains(&result.id),
        Correction::Withdraw(stored) => stored.is_corrected || without_late_rows.contains(&stored.id),
    });
}
