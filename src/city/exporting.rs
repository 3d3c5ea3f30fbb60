//! Writes a city file, and the files that it names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use arrow::array::RecordBatch;
use citypro_core::{City, CityFeed, ExportedCity};
use citypro_formats::{OutputFormat, RowWriter, column_types, read_text};
use citypro_model::api::{Destination, RouteSettings, RuleStart};
use citypro_model::city::{AlertSettings, QueryEntry, RouteEntry};
use citypro_model::report::ReportFile;
use citypro_model::settings::{from_toml, to_toml};
use citypro_model::source::{Secret, Sending};
use citypro_runtime::folder::write_private;
use serde_json::{Value, json};

use super::{LoadedCity, stem};

struct Folder<'a>(&'a Path);

impl Folder<'_> {
    /// Gives the path back, as the city file is to name it.
    fn write(&self, path: String, content: impl AsRef<[u8]>) -> anyhow::Result<String> {
        let whole = self.0.join(&path);
        fs::create_dir_all(whole.parent().unwrap_or(self.0))
            .and_then(|()| write_private(&whole, content.as_ref()))
            .with_context(|| whole.display().to_string())?;
        Ok(path)
    }
}

/// The core never sees sources, so those come from `applied`, the file that was applied last. Gives the new file's path.
pub fn write_export(
    ExportedCity { city, tables }: &ExportedCity,
    applied: Option<&LoadedCity>,
    folder: &Path,
) -> anyhow::Result<PathBuf> {
    let out = Folder(folder);
    let mut file = applied.map_or(Ok(json!({})), LoadedCity::edges_own_parts)?;
    let mut reports = file["reports"].as_array().cloned().unwrap_or_default();
    for template in &city.reports {
        let (name, (settings, layout)) = (&template.summary().name, template.parts());
        let layout = layout.map(|text| out.write(format!("reports/{name}.html"), text)).transpose()?;
        let settings = ReportFile { layout: layout.map(|_| format!("{name}.html").into()), ..settings };
        reports.push(json!({ "file": out.write(format!("reports/{name}.toml"), to_toml(&settings)?)? }));
    }
    let contracts = city.contracts.iter().map(|(agency, contract)| {
        Ok(json!({ "agency": agency, "file": out.write(format!("contracts/{}.toml", contract.feed), contract.to_toml())? }))
    });
    let layers = city.layers.iter().map(|own| {
        let path = out.write(format!("layers/{}.geojson", own.layer.name), &own.geojson)?;
        Ok(json!({ "name": own.layer.name, "file": path, "kind": own.layer.kind, "label": own.layer.label }))
    });
    let queries = city.queries.iter().map(|own| {
        let file = out.write(format!("queries/{}/{}.sql", own.owner, own.name), &own.sql)?.into();
        Ok(json!(QueryEntry {
            file,
            owner: Some(own.owner.clone()),
            description: own.description.clone(),
            shared: own.shared
        }))
    });
    let mut whole = json!({
        "name": city.name,
        "timezone": city.timezone,
        "simulated": city.simulated,
        "attribution": city.attribution,
        "cache_key": file["cache_key"].take(),
        "keys": file["keys"].take(),
        "base_map": city.base_map,
        "feeds": feeds(&out, city, applied, &file["feeds"])?,
        "contracts": contracts.collect::<anyhow::Result<Value>>()?,
        "datasets": file["datasets"].take(),
        "reports": reports,
        "tables": tables.iter().map(|(name, rows)| table(&out, name, rows)).collect::<anyhow::Result<Value>>()?,
        "renamed": city.renamed,
        "rules": rules(&out, city)?,
        "layers": layers.collect::<anyhow::Result<Value>>()?,
        "users": city.users,
        "groups": city.groups,
        "grants": city.grants,
        "routes": city.routes.iter().map(|(name, own)| route(&out, name, own)).collect::<anyhow::Result<Value>>()?,
        "queries": queries.collect::<anyhow::Result<Value>>()?,
    });
    drop_defaults(&mut whole);
    // Afterwards, since an empty `escalate_after` is not its default.
    if city.alerts != AlertSettings::default() {
        whole["alerts"] = json!(city.alerts);
    }
    Ok(folder.join(out.write("city.toml".into(), to_toml(&whole)?)?))
}

fn feeds(out: &Folder<'_>, city: &City, applied: Option<&LoadedCity>, entries: &Value) -> anyhow::Result<Value> {
    let known = Vec::from_iter(applied.into_iter().flat_map(LoadedCity::feeds));
    let is_summary = |feed: &CityFeed| {
        known.iter().any(|(own, _)| {
            own.edge() == feed.edge && matches!(&own.send, Sending::Summary(file) if stem(file) == feed.contract.feed)
        })
    };
    let feeds =
        city.feeds.iter().filter(|feed| !is_summary(feed)).map(|CityFeed { agency, edge, contract, is_withheld }| {
            let index = known.iter().position(|(own, known)| own.edge() == edge && known.feed == contract.feed);
            let is_shared =
                city.feeds.iter().any(|other| other.contract.feed == contract.feed && other.contract != *contract);
            let name = if is_shared { format!("{}.{edge}", contract.feed) } else { contract.feed.clone() };
            let path = out.write(format!("contracts/{name}.toml"), contract.to_toml())?;
            let mut entry = index
                .map_or_else(|| json!({ "send": is_withheld.then_some("alerts") }), |index| entries[index].clone());
            (entry["agency"], entry["edge"], entry["contract"]) =
                (json!(agency), json!((edge != agency).then_some(edge)), json!(path));
            Ok(entry)
        });
    feeds.collect()
}

fn rules(out: &Folder<'_>, city: &City) -> anyhow::Result<Value> {
    let rules = city.rules.iter().flatten().map(|(name, settings)| {
        let mut entry = json!(settings);
        entry["sql"] = Value::Null;
        entry["start"] = json!((settings.start != RuleStart::Earliest).then_some(settings.start));
        entry["file"] = json!(out.write(format!("rules/{name}.sql"), &settings.sql)?);
        Ok(entry)
    });
    rules.collect()
}

/// As JSON Lines, which keep every text as it is. Only a CSV can name the columns of no rows.
fn table(out: &Folder<'_>, name: &str, rows: &RecordBatch) -> anyhow::Result<Value> {
    let (format, extension) =
        if rows.num_rows() == 0 { (OutputFormat::Csv, "csv") } else { (OutputFormat::Jsonl, "jsonl") };
    let mut text = Vec::new();
    let mut writer = RowWriter::new(&mut text, format);
    writer.write(rows)?;
    writer.finish()?;
    let types =
        Value::from_iter(column_types(rows.schema_ref()).into_iter().map(|(column, kind)| (column, kind.name())));
    Ok(json!({ "name": name, "file": out.write(format!("tables/{name}.{extension}"), text)?, "types": types }))
}

fn route(out: &Folder<'_>, name: &str, settings: &RouteSettings) -> anyhow::Result<Value> {
    let RouteSettings { to, reader, rules, severity, area, escalations_only } = settings.clone();
    let (webhook, email) = match to {
        Destination::Webhook(url) => {
            out.write("secrets/.gitignore".into(), "*\n")?;
            (Some(Secret::File { file: out.write(format!("secrets/{name}.url"), url)?.into() }), None)
        }
        Destination::Email(addresses) => (None, Some(addresses)),
    };
    Ok(json!(RouteEntry { name: name.into(), webhook, email, reader, rules, severity, area, escalations_only }))
}

/// TOML has no null, and an entry's own settings default to false or to nothing.
fn drop_defaults(file: &mut Value) {
    let is_default = |value: &Value| [json!(null), json!(false), json!([]), json!("")].contains(value);
    let Some(file) = file.as_object_mut() else { return };
    file.retain(|_, value| !is_default(value));
    for entry in file.values_mut().filter_map(Value::as_array_mut).flatten().filter_map(Value::as_object_mut) {
        entry.retain(|_, value| !is_default(value));
    }
}

impl LoadedCity {
    /// Its feeds, datasets, keys and edges' reports as they are written, with paths that hold from any folder.
    pub(super) fn edges_own_parts(&self) -> anyhow::Result<Value> {
        let mut file: Value = from_toml(&read_text(&self.path)?)?;
        let folder = std::path::absolute(self.folder.join("."))?;
        if let Some(reports) = file["reports"].as_array_mut() {
            reports.retain(|report| report.get("agency").or(report.get("edge")).is_some());
        }
        for part in ["feeds", "datasets", "reports", "keys", "cache_key"] {
            anchor(&mut file[part], part, &folder);
        }
        Ok(file)
    }
}

fn anchor(value: &mut Value, within: &str, folder: &Path) {
    let absolute = |path: &str| folder.join(path.replace('\\', "/")).to_string_lossy().into_owned();
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| anchor(item, within, folder)),
        Value::Object(settings) => {
            for (key, value) in settings {
                match (within, key.as_str(), value) {
                    ("source", "url", Value::String(url)) => {
                        if let Some(path) = url.strip_prefix("sqlite://") {
                            *url = format!("sqlite://{}", absolute(path));
                        }
                    }
                    ("source", "path" | "authorities", Value::String(path))
                    | ("tls", "certificate" | "key", Value::String(path))
                    | ("send", "summary", Value::String(path))
                    | ("datasets", "contract", Value::String(path))
                    | (_, "file", Value::String(path)) => *path = absolute(path),
                    (_, key, value) => anchor(value, key, folder),
                }
            }
        }
        _ => {}
    }
}
