//! The city's settings, layers and reports as they stand. Every core follows the database, so none needs a restart.

use std::sync::{Arc, PoisonError, RwLock};

use chrono_tz::Tz;
use citypro_model::api::Layer;
use citypro_model::city::{AlertSettings, BaseMap};
use citypro_model::report::ReportFile;
use citypro_reports::Template;
use citypro_runtime::blocking;
use citypro_store::{Counter, Store};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::AnyConnection;

use crate::atlas::{Atlas, MapLayer};
use crate::db::city_parts::{self, LAYER, REPORT, SETTING};

/// Each is stored by itself, and only if it is not at its default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub name: Option<String>,
    pub timezone: Option<Tz>,
    pub simulated: bool,
    pub attribution: Option<String>,
    pub base_map: Option<BaseMap>,
    pub alerts: AlertSettings,
}

#[derive(Serialize, Deserialize)]
pub struct StoredLayer {
    #[serde(flatten)]
    pub layer: Layer,
    pub geojson: String,
}

#[derive(Serialize, Deserialize)]
pub struct StoredReport {
    pub file: ReportFile,
    pub layout: Option<String>,
}

impl Settings {
    pub async fn load(connection: &mut AnyConnection) -> anyhow::Result<Self> {
        Ok(serde_json::from_value(Value::from_iter(city_parts::of_kind(connection, SETTING).await?))?)
    }

    /// Those that are not at their defaults.
    pub fn stated(&self) -> serde_json::Result<Vec<(String, Value)>> {
        let (Value::Object(own), defaults) = (serde_json::to_value(self)?, serde_json::to_value(Self::default())?)
        else {
            return Ok(Vec::new());
        };
        Ok(own.into_iter().filter(|(name, value)| defaults[name] != *value).collect())
    }
}

#[derive(Default)]
pub struct CurrentCity {
    revision: Option<i64>,
    settings: Settings,
    pub layers: Vec<MapLayer>,
    pub reports: Vec<Template>,
    pub atlas: Atlas,
}

impl std::ops::Deref for CurrentCity {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

pub struct LiveCity {
    store: Store,
    current: RwLock<Arc<CurrentCity>>,
    /// Of this core's own file. Another core's may have given a path that only its machine has.
    pub own_base_map: Option<BaseMap>,
}

impl LiveCity {
    /// It is empty until its first refresh.
    pub fn new(store: Store, own_base_map: Option<BaseMap>) -> Self {
        Self { store, current: RwLock::default(), own_base_map }
    }

    pub fn current(&self) -> Arc<CurrentCity> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn zone(&self) -> Tz {
        self.current().timezone.unwrap_or(Tz::UTC)
    }

    pub fn name(&self) -> String {
        self.current().name.clone().unwrap_or_else(|| "CityPro".into())
    }

    /// Gives the city with every change that has been committed.
    pub async fn refresh(&self) -> anyhow::Result<Arc<CurrentCity>> {
        let mut snapshot = self.store.snapshot().await?;
        let revision = Some(Counter::City.current(&mut snapshot).await?);
        if revision != self.current().revision {
            let loaded = Arc::new(CurrentCity { revision, ..CurrentCity::load(&mut snapshot).await? });
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = loaded.clone();
            return Ok(loaded);
        }
        Ok(self.current())
    }
}

impl CurrentCity {
    pub async fn load(connection: &mut AnyConnection) -> anyhow::Result<Self> {
        let settings = Settings::load(connection).await?;
        let (layers, reports) =
            (city_parts::of_kind(connection, LAYER).await?, city_parts::of_kind(connection, REPORT).await?);
        blocking(move || {
            let layers = layers.into_iter().map(|(_, stored)| {
                let StoredLayer { layer, geojson } = serde_json::from_value(stored)?;
                let version = citypro_crypto::short_hash(geojson.as_bytes());
                Ok(MapLayer { layer: Layer { version, ..layer }, geojson: geojson.into() })
            });
            let layers = layers.collect::<anyhow::Result<Vec<_>>>()?;
            let reports = reports.into_iter().map(|(name, stored)| {
                let StoredReport { file, layout } = serde_json::from_value(stored)?;
                Template::new(name, file, layout)
            });
            let (reports, atlas) =
                (reports.collect::<anyhow::Result<_>>()?, Atlas::new(&layers, settings.base_map.as_ref()));
            Ok(Self { revision: None, settings, layers, reports, atlas })
        })
        .await
    }
}
