//! Brings the city's rows in line with the catalog. It is safe to drop at any point, and to begin again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use citypro_broker::envelope::{Retraction, Transfer};
use citypro_broker::rows::conform;
use citypro_formats::row_keys;
use citypro_model::link::ErasureOrder;
use citypro_runtime::blocking;

use super::catalog::{Arrival, Catalog, Load, load_id};
use super::copies::{CopiedRows, CopyReader};
use super::ranking::{Candidate, Contest, Rank, Status, Step};
use super::reading::id_of_row;
use crate::delivery::{Delivery, Restoring, RowId, Tag};
use crate::external_sort::ExternalSort;
use crate::feed::Feed;
use crate::feed::index::KnownKey;
use crate::feed::judge::{event_times, keeps_revisions, revision_hashes};

/// Bounds the memory that ranking takes. With more, the copies are read once for each share of the keys.
const KEYS_AT_ONCE: u64 = 250_000;
/// Their sequence numbers must fit in one message.
const KEYS_IN_A_TRANSFER: usize = 10_000;

#[derive(Debug, Clone, Default)]
pub struct Settled {
    /// Rows that stay as they were, under another load or another reading of the same one.
    pub kept: u64,
    pub sent: u64,
    /// The files whose reload could not be finished, and that are now withdrawn.
    pub lost: Vec<String>,
}

/// One load's copy.
#[derive(Clone)]
struct Holder {
    id: u64,
    load: Load,
    inherited: Option<Arrival>,
    status: Status,
    is_changed: bool,
}

/// By load, the position of the row that is to be sent for each key.
type Chosen = HashMap<u64, HashMap<RowId, ((u64, u64), Restoring)>>;

impl Feed {
    pub async fn settle(self: &Arc<Self>, catalog: &mut Catalog, erasures: &[ErasureOrder]) -> anyhow::Result<Settled> {
        let mut settled = Settled { lost: self.gather_copies(catalog).await?, ..Settled::default() };
        self.forget_retired_refusals(catalog).await?;
        self.erase_from_copies(catalog, erasures).await?;
        self.erase_from_reread_refusals(catalog, erasures).await?;
        let holders = self.holders(catalog);
        if self.keeps_copies() {
            self.reconcile(catalog, Arc::new(holders), &mut settled).await?;
        } else {
            let mut sort = ExternalSort::restoring(self, Restoring::AsNew);
            for holder in holders.iter().filter(|holder| holder.status == Status::Unsent) {
                let mut reader = CopyReader::open(self, holder.id)?;
                while let Some((copied, rest)) = reader.next().await? {
                    reader = rest;
                    settled.sent += copied.positions.len() as u64;
                    sort.add(self.restored(holder, &copied)?).await?;
                }
            }
            sort.finish_restoring().await?;
        }
        self.retract_retired(catalog).await?;
        self.sync().await.map(|()| settled)
    }

    /// Makes again those that have been dropped, where their files are still there.
    async fn gather_copies(self: &Arc<Self>, catalog: &mut Catalog) -> anyhow::Result<Vec<String>> {
        let mut lost = Vec::new();
        for (key, load) in catalog.loads().clone() {
            let is_needed = self.keeps_copies() && !self.has_outlived(&load);
            let ids = load.retiring.iter().copied().chain(load.is_stored.then_some(load.id));
            for id in Vec::from_iter(ids.filter(|id| is_needed || (load.is_unsent && *id == load.id))) {
                if !self.ensure_copy(catalog, key, id).await? && load.is_unsent && id == load.id {
                    tracing::error!("{} went before its reload was done, so it is withdrawn", load.content.path);
                    lost.push(load.name().to_owned());
                    catalog.edit(key, |load| {
                        load.is_withdrawn = true;
                        load.retire();
                    });
                }
            }
        }
        Ok(lost)
    }

    fn holders(&self, catalog: &Catalog) -> Vec<Holder> {
        let (inherited, mut holders) = (catalog.inherited_arrivals(), Vec::new());
        for (key, load) in catalog.loads() {
            let holder = |id, status, is_changed| Holder {
                id,
                load: load.clone(),
                inherited: inherited.get(key).copied(),
                status,
                is_changed,
            };
            holders.extend(load.retiring.iter().map(|id| holder(*id, Status::Retiring, true)));
            let may_leave = !load.was_withheld || self.is_withheld();
            if load.is_stored && may_leave && (load.is_unsent || !self.has_outlived(load)) {
                let status = if load.is_unsent { Status::Unsent } else { Status::Standing };
                holders.push(holder(load.id, status, load.is_unsettled));
            }
        }
        holders.retain(|holder| holder.status == Status::Retiring || self.has_copy(holder.id));
        holders.sort_by_key(|holder| (!holder.is_changed, holder.load.number));
        holders
    }

    async fn reconcile(
        self: &Arc<Self>,
        catalog: &mut Catalog,
        holders: Arc<Vec<Holder>>,
        settled: &mut Settled,
    ) -> anyhow::Result<()> {
        // Only the index then tells which keys that load has, so every key must be looked up.
        let is_blind = holders.iter().any(|holder| !self.has_copy(holder.id));
        let rows: u64 = holders.iter().filter(|own| own.is_changed || is_blind).map(|own| own.load.rows).sum();
        let (shares, has_revisions) = (rows / KEYS_AT_ONCE + 1, keeps_revisions(&self.running()));
        let mut statuses = HashMap::<u64, Status>::from_iter(holders.iter().map(|holder| (holder.id, holder.status)));
        statuses.extend(catalog.counters.displaced.map(|id| (id, Status::Retiring)));
        let mut new_rows = ExternalSort::restoring(self, Restoring::AsNew);
        let mut revisions = ExternalSort::restoring(self, Restoring::AsRevision);
        for share in 0..shares {
            let (feed, ranked) = (self.clone(), holders.clone());
            let is_in_share = move |key: &RowId| u128::from_le_bytes(*key) % u128::from(shares) == u128::from(share);
            let contests = blocking(move || feed.rank(&ranked, is_blind, is_in_share)).await?;
            let (mut chosen, mut transfers) = (Chosen::new(), BTreeMap::<_, Vec<_>>::new());
            for run in contests.chunks(KEYS_IN_A_TRANSFER) {
                let known = self.known_keys(run.iter().map(|(key, _)| *key).collect()).await?;
                for ((key, contest), known) in run.iter().zip(known) {
                    let current = known.map(|known| (known, statuses.get(&known.load).copied()));
                    let Some((step, winner)) = contest.step(current, has_revisions).zip(contest.winner) else {
                        continue;
                    };
                    let (heir, restoring) = match step {
                        Step::Transfer(heir) => (Some(heir), None),
                        Step::Send(restoring) => (None, Some(restoring)),
                        Step::Displace => (Some(self.displaced_id(catalog).await?), Some(Restoring::AsNew)),
                    };
                    if let Some((heir, known)) = heir.zip(known) {
                        transfers.entry((known.load, heir)).or_default().push((known.sequence, *key));
                    }
                    match restoring {
                        Some(how) => {
                            _ = chosen.entry(winner.load).or_default().insert(*key, (winner.rank.position, how))
                        }
                        None => settled.kept += 1,
                    }
                }
            }
            for ((from, to), rows) in transfers {
                self.transfer(from, to, rows).await;
            }
            for holder in holders.iter() {
                let Some(wanted) = chosen.remove(&holder.id) else { continue };
                settled.sent += wanted.len() as u64;
                self.pick(holder, wanted, [&mut new_rows, &mut revisions]).await?;
            }
        }
        new_rows.finish_restoring().await?;
        revisions.finish_restoring().await
    }

    /// The holders that have changed must come first, since only their keys are ranked unless it `is_blind`.
    fn rank(
        &self,
        holders: &[Holder],
        is_blind: bool,
        is_in_share: impl Fn(&RowId) -> bool,
    ) -> anyhow::Result<Vec<(RowId, Contest)>> {
        let (contract, mut contests) = (self.running(), HashMap::<RowId, Contest>::new());
        for holder in holders.iter().filter(|holder| holder.status != Status::Retiring || self.has_copy(holder.id)) {
            let mut reader = CopyReader::open(self, holder.id)?;
            while let Some(CopiedRows { rows, positions }) = reader.read()? {
                let (keys, values, rows) = self.identify(&rows)?;
                let times = event_times(&rows, &contract).values();
                for (row, key) in keys.into_iter().enumerate().filter(|(_, key)| is_in_share(key)) {
                    if !(holder.is_changed || is_blind || contests.contains_key(&key)) {
                        continue;
                    }
                    let position = positions[row];
                    let arrival = holder.inherited.unwrap_or_else(|| holder.load.arrival_of(position.0));
                    let rank = Rank { scan: arrival.scan, time: times[row], file: arrival.order, position };
                    let contest = contests.entry(key).or_default();
                    contest.is_affected |= holder.is_changed;
                    let candidate = Candidate { rank, load: holder.id, status: holder.status, values: values[row] };
                    contest.enter(candidate, keeps_revisions(&contract));
                }
            }
        }
        Ok(contests.into_iter().filter(|(_, contest)| contest.winner.is_some()).collect())
    }

    /// Copied rows' keys and hashes, as the index has them, and the rows under the running contract.
    pub(super) fn identify(&self, rows: &RecordBatch) -> anyhow::Result<(Vec<RowId>, Vec<u64>, RecordBatch)> {
        let contract = self.running();
        let rows = conform(rows, &contract.schema())?;
        let hashed = self.earlier_fields.as_first_typed(&rows)?;
        Ok((row_keys(&hashed, &contract).unwrap_or_default(), revision_hashes(&hashed, &contract), rows))
    }

    /// Nothing for a key that is unknown, or whose row the city lacks.
    async fn known_keys(self: &Arc<Self>, keys: Vec<RowId>) -> anyhow::Result<Vec<Option<KnownKey>>> {
        self.with_intake(move |intake| intake.known_keys(&keys)).await
    }

    async fn displaced_id(self: &Arc<Self>, catalog: &mut Catalog) -> anyhow::Result<u64> {
        if let Some(id) = catalog.counters.displaced {
            return Ok(id);
        }
        let state = self.state();
        let id = load_id(&[&state.generation.to_le_bytes(), &state.applied.to_le_bytes()]);
        catalog.counters.displaced = Some(id);
        self.deliver(catalog.changes_and_counters(self)?).await;
        Ok(id)
    }

    async fn transfer(self: &Arc<Self>, from: u64, to: u64, mut rows: Vec<(u64, RowId)>) {
        rows.sort_unstable();
        for rows in rows.chunks(KEYS_IN_A_TRANSFER) {
            let runs = rows.chunk_by(|(earlier, _), (later, _)| earlier + 1 == *later);
            let sequences = runs.map(|run| run[0].0..run[0].0 + run.len() as u64).collect();
            self.deliver(Delivery {
                retracts: Some(Retraction { load: from, transfer: Some(Transfer { to, sequences }) }),
                transferred_keys: rows.iter().map(|(_, key)| *key).collect(),
                ..Delivery::empty(self.contract())
            })
            .await;
        }
    }

    /// Adds the wanted rows of a copy to the sort of new rows, or to that of revisions.
    async fn pick(
        self: &Arc<Self>,
        holder: &Holder,
        mut wanted: HashMap<RowId, ((u64, u64), Restoring)>,
        mut sorts: [&mut ExternalSort; 2],
    ) -> anyhow::Result<()> {
        let mut reader = CopyReader::open(self, holder.id)?;
        while let Some((copied, rest)) = reader.next().await? {
            reader = rest;
            let mut picked = [Vec::new(), Vec::new()];
            for (row, key) in self.identify(&copied.rows)?.0.into_iter().enumerate() {
                if let Some(&(_, restoring)) = wanted.get(&key).filter(|(own, _)| *own == copied.positions[row]) {
                    wanted.remove(&key);
                    picked[usize::from(restoring == Restoring::AsRevision)].push(row);
                }
            }
            for (sort, rows) in sorts.iter_mut().zip(picked) {
                sort.add(self.restored(holder, &copied.take(&rows)?)?).await?;
            }
        }
        Ok(())
    }

    fn restored(&self, holder: &Holder, copied: &CopiedRows) -> anyhow::Result<Delivery> {
        let (contract, input) = (self.running(), Arc::<str>::from(holder.load.content.path.as_str()));
        let tag = |position: &(u64, u64)| Tag {
            id: Some(id_of_row(holder.id, *position)),
            load: holder.id,
            ..Tag::new(input.clone(), position.0)
        };
        let (rows, tags) = (conform(&copied.rows, &contract.schema())?, copied.positions.iter().map(tag).collect());
        Ok(Delivery { rows, tags, ..Delivery::empty(&contract) })
    }

    /// Last, so that no row is missing from the city meanwhile.
    async fn retract_retired(self: &Arc<Self>, catalog: &mut Catalog) -> anyhow::Result<()> {
        let changed = catalog.loads().iter().filter(|(_, load)| load.is_unsettled || !load.retiring.is_empty());
        let changed = Vec::from_iter(changed.map(|(key, load)| (*key, load.clone())));
        for (key, _) in &changed {
            catalog.edit(*key, |load| load.is_unsent = false);
        }
        for (key, load) in &changed {
            for id in &load.retiring {
                catalog.edit(*key, |load| load.retiring.retain(|own| own != id));
                self.deliver(Delivery { retracts: Some(Retraction::of_all(*id)), ..catalog.changes(self)? }).await;
                // A withdrawn load keeps its copy, to be brought back from.
                if *id != load.id {
                    self.discard_copy(*id)?;
                }
            }
        }
        for (key, _) in &changed {
            catalog.edit(*key, |load| load.is_unsettled = false);
        }
        catalog.counters.awaits_erasures = false;
        let retracts = catalog.counters.displaced.take().map(Retraction::of_all);
        self.deliver(Delivery { retracts, ..catalog.changes_and_counters(self)? }).await;
        Ok(changed.iter().filter(|_| !self.keeps_copies()).try_for_each(|(_, load)| self.discard_copy(load.id))?)
    }
}
