//! `GROUP BY`, where one key is a time. A group is final once no later row can have that time.

mod window;

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use citypro_model::time::Watermark;
use datafusion::common::Result;

use self::window::{SavedWindow, Window};
use super::{Context, Emit, Eviction, Holding, Operator, Progress, position, positions, types};
use crate::data::{Batch, BatchBuilder, Keys, Value, run_length};
use crate::functions::Aggregate;
use crate::limits::CHUNK_ROWS;
use crate::plan::{Closing, Column, Grid, Group, Node};

pub struct Grouping {
    keys: Vec<usize>,
    /// The keys that tell apart the groups of one window.
    distinguishing: Vec<usize>,
    closes: Option<(usize, Closing)>,
    slicing: Option<Slicing>,
    aggregates: Vec<(Aggregate, usize)>,
    results: BatchBuilder,
    /// Windows, or slices of them, by their ends.
    windows: BTreeMap<i64, Window>,
    /// The end of the latest window that was put together from slices.
    assembled: i64,
}

/// For hopping windows that come in slices: their grid, and the places of their bounds among the keys.
#[derive(Clone, Copy)]
struct Slicing {
    grid: Grid,
    start: Option<usize>,
    end: usize,
}

impl Grouping {
    pub fn new(group: &Group, node: &Node) -> Result<Self> {
        let (input, closing) = (&node.inputs[0].columns, group.closes.as_ref());
        let aggregates =
            group.aggregates.iter().map(|(_, (aggregate, column))| Ok((aggregate.clone(), position(input, column)?)));
        let closes = closing.map(|closing| position(input, &closing.key).map(|key| (key, closing.clone())));
        let slicing = match closing {
            Some(Closing { key, grid: Some(grid), start: Some(start), is_sliced: true, .. }) => Some(Slicing {
                grid: *grid,
                start: position(&group.keys, start).ok(),
                end: position(&group.keys, key)?,
            }),
            _ => None,
        };
        let is_bound =
            |key: &Column| closing.is_some_and(|closing| closing.key == *key || closing.start.as_ref() == Some(key));
        Ok(Self {
            keys: positions(input, &group.keys)?,
            distinguishing: positions(input, group.keys.iter().filter(|key| !is_bound(key)))?,
            closes: closes.transpose()?,
            slicing,
            aggregates: aggregates.collect::<Result<_>>()?,
            results: BatchBuilder::new(&types(&node.produced())),
            windows: BTreeMap::new(),
            assembled: i64::MIN,
        })
    }

    /// The next window to end before `watermark`, and its end.
    fn close(&mut self, watermark: Watermark) -> Option<(i64, Window)> {
        let earliest = self.windows.first_entry()?;
        let Some(slicing) = self.slicing else {
            return watermark.has_passed(*earliest.key()).then(|| earliest.remove_entry());
        };
        let Grid { size, slide, .. } = slicing.grid;
        let end =
            Some(self.assembled.saturating_add(slide).max(*earliest.key())).filter(|end| watermark.has_passed(*end))?;
        let window = self.assemble(slicing, end);
        self.assembled = end;
        self.windows.remove(&end.saturating_sub(size).saturating_add(slide));
        Some((end, window))
    }

    /// Puts together the window that ends at `end`, from its slices.
    fn assemble(&self, slicing: Slicing, end: i64) -> Window {
        let with_bounds = |(index, value): (usize, &Value)| match index {
            _ if index == slicing.end => Value::Int(end),
            _ if Some(index) == slicing.start => Value::Int(end.saturating_sub(slicing.grid.size)),
            _ => value.clone(),
        };
        let mut whole = Window::default();
        for (slice_end, slice) in self.windows.range(..=end) {
            let origins = slice.evidence.origins();
            for (part, key) in slice.groups.iter().enumerate() {
                let Some(group) = whole.groups.find(key) else {
                    let (keys, totals) = (slice.keys(part).iter().enumerate(), slice.totals(part).iter().cloned());
                    whole.open(
                        key,
                        keys.map(with_bounds),
                        totals,
                        origins.get(part).fork(end.abs_diff(*slice_end)),
                        end,
                    );
                    continue;
                };
                whole.evidence.add(group, origins.get(part));
                let totals = whole.totals_mut(group).iter_mut().zip(slice.totals(part));
                self.aggregates
                    .iter()
                    .zip(totals)
                    .for_each(|((aggregate, _), (whole, part))| aggregate.merge(whole, part));
            }
        }
        whole
    }

    fn finish(&mut self, time: i64, window: &Window, context: &mut Context) {
        let origins = window.evidence.origins();
        for group in 0..window.groups.iter().len() {
            let (of_keys, of_totals) = self.results.columns.split_at_mut(self.keys.len());
            of_keys.iter_mut().zip(window.keys(group)).for_each(|(column, key)| column.push(key));
            for ((column, (aggregate, _)), total) in
                of_totals.iter_mut().zip(&self.aggregates).zip(window.totals(group))
            {
                column.push(&context.health.null_if_fault(aggregate.finish(total)));
            }
            self.results.times.push(time);
            self.results.origins.push(origins.get(group));
        }
    }

    /// For each key, the time of its latest row in any window.
    fn last_active(&self) -> HashMap<Vec<u8>, i64> {
        let mut last_active = HashMap::new();
        for window in self.windows.values() {
            for (key, time) in window.groups.iter().zip(&window.latest) {
                let latest = last_active.entry(key.to_vec()).or_insert(*time);
                *latest = (*latest).max(*time);
            }
        }
        last_active
    }

    /// The times that the rows of a window, or of a slice, may have had.
    fn span(&self, end: i64) -> RangeInclusive<i64> {
        /// A local day may be this much longer than its grid's size.
        const LONGEST_CLOCK_CHANGE: i64 = 2 * 3_600_000_000;
        match self.closes.as_ref().map(|(_, closing)| closing) {
            None => end..=end,
            Some(Closing { grid: Some(grid), .. }) => {
                let length = grid.size.saturating_add(if grid.zone.is_some() { LONGEST_CLOCK_CHANGE } else { 0 });
                end.saturating_sub(length)..=end
            }
            Some(Closing { offset, .. }) => i64::MIN..=end.saturating_sub(*offset),
        }
    }
}

impl Operator for Grouping {
    fn push(&mut self, _: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        let distinguishing = Keys::new(&batch, &self.distinguishing);
        let keys: Vec<_> = self.keys.iter().map(|column| batch.cells(*column)).collect();
        let arguments: Vec<_> =
            self.aggregates.iter().map(|(aggregate, column)| (aggregate, batch.cells(*column))).collect();
        let closing_times = self.closes.as_ref().map(|(column, _)| batch.cells(*column));
        let (mut end, mut groups) = (0, Vec::with_capacity(batch.len()));
        while end < batch.len() {
            let (time, length) = match &closing_times {
                Some(times) => (times.value(end).as_int(), times.run_from(end)),
                None => (Some(batch.times[end]), run_length(&batch.times[end..])),
            };
            let rows = end..end + length;
            end = rows.end;
            let Some(window) = time.map(|time| self.windows.entry(time).or_default()) else { continue };
            // In short loops, the processor waits for several rows' memory at once.
            groups.clear();
            groups.extend(rows.clone().map(|row| window.groups.find(distinguishing.of(row))));
            for (row, group) in rows.clone().zip(&mut groups) {
                let (key, origin) = (|| distinguishing.of(row), batch.origins.get(row));
                *group = group.or_else(|| window.groups.find(key()));
                if let Some(group) = *group {
                    window.evidence.add(group, origin);
                    window.latest[group] = batch.times[row];
                } else {
                    let totals = arguments.iter().map(|(aggregate, _)| aggregate.start());
                    *group = Some(window.open(
                        key(),
                        keys.iter().map(|cells| cells.value(row)),
                        totals,
                        origin,
                        batch.times[row],
                    ));
                }
            }
            let mut bytes = window.bytes;
            for (index, (aggregate, cells)) in arguments.iter().enumerate() {
                for (row, group) in rows.clone().zip(groups.iter().flatten()) {
                    aggregate.add_cell(&mut window.totals_mut(*group)[index], cells, row, &mut bytes);
                }
            }
            window.bytes = bytes;
        }
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let (offset, grid) = self.closes.as_ref().map_or((0, None), |(_, closing)| (closing.offset, closing.grid));
        let watermark = inputs[0].time.shifted(offset);
        while let Some((time, window)) = self.close(watermark) {
            self.finish(time, &window, context);
            if self.results.times.len() >= CHUNK_ROWS {
                self.results.take().into_iter().for_each(|batch| emit(context, batch));
            }
        }
        self.results.take().into_iter().for_each(|batch| emit(context, batch));
        // Nothing can come before the next end of a window, which lets windows over these results close on time.
        let time = grid.zip(watermark.time()).map_or(watermark, |(grid, time)| Watermark::at(grid.next_end(time)));
        Ok(Progress { time, earliest: inputs[0].earliest.min(watermark) })
    }

    fn state_bytes(&self) -> usize {
        self.windows.values().map(|window| window.bytes).sum()
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        let last_active = self.last_active();
        for window in self.windows.values() {
            let groups = window.groups.iter().enumerate();
            holdings.extend(groups.map(|(group, key)| Holding::new(last_active[key], window.bytes_of(group, key))));
        }
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        let last_active = self.last_active();
        for (end, window) in std::mem::take(&mut self.windows) {
            let kept =
                window.retain(|key, bytes| !eviction.takes(Holding::new(last_active[key], bytes), self.span(end)));
            self.windows.insert(end, kept);
        }
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        let windows: Vec<_> = self.windows.iter().map(|(end, window)| (end, window.save())).collect();
        postcard::to_stdvec(&(windows, self.assembled))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        let windows: Vec<(i64, SavedWindow)>;
        (windows, self.assembled) = postcard::from_bytes(saved)?;
        self.windows = windows.into_iter().map(|(end, window)| (end, Window::restore(window))).collect();
        Ok(())
    }
}
