//! Chooses among the tables of an archive, and reads them as one.

use std::collections::HashSet;

use super::{DATA_EXTENSIONS, Member, extension, listed, stem};
use crate::error::FormatError;
use crate::record::Record;
use crate::run::TakeRun;
use crate::source::{Layout, Source, Wanted};

/// Objects show their columns only as they are read.
const PROBED_ROWS: usize = 100;

/// What the first rows of a member show.
struct Probe {
    member: Member,
    names: HashSet<String>,
    wanted_columns: usize,
}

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
    let is_all_plain = members.iter().all(Member::is_plain);
    let mut probes = Vec::new();
    for member in members {
        let may_be_notes = member.is_plain() && !is_all_plain;
        match Probe::of(&member, wanted) {
            Ok(probe) if probe.names.is_empty() => {}
            Ok(probe) if may_be_notes && probe.names.len() == 1 && probe.wanted_columns == 0 => {}
            Ok(probe) => probes.push(probe),
            Err(_) if may_be_notes => {}
            Err(error) => return Err(error.in_member(&member.name)),
        }
    }
    if wanted.columns.is_empty() && probes.iter().any(|probe| probe.names.len() > 1) {
        probes.retain(|probe| probe.names.len() > 1 || !probe.member.is_plain());
    }
    let names = listed(probes.iter().map(|probe| &probe.member.name));
    if let Some(most) = probes.iter().map(|probe| probe.wanted_columns).max().filter(|_| !wanted.columns.is_empty()) {
        if most == 0 {
            return Err(FormatError::new(format!("no table in this ZIP archive has the contract's columns: {names}")));
        }
        let best = probes.iter().find(|probe| probe.wanted_columns == most).map(|probe| probe.names.clone());
        // An earlier month may lack a column, but a table of something else shares few of them.
        let is_alike = |probe: &Probe| best.as_ref().is_some_and(|best| is_one_shape(best, &probe.names));
        probes.retain(|probe| probe.wanted_columns == most || (probe.wanted_columns > 0 && is_alike(probe)));
    }
    let probes = without_other_formats(probes);
    if wanted.columns.is_empty() && probes.iter().any(|probe| !is_one_shape(&probes[0].names, &probe.names)) {
        return Err(FormatError::new(format!(
            "this ZIP archive holds tables with different columns: {names}; unpack the one that you need, or give a \
             contract that names its columns"
        )));
    }
    Ok(probes.into_iter().map(|probe| probe.member).collect())
}

fn is_one_shape(left: &HashSet<String>, right: &HashSet<String>) -> bool {
    left.intersection(right).count() * 3 >= left.len().max(right.len()) * 2
}

/// `calls.json` beside `calls.csv` holds the same rows again.
fn without_other_formats(mut probes: Vec<Probe>) -> Vec<Probe> {
    let rank = |name: &str| DATA_EXTENSIONS.iter().position(|known| *known == extension(name)).unwrap_or(usize::MAX);
    let ranks = Vec::from_iter(probes.iter().map(|probe| (probe.member.name.clone(), rank(&probe.member.name))));
    probes.retain(|Probe { member, .. }| {
        let own_rank = rank(&member.name);
        !ranks.iter().any(|(other, rank)| *rank < own_rank && stem(other) == stem(&member.name))
    });
    probes
}

impl Probe {
    fn of(member: &Member, wanted: &Wanted) -> Result<Self, FormatError> {
        let optional = Wanted { required: vec![false; wanted.columns.len()], ..wanted.clone() };
        Self::read(member, &optional).or_else(|error| {
            // Lacking every column is a fault only in the table that is to be read.
            let any = Wanted { columns: Vec::new(), required: Vec::new(), ..wanted.clone() };
            Self::read(member, &any).map_err(|_| error)
        })
    }

    fn read(member: &Member, wanted: &Wanted) -> Result<Self, FormatError> {
        let (mut source, mut record) = (member.origin.open(wanted)?, Record::default());
        let mut damage = None;
        for _ in 0..PROBED_ROWS {
            if !source.next(&mut record)? {
                break;
            }
            damage = damage.or_else(|| Some(FormatError::at_line(record.line, record.damage.as_ref()?)));
        }
        let layout = source.layout();
        let wanted_columns = match layout {
            Layout::Unknown => 0,
            Layout::Table(header) => header.cells.iter().flatten().count(),
            Layout::Objects(picker) => picker.seen().iter().filter(|seen| **seen).count(),
        };
        // A table with no header has only its width to show.
        let name =
            |(cell, name): (usize, &String)| if name.is_empty() { cell.to_string() } else { name.to_lowercase() };
        let names: HashSet<String> = layout.names().iter().enumerate().map(name).collect();
        match damage.filter(|_| names.is_empty()) {
            Some(error) => Err(error),
            None => Ok(Self { member: member.clone(), names, wanted_columns }),
        }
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
