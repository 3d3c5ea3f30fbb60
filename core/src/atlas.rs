//! What the core knows of the city's map: its named areas, and where its ground comes from.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use citypro_model::api::{Alert, Area, Bounds, Layer, LayerKind, Place, Zone};
use citypro_model::city::BaseMap;
use citypro_model::name;
use citypro_sql::places::Shape;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::outbound::private_url;

#[derive(Debug, Clone)]
pub struct MapLayer {
    pub layer: Layer,
    pub geojson: Bytes,
}

#[derive(Default)]
pub struct Atlas {
    zones: BTreeMap<String, Arc<Shape>>,
    map_hosts: String,
}

/// An alert with no place is in no area.
pub fn is_in(area: &Area, alert: &Alert) -> bool {
    match area {
        Area::Zone(name) => alert.zones.contains(name),
        Area::Circle { centre, metres } => alert.place.is_some_and(|place| centre.metres_to(place) <= *metres),
    }
}

impl Atlas {
    /// `base_map` has passed [`check_base_map`].
    pub fn new(layers: &[MapLayer], base_map: Option<&BaseMap>) -> Self {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (name, geometry) in layers.iter().flat_map(named_areas) {
            parts.entry(name).or_default().push(geometry);
        }
        let zones = parts.into_iter().filter_map(|(name, parts)| {
            let shape = Shape::shared(&json!({ "type": "GeometryCollection", "geometries": parts }).to_string());
            Some((
                name.clone(),
                shape.inspect_err(|cause| tracing::warn!("the zone `{name}` is left out: {cause}")).ok()?,
            ))
        });
        let map_hosts = match base_map {
            Some(BaseMap::Style { url, hosts }) => origins(hosts.iter().chain([url])).unwrap_or_default(),
            _ => String::new(),
        };
        Self { zones: zones.collect(), map_hosts }
    }

    /// The origins that a browser may fetch the base map from, with a space before each.
    pub fn map_hosts(&self) -> &str {
        &self.map_hosts
    }

    pub fn zones(&self) -> Vec<Zone> {
        let zone = |(name, shape): (&String, &Arc<Shape>)| {
            let ((west, south), (east, north)) =
                shape.bounds().map(|bounds| (bounds.min().x_y(), bounds.max().x_y()))?;
            Some(Zone { name: name.clone(), bbox: Bounds { west, south, east, north } })
        };
        self.zones.iter().filter_map(zone).collect()
    }

    pub fn zones_at(&self, Place { lon, lat }: Place) -> Vec<String> {
        self.zones.iter().filter(|(_, shape)| shape.contains((lon, lat).into())).map(|(name, _)| name.clone()).collect()
    }

    /// What has no place is in no area.
    pub fn contains(&self, area: &Area, place: Option<Place>) -> bool {
        place.is_some_and(|place| match area {
            Area::Zone(name) => self.zones.get(name).is_some_and(|shape| shape.contains((place.lon, place.lat).into())),
            Area::Circle { centre, metres } => centre.metres_to(place) <= *metres,
        })
    }

    pub fn check(&self, area: &Area) -> Result<()> {
        match area {
            Area::Zone(zone) if !self.zones.contains_key(zone) => Err(Error::Invalid(format!(
                "there is no zone {zone:?}{}",
                name::did_you_mean(zone, self.zones.keys().map(String::as_str))
            ))),
            Area::Circle { centre, metres }
                if centre.lon.abs() > 180.0 || centre.lat.abs() > 90.0 || *metres <= 0.0 =>
            {
                Err(Error::invalid("a circle needs a `centre` in degrees, and `metres` above zero"))
            }
            _ => Ok(()),
        }
    }
}

pub fn check_base_map(base_map: &BaseMap) -> Result<()> {
    let checked = match base_map {
        BaseMap::Style { url, hosts } => origins(hosts.iter().chain([url])).map(drop),
        BaseMap::Pmtiles(file) => check_tiles(file),
    };
    checked.map_err(|cause| Error::Invalid(format!("`base_map`: {cause:#}")))
}

fn named_areas(MapLayer { layer, geojson }: &MapLayer) -> Vec<(String, Value)> {
    let (LayerKind::Districts | LayerKind::Zones, Some(label)) = (layer.kind, &layer.label) else { return Vec::new() };
    let document: Value = serde_json::from_slice(geojson).unwrap_or_default();
    let area = |feature: &Value| {
        let name = match &feature["properties"][label] {
            Value::Null => return None,
            name => name.as_str().map_or_else(|| name.to_string(), str::to_owned),
        };
        feature["geometry"].is_object().then(|| (name, feature["geometry"].clone()))
    };
    document["features"].as_array().into_iter().flatten().filter_map(area).collect()
}

fn origins<'a>(urls: impl Iterator<Item = &'a String>) -> anyhow::Result<String> {
    urls.map(|url| Ok(format!(" {}", private_url(url)?.origin().ascii_serialization()))).collect()
}

fn check_tiles(file: &Path) -> anyhow::Result<()> {
    let mut magic = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(8).read_to_end(&mut magic));
    read.map_err(|cause| anyhow::anyhow!("{}: {cause}", file.display()))?;
    anyhow::ensure!(magic == b"PMTiles\x03", "{} is not a PMTiles file of version 3", file.display());
    Ok(())
}
