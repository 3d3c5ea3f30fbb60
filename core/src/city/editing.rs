//! Changes to the city's settings and layers.

use arrow::array::RecordBatch;
use citypro_formats::GeoJsonWriter;
use citypro_model::api::{CitySettings, Editable, Layer};
use citypro_model::city::BaseMap;
use citypro_model::{name, search};
use citypro_store::{Counter, Store, Transaction};
use serde_json::{Value, json};
use sqlx::AnyConnection;

use super::live::{Settings, StoredLayer};
use crate::atlas::check_base_map;
use crate::audit;
use crate::db::city_parts::{self, LAYER, SETTING};
use crate::error::{Error, Result};
use crate::precondition::Precondition;

const MAX_TEXT_CHARACTERS: usize = 500;

async fn begin(store: &Store) -> sqlx::Result<Transaction> {
    let mut transaction = store.write().await?;
    Counter::City.raise(&mut transaction, 0).await?;
    Ok(transaction)
}

/// With no content, it is deleted. Gives whether anything has changed.
pub async fn set_part(
    connection: &mut AnyConnection,
    actor: &str,
    [kind, name]: [&str; 2],
    content: Option<&Value>,
) -> sqlx::Result<bool> {
    let (verb, has_changed) = match content {
        Some(content) => ("set", city_parts::put(connection, kind, name, content).await?),
        None => ("delete", city_parts::delete(connection, kind, name).await?),
    };
    if has_changed {
        // A style's URL may hold a key.
        let shown = content.and_then(Value::as_str).map(|text| format!(": {text}")).unwrap_or_default();
        audit::record(connection, actor, &format!("{verb} city's {kind}"), &format!("{name}{shown}"), None).await?;
    }
    Ok(has_changed)
}

pub fn editable(settings: &Settings) -> CitySettings {
    let (map_style, map_hosts) = match settings.base_map.clone() {
        Some(BaseMap::Style { url, hosts }) => (Some(url), hosts),
        _ => (None, Vec::new()),
    };
    let (name, attribution) = (settings.name.clone(), settings.attribution.clone());
    CitySettings {
        name,
        timezone: settings.timezone.map(|zone| zone.name().to_owned()),
        attribution,
        map_style,
        map_hosts,
    }
}

fn trimmed(setting: &str, text: Option<String>) -> Result<Option<String>> {
    let text = text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    if text.as_ref().is_some_and(|text| text.chars().count() > MAX_TEXT_CHARACTERS || text.contains(char::is_control)) {
        return Err(Error::invalid(format!("`{setting}` must be one line of up to {MAX_TEXT_CHARACTERS} characters")));
    }
    Ok(text)
}

pub async fn put_settings(store: &Store, actor: &str, wanted: CitySettings, expected: &Precondition) -> Result<()> {
    let zone = |text: String| {
        let zones = chrono_tz::TZ_VARIANTS.iter();
        let hint = || name::did_you_mean(&text, zones.clone().map(|zone| zone.name()));
        let found = zones.clone().find(|zone| zone.name().eq_ignore_ascii_case(&text)).copied();
        found.ok_or_else(|| Error::invalid(format!("{text:?} is not a time zone such as Europe/Paris{}", hint())))
    };
    let timezone = trimmed("timezone", wanted.timezone)?.map(zone).transpose()?;
    let style = trimmed("map_style", wanted.map_style)?.map(|url| BaseMap::Style { url, hosts: wanted.map_hosts });
    style.iter().try_for_each(check_base_map)?;
    let (name, attribution) = (trimmed("name", wanted.name)?, trimmed("attribution", wanted.attribution)?);

    let mut transaction = begin(store).await?;
    let current = Settings::load(&mut transaction).await?;
    expected.require("city's", "settings", Some(editable(&current).settings()))?;
    let base_map = style.or(current.base_map.filter(|own| matches!(own, BaseMap::Pmtiles(_))));
    let values = [
        ("name", json!(name)),
        ("timezone", json!(timezone)),
        ("attribution", json!(attribution)),
        ("base_map", json!(base_map)),
    ];
    for (setting, value) in &values {
        set_part(&mut transaction, actor, [SETTING, setting], Some(value).filter(|value| !value.is_null())).await?;
    }
    Ok(transaction.commit().await?)
}

fn as_geojson(rows: &RecordBatch) -> Result<String> {
    let mut geojson = Vec::new();
    let no_shapes = |_| Error::invalid("the file has no shapes or points to draw");
    let mut writer = GeoJsonWriter::new(&mut geojson, rows.schema_ref()).map_err(no_shapes)?;
    writer.write(rows)?;
    writer.finish()?;
    String::from_utf8(geojson).map_err(Error::internal)
}

/// A column is renamed as it is read, and the label may be spelt as the file spells it.
fn label_column(rows: &RecordBatch, label: &str) -> Result<String> {
    let letters = |name: &str| String::from_iter(search::fold(name).chars().filter(|c| c.is_alphanumeric()));
    let columns = || rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let found =
        columns().find(|name| *name == label).or_else(|| columns().find(|name| letters(name) == letters(label)));
    found.map(str::to_owned).ok_or_else(|| {
        let hint = name::did_you_mean(label, columns());
        Error::invalid(format!("`label` names `{label}`, which the file does not have{hint}"))
    })
}

pub async fn put_layer(
    store: &Store,
    actor: &str,
    layer: Layer,
    rows: &RecordBatch,
    expected: &Precondition,
) -> Result<()> {
    name::check("a layer", &layer.name).map_err(Error::invalid)?;
    let label = layer.label.as_ref().map(|label| label_column(rows, label)).transpose()?;
    let geojson = as_geojson(rows)?;
    let mut transaction = begin(store).await?;
    let layers = city_parts::of_kind(&mut transaction, LAYER).await?;
    let current = layers.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&layer.name));
    let name = current.as_ref().map_or(&layer.name, |(name, _)| name).clone();
    expected.require("layer", &name, current.map(|(_, content)| content))?;
    let stored = json!(StoredLayer { layer: Layer { name: name.clone(), label, ..layer }, geojson });
    set_part(&mut transaction, actor, [LAYER, &name], Some(&stored)).await?;
    Ok(transaction.commit().await?)
}

pub async fn delete_layer(store: &Store, actor: &str, name: &str) -> Result<()> {
    let mut transaction = begin(store).await?;
    if !set_part(&mut transaction, actor, [LAYER, name], None).await? {
        return Err(Error::NotFound(format!("there is no layer {name:?}")));
    }
    Ok(transaction.commit().await?)
}
