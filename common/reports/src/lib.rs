//! Report templates. An edge fills those on its datasets, and the core those on stored feeds; both do it through this.

mod page;
mod parameters;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, anyhow};
use arrow::array::RecordBatch;
use chrono_tz::Tz;
use citypro_formats::read_text;
use citypro_model::api::Report;
use citypro_model::name;
use citypro_model::report::{ReportFile, ReportQuery};
use citypro_sql::{Argument, Arguments};

pub use crate::page::ReportContext;
pub use crate::parameters::ParameterError;

/// The most rows that one table of a report holds.
pub const MAX_TABLE_ROWS: usize = 5_000;

#[derive(Debug, Clone)]
pub struct Template {
    file: ReportFile,
    layout: Option<String>,
    summary: Report,
}

#[derive(Debug, Clone)]
pub struct FilledTable {
    pub name: String,
    pub title: String,
    pub rows: RecordBatch,
    /// How it is not whole.
    pub notices: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Filled {
    pub title: String,
    pub tables: Vec<FilledTable>,
    pub html: String,
}

impl Template {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = read_text(path)?;
        Self::parse(path, &text).with_context(|| path.display().to_string())
    }

    fn parse(path: &Path, text: &str) -> anyhow::Result<Self> {
        let (file, name) = (ReportFile::parse(text)?, path.file_stem().unwrap_or_default().to_string_lossy());
        name::check("a report", &name)?;
        let layout = file
            .layout
            .as_ref()
            .map(|layout| path.with_file_name("").join(layout.to_string_lossy().replace('\\', "/")));
        Self::new(name.into_owned(), file, layout.map(|path| read_text(&path)).transpose()?)
    }

    /// `layout` is the text of the file's own.
    pub fn new(name: String, file: ReportFile, layout: Option<String>) -> anyhow::Result<Self> {
        page::check(layout.as_deref()).context("its layout")?;
        for parameter in &file.parameters {
            if let Some(default) = &parameter.default {
                parameters::read(parameter, default, Tz::UTC).map_err(|cause| anyhow!("a default: {cause}"))?;
            }
        }
        let nulls = file.parameters.iter().map(|parameter| (parameter.name.clone(), Argument::Untyped(None))).collect();
        let (state, mut reads) = (citypro_sql::session_state(), BTreeSet::new());
        for query in &file.queries {
            let tables = citypro_sql::parse_query(&state, &query.sql, &nulls)
                .and_then(|parsed| state.resolve_table_references(&parsed));
            let tables =
                tables.map_err(|error| anyhow!("query `{}`: {}", query.name, citypro_sql::cause_of(&error)))?;
            reads.extend(tables.iter().map(ToString::to_string));
        }
        let summary = Report {
            name,
            title: file.title.clone(),
            description: file.description.clone(),
            agency: None,
            parameters: file.parameters.clone(),
            reads: reads.into_iter().collect(),
            terms: Vec::new(),
        };
        Ok(Self { file, layout, summary })
    }

    pub fn summary(&self) -> &Report {
        &self.summary
    }

    /// Its settings, which name no layout, and that layout's text.
    pub fn parts(&self) -> (ReportFile, Option<String>) {
        (ReportFile { layout: None, ..self.file.clone() }, self.layout.clone())
    }

    pub fn queries(&self) -> &[ReportQuery] {
        &self.file.queries
    }

    /// A time with no offset is in `zone`.
    pub fn arguments(&self, given: &BTreeMap<String, String>, zone: Tz) -> Result<Arguments, ParameterError> {
        let names = || self.file.parameters.iter().map(|parameter| parameter.name.as_str());
        if let Some(unknown) = given.keys().find(|name| !names().any(|known| known == *name)) {
            return Err(ParameterError::Unknown { name: unknown.clone(), hint: name::did_you_mean(unknown, names()) });
        }
        let arguments = self.file.parameters.iter().map(|parameter| {
            // A field that was cleared would otherwise be NULL, which matches nothing.
            let is_meant = |text: &&String| !text.trim().is_empty() || parameter.default.is_none();
            let text = given.get(&parameter.name).filter(is_meant).or(parameter.default.as_ref());
            let text = text.ok_or_else(|| ParameterError::Missing(parameter.name.clone()))?;
            Ok((parameter.name.clone(), parameters::read(parameter, text, zone)?))
        });
        arguments.collect()
    }

    /// `tables` are the answers to its queries.
    pub fn fill(&self, tables: Vec<FilledTable>, context: &ReportContext) -> anyhow::Result<Filled> {
        let html = page::render(&self.file, self.layout.as_deref(), &tables, context)?;
        Ok(Filled { title: self.file.title.clone(), tables, html })
    }
}

impl FilledTable {
    /// Give it one row more than [`MAX_TABLE_ROWS`] if there are that many, so that it can say so.
    pub fn new(query: &ReportQuery, rows: &RecordBatch, mut notices: Vec<String>) -> Self {
        if rows.num_rows() > MAX_TABLE_ROWS {
            notices.push(format!("A report's table holds only its first {MAX_TABLE_ROWS} rows."));
        }
        let rows = rows.slice(0, rows.num_rows().min(MAX_TABLE_ROWS));
        Self { name: query.name.clone(), title: query.title.clone(), rows, notices }
    }
}
