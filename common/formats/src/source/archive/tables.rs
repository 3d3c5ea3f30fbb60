//! Chooses among the tables of an archive, and reads them as one.

use super::copies::without_copies;
use super::probe::{Probe, mentions_most};
use super::{Member, listed};
use crate::error::FormatError;
use crate::record::Record;
use crate::run::TakeRun;
use crate::source::{Layout, Source, Wanted};

pub(super) fn open(members: Vec<Member>, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
    let mut members = if members.len() > 1 { choose(members, wanted)? } else { members }.into_iter();
    let first = members.next().ok_or_else(|| FormatError::new("every table in this ZIP archive is empty"))?;
    Ok(Box::new(Tables {
        source: first.origin.open(wanted).map_err(|error| error.in_member(&first.name))?,
        name: first.name,
        is_alone: members.len() == 0,
        unread: members,
        wanted: wanted.clone(),
        lines_before: 0,
        line: 0,
    }))
}

/// With a contract, the members that have its columns. With none, all of them, as long as they have one shape.
fn choose(members: Vec<Member>, wanted: &Wanted) -> Result<Vec<Member>, FormatError> {
    let mut probes = probe_all(members, wanted)?;
    if wanted.columns.is_empty() && probes.iter().any(|probe| probe.names.len() > 1) {
        probes.retain(|probe| probe.names.len() > 1 || !probe.member.is_plain());
    }
    let names = listed(probes.iter().map(|probe| &probe.member.name));
    if let Some(best) = probes.iter().rev().max_by_key(|probe| probe.wanted_columns).cloned()
        && !wanted.columns.is_empty()
    {
        if best.wanted_columns == 0 {
            return Err(FormatError::new(format!("no table in this ZIP archive has the contract's columns: {names}")));
        }
        let (chosen, others): (Vec<_>, Vec<_>) = probes.into_iter().partition(|probe| is_of_feed(probe, &best, wanted));
        if let Some(part) = others.iter().find(|other| other.is_part_without_header(&chosen)) {
            let cause = "its first line is data, not a header; put the names of its columns above it, or take it out of \
                         the archive";
            return Err(FormatError::new(cause).in_member(&part.member.name));
        }
        probes = chosen;
    }
    let probes = without_copies(probes, wanted)?;
    if wanted.columns.is_empty() && probes.iter().any(|probe| !probe.has_shape_of(&probes[0])) {
        return Err(FormatError::new(format!(
            "this ZIP archive holds tables with different columns: {names}; unpack the one that you need, or give a \
             contract that names its columns"
        )));
    }
    Ok(probes.into_iter().map(|probe| probe.member).collect())
}

/// Leaves out notes and empty files. What cannot be read passes for notes only if it does not name the columns.
fn probe_all(members: Vec<Member>, wanted: &Wanted) -> Result<Vec<Probe>, FormatError> {
    let is_all_plain = members.iter().all(Member::is_plain);
    let (mut probes, mut unreadable) = (Vec::new(), Vec::new());
    for member in members {
        let may_be_notes = member.is_plain() && !is_all_plain;
        match Probe::of(&member, wanted) {
            Ok(probe) if probe.names.is_empty() => {}
            Ok(probe) if may_be_notes && probe.names.len() == 1 && probe.wanted_columns == 0 => {}
            Ok(probe) => probes.push(probe),
            Err(error) if may_be_notes => unreadable.push((member, error)),
            Err(error) => return Err(error.in_member(&member.name)),
        }
    }
    let best = probes.iter().max_by_key(|probe| (probe.wanted_columns, probe.names.len()));
    let best_names = Vec::from_iter(best.iter().flat_map(|best| &best.header).map(String::as_str));
    let wanted_names = Vec::from_iter(wanted.names());
    let is_data = |member: &Member| mentions_most(member, &wanted_names) || mentions_most(member, &best_names);
    match unreadable.into_iter().find(|(member, _)| is_data(member)) {
        Some((member, error)) => Err(error.in_member(&member.name)),
        None => Ok(probes),
    }
}

/// An earlier month may lack columns, but a table of something else shares few of them. One that is like the `best`
/// and lacks a required column is chosen too, so that reading it reports that.
fn is_of_feed(probe: &Probe, best: &Probe, wanted: &Wanted) -> bool {
    let found = probe.wanted_columns;
    let may_be_too_narrow = !wanted.has_header && probe.has_time_in_first_row;
    if found == best.wanted_columns || ((found > 0 || may_be_too_narrow) && probe.has_shape_of(best)) {
        return true;
    }
    let has_no_others = found >= probe.names.len() || probe.names.is_subset(&best.names);
    probe.has_required
        && match wanted.required.iter().filter(|required| **required).count() {
            0 => found > 1 && has_no_others,
            // Tables of all kinds have a time or an `id`.
            1 => has_no_others || found * 2 > best.wanted_columns,
            _ => true,
        }
}

/// Lines are numbered on from one table to the next, since a source knows a row by its line.
struct Tables {
    source: Box<dyn Source>,
    name: String,
    is_alone: bool,
    unread: std::vec::IntoIter<Member>,
    wanted: Wanted,
    lines_before: u64,
    /// Of the last row, within its own table.
    line: u64,
}

impl Source for Tables {
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        let mut opens_table = false;
        while !self.source.next(record).map_err(|error| error.in_member(&self.name))? {
            let Some(member) = self.unread.next() else { return Ok(false) };
            self.source = member.origin.open(&self.wanted).map_err(|error| error.in_member(&member.name))?;
            self.name = member.name;
            self.lines_before += std::mem::take(&mut self.line);
            opens_table = true;
        }
        self.line = record.line;
        record.line += self.lines_before;
        record.opens_table = opens_table;
        Ok(true)
    }

    fn offer_run(&mut self, most: usize, take: TakeRun) -> usize {
        if self.is_alone { self.source.offer_run(most, take) } else { 0 }
    }

    fn layout(&self) -> Layout<'_> {
        self.source.layout()
    }

    fn place_of_row(&self) -> Option<String> {
        (!self.is_alone).then(|| format!("{}, line {}", self.name, self.line))
    }
}
