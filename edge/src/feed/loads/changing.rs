//! Withdraws a load, or reads it again. Either changes only the catalog and the copies, and is then to be settled.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use citypro_runtime::blocking;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Content, Load, Part, Reading};
use super::reading::{FoundFile, LoadReader, starts_of, version_of};
use crate::feed::Feed;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Number(u64),
    /// The load that was last read from this path, or else that has this file's content.
    File(PathBuf),
}

/// Why an order is not carried out. It may reach the core, so it names no folder and quotes no row.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Declined(pub String);

/// The file itself may have gone.
fn resolved(file: &Path) -> String {
    let in_its_folder = || {
        let file = std::path::absolute(file).ok()?;
        Some(fs::canonicalize(file.parent()?).ok()?.join(file.file_name()?))
    };
    fs::canonicalize(file).ok().or_else(in_its_folder).unwrap_or_else(|| file.into()).to_string_lossy().into_owned()
}

impl Target {
    fn path(&self) -> Option<String> {
        if let Self::File(file) = self { Some(resolved(file)) } else { None }
    }
}

impl Catalog {
    async fn find(&self, feed: &Feed, target: &Target) -> anyhow::Result<(u64, Load)> {
        let latest = |is_wanted: &dyn Fn(&Load) -> bool| {
            let wanted = self.loads().iter().filter(|(_, load)| is_wanted(load));
            wanted.max_by_key(|(_, load)| load.number).map(|(key, _)| *key)
        };
        let (key, what) = match target {
            Target::Number(number) => (latest(&|load| load.number == *number), format!("load {number}")),
            Target::File(file) => {
                let path = resolved(file);
                let read = self.readings().get(&path).map(|reading| reading.load);
                let mut key = read.or_else(|| latest(&|load| load.content.path == path));
                if key.is_none() {
                    let hash = blocking(move || {
                        let bytes = version_of(&path).ok()?.bytes;
                        Some(starts_of(&path, BTreeSet::new(), bytes).ok()?.remove(&bytes)?.hash)
                    });
                    key = hash.await.and_then(|hash| latest(&|load| load.content.hash == hash));
                }
                (key, format!("load of {}", file.file_name().unwrap_or_default().display()))
            }
        };
        let found = key.and_then(|key| Some((key, self.loads().get(&key)?.clone())));
        Ok(found.ok_or_else(|| Declined(format!("`{}` has no {what}", feed.name())))?)
    }
}

impl Feed {
    /// Gives the file's name.
    pub async fn withdraw(self: &Arc<Self>, catalog: &mut Catalog, target: &Target) -> anyhow::Result<String> {
        let (key, load) = catalog.find(self, target).await?;
        if !load.is_withdrawn {
            self.require_later_copies(catalog, key, &load).await?;
            catalog.edit(key, |load| (load.is_withdrawn, load.version) = (true, load.version + 1));
            let inherited = catalog.inherited_arrivals();
            for key in Vec::from_iter(catalog.with_withdrawn_bases(key).map(|(key, _)| key)) {
                catalog.edit(key, |load| {
                    load.is_unsettled = true;
                    if !inherited.contains_key(&key) {
                        load.retire();
                    }
                });
            }
            catalog.counters.awaits_erasures = true;
            self.save_change(catalog).await?;
        }
        Ok(load.name().to_owned())
    }

    /// Gives the file's name. Only the agency itself may let out a file that came while the feed's rows stayed with it.
    pub async fn reload(
        self: &Arc<Self>,
        catalog: &mut Catalog,
        target: &Target,
        order: &str,
        is_from_core: bool,
    ) -> anyhow::Result<String> {
        let ((key, load), hint) = (catalog.find(self, target).await?, target.path());
        let name = load.name().to_owned();
        if load.reloaded_by.as_deref() == Some(order) {
            return Ok(name);
        }
        let was_withheld = catalog.with_withdrawn_bases(key).any(|(_, load)| load.was_withheld);
        ensure!(
            !(is_from_core && was_withheld && !self.is_withheld()),
            Declined(format!("{name} came while the feed's rows stayed at the agency, so reload it at the edge"))
        );
        self.require_erased_fields(catalog, key)?;
        self.require_later_copies(catalog, key, &load).await?;
        let has_copies = catalog.with_withdrawn_bases(key).all(|(_, load)| self.has_copy(load.id));
        let is_unscanned = |path: &String| {
            let reading = catalog.readings().get(path).filter(|reading| reading.load == key);
            reading.is_some_and(|reading| version_of(path).is_ok_and(|now| now != reading.version))
        };
        match catalog.find_file(key, hint.as_deref()).await {
            Some(file) => self.read_again(catalog, key, &file).await?,
            // The next scan reads what it now holds as a new load.
            None if hint.as_ref().is_some_and(is_unscanned) => return self.withdraw(catalog, target).await,
            None if load.is_withdrawn && has_copies => {
                let parts = next_parts(catalog, key);
                for (part, (_, load)) in parts.iter().zip(catalog.with_withdrawn_bases(key)) {
                    self.link_copy(load.id, part.id)?;
                }
                self.put_in_place(catalog, &parts);
            }
            None => bail!(Declined(format!("{name} has been moved away or changed; put it back as it was"))),
        }
        catalog.edit(key, |load| load.reloaded_by = Some(order.into()));
        catalog.counters.awaits_erasures = true;
        self.save_change(catalog).await.map(|()| name)
    }

    /// For a load that ended on half a line, which the file of this reading finishes.
    pub async fn reload_finished(
        self: &Arc<Self>,
        catalog: &mut Catalog,
        path: &str,
        reading: Reading,
    ) -> anyhow::Result<()> {
        let (key, version) = (reading.load, reading.version);
        self.read_again(catalog, key, &FoundFile { path: path.into(), version, last_line: u64::MAX }).await?;
        let content = Content { path: path.into(), hash: reading.hash.clone(), bytes: version.bytes };
        catalog.edit(key, |load| load.content = content);
        let lines_delivered = catalog.loads().get(&key).map_or(0, |load| load.last_line);
        catalog.set_reading(path, Some(Reading { lines_delivered, is_done: true, ..reading }));
        // Nobody has asked for this, so it waits for the core only where there is known to be a reason.
        catalog.counters.awaits_erasures |= !self.state().erasures.is_empty();
        Ok(())
    }

    async fn save_change(self: &Arc<Self>, catalog: &mut Catalog) -> anyhow::Result<()> {
        self.offer(Arc::new(catalog.changes_and_counters(self)?)).await?;
        self.forget_retired_refusals(catalog).await
    }

    pub(super) async fn forget_retired_refusals(self: &Arc<Self>, catalog: &Catalog) -> anyhow::Result<()> {
        let retired = || catalog.loads().values().filter(|load| !load.retiring.is_empty());
        let ids = BTreeSet::from_iter(retired().flat_map(|load| load.retiring.clone()));
        // Version 0.1.0 kept no load with a refusal.
        let paths = BTreeSet::from_iter(retired().map(|load| load.content.path.clone()));
        self.forget_refusals(move |kept| ids.contains(&kept.load) || (kept.load == 0 && paths.contains(&kept.input)))
            .await
    }

    /// If it fails, the catalog is as it was.
    async fn read_again(self: &Arc<Self>, catalog: &mut Catalog, key: u64, file: &FoundFile) -> anyhow::Result<()> {
        let (parts, name) = (next_parts(catalog, key), file.path.rsplit('/').next().unwrap_or_default());
        let id = parts.first().map(|part| part.id);
        // Those of a reading that failed, or that a crash cut short.
        let forget_refusals = || self.forget_refusals(move |kept| Some(kept.load) == id);
        forget_refusals().await?;
        let reading = async {
            let unreadable = || Declined(format!("{name} cannot be read under the contract"));
            let mut reader = LoadReader::open(self, &file.path, parts.clone(), file.last_line, true)
                .await
                .with_context(unreadable)?;
            loop {
                let next;
                (next, reader) = reader.next().await.with_context(unreadable)?;
                let Some((delivery, copied)) = next else { break };
                // The feed refuses the others, and so counts and keeps them.
                let refused = delivery.without(&copied)?;
                if refused.received() > 0 {
                    self.offer(Arc::new(refused)).await?;
                }
            }
            let is_unchanged = version_of(&file.path).is_ok_and(|now| now == file.version);
            ensure!(is_unchanged, Declined(format!("{name} changed while it was being read")));
            let (counts, last_line) = (reader.counts(), reader.lines_read);
            reader.keep_copies(self.now()).await.map(|()| (counts, last_line))
        };
        let outcome = reading.await;
        if outcome.is_err() {
            forget_refusals().await?;
        }
        let (counts, last_line) = outcome?;
        catalog.note_counts(counts);
        if file.last_line == u64::MAX {
            catalog.edit(key, |load| load.last_line = last_line.max(load.lines_before));
        }
        self.put_in_place(catalog, &parts);
        let Some(Load { content, last_line, .. }) = catalog.loads().get(&key).cloned() else { return Ok(()) };
        let own = catalog.readings().iter().filter(|(_, reading)| reading.load == key && reading.hash == content.hash);
        for (path, reading) in Vec::from_iter(own.map(|(path, reading)| (path.clone(), reading.clone()))) {
            catalog.set_reading(&path, Some(Reading { lines_delivered: last_line, is_done: true, ..reading }));
        }
        Ok(())
    }

    fn put_in_place(&self, catalog: &mut Catalog, parts: &[Part]) {
        for (place, part) in parts.iter().enumerate() {
            catalog.edit(part.key, |load| {
                load.retire();
                (load.id, load.read_at, load.was_withheld) = (part.id, self.now(), self.is_withheld());
                (load.is_read, load.is_stored, load.is_unsent, load.is_unsettled) = (true, true, true, true);
                if place == 0 {
                    (load.is_withdrawn, load.version) = (false, load.version + 1);
                }
            });
        }
    }

    /// An erased row is known by a field's value, so without that field it would come back.
    fn require_erased_fields(&self, catalog: &Catalog, key: u64) -> anyhow::Result<()> {
        let came_at = catalog.with_withdrawn_bases(key).map(|(_, load)| load.arrival_of(0).at).min().unwrap_or(0);
        for erasure in self.state().erasures.values().filter(|erasure| came_at <= erasure.at) {
            let field = &erasure.field;
            ensure!(
                self.running().field_index(field).is_some(),
                Declined(format!("rows were erased by their `{field}`, so the contract needs that field for a reload"))
            );
        }
        Ok(())
    }

    /// A later file's rows may be in the city only under this load, so the edge must know what each of those held.
    async fn require_later_copies(self: &Arc<Self>, catalog: &Catalog, key: u64, load: &Load) -> anyhow::Result<()> {
        if !self.keeps_copies() {
            return Ok(());
        }
        let (name, first_scan) = (load.name(), load.arrival_of(0).scan);
        ensure!(
            catalog.counters.forgotten_scan.is_none_or(|forgotten| forgotten < first_scan) || self.has_outlived(load),
            Declined(format!("files that came after {name} may hold its rows too, and went too long ago to tell"))
        );
        for (other_key, other) in catalog.loads().iter().filter(|(other, _)| **other != key) {
            let is_later =
                other.is_stored && other.arrival_of(u64::MAX).scan >= first_scan && !self.has_outlived(other);
            if is_later && !self.ensure_copy(catalog, *other_key, other.id).await? {
                let (number, other) = (other.number, other.name());
                bail!(Declined(format!(
                    "{other} may hold rows of {name} too, and has been moved away or changed; put it back as it was, \
                     or withdraw load {number} first"
                )));
            }
        }
        Ok(())
    }

    /// Whether the city has let its rows go.
    pub(super) fn has_outlived(&self, load: &Load) -> bool {
        self.running().retention.is_some_and(|retention| self.now().saturating_sub(load.read_at) > retention.micros())
    }

    /// Makes the copy from the load's file if need be. False if there is no such file, or it cannot be read.
    pub(super) async fn ensure_copy(self: &Arc<Self>, catalog: &Catalog, key: u64, id: u64) -> anyhow::Result<bool> {
        if self.has_copy(id) {
            return Ok(true);
        }
        let Some((load, file)) = catalog.loads().get(&key).zip(catalog.find_file(key, None).await) else {
            return Ok(false);
        };
        let parts = vec![Part { key, id, after_line: load.lines_before }];
        let mut reading = LoadReader::open(self, &file.path, parts, file.last_line, true).await;
        while let Ok(reader) = reading {
            reading = match reader.next().await {
                Ok((None, _)) if !version_of(&file.path).is_ok_and(|now| now == file.version) => break,
                Ok((None, reader)) => return reader.keep_copies(load.read_at).await.map(|()| true),
                next => next.map(|(_, reader)| reader),
            };
        }
        Ok(false)
    }
}

/// A load's lines, and those of the withdrawn loads beneath it, under their next ids.
fn next_parts(catalog: &Catalog, key: u64) -> Vec<Part> {
    let part = |(key, load): (u64, &Load)| Part { key, id: load.next_id(), after_line: load.lines_before };
    catalog.with_withdrawn_bases(key).map(part).collect()
}
