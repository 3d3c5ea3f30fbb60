//! The files that describe the city to the platform.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::feed::Feed;
use crate::town::Town;

const CITY: &str = include_str!("../city/city.toml");

const RULES: [(&str, &str); 9] = [
    ("assault_with_casualty", include_str!("../city/rules/assault_with_casualty.sql")),
    ("card_in_two_places", include_str!("../city/rules/card_in_two_places.sql")),
    ("collision_blocking_road", include_str!("../city/rules/collision_blocking_road.sql")),
    ("emergency_call_surge", include_str!("../city/rules/emergency_call_surge.sql")),
    ("fire_at_sensitive_site", include_str!("../city/rules/fire_at_sensitive_site.sql")),
    ("no_ambulance_sent", include_str!("../city/rules/no_ambulance_sent.sql")),
    ("one_ring_scam", include_str!("../city/rules/one_ring_scam.sql")),
    ("shots_fired", include_str!("../city/rules/shots_fired.sql")),
    ("withdrawal_after_sim_swap", include_str!("../city/rules/withdrawal_after_sim_swap.sql")),
];

const ON_DEMAND: [(&str, &str); 8] = [
    ("datasets/keepers.toml", include_str!("../city/datasets/keepers.toml")),
    ("datasets/offences.toml", include_str!("../city/datasets/offences.toml")),
    ("datasets/vehicles.toml", include_str!("../city/datasets/vehicles.toml")),
    ("datasets/wards.toml", include_str!("../city/datasets/wards.toml")),
    ("reports/hospital_capacity.toml", include_str!("../city/reports/hospital_capacity.toml")),
    ("reports/recent_calls.toml", include_str!("../city/reports/recent_calls.toml")),
    ("reports/vehicle_record.html", include_str!("../city/reports/vehicle_record.html")),
    ("reports/vehicle_record.toml", include_str!("../city/reports/vehicle_record.toml")),
];

pub(crate) fn write(town: &Town, dir: &Path) -> Result<PathBuf> {
    for feed in Feed::ALL {
        write_file(&dir.join(format!("contracts/{}.toml", feed.name())), feed.contract())?;
    }
    for (name, sql) in RULES {
        write_file(&dir.join(format!("rules/{name}.sql")), sql)?;
    }
    for (path, text) in ON_DEMAND {
        write_file(&dir.join(path), text)?;
    }
    for (name, geojson) in town.layers() {
        write_file(&dir.join(format!("layers/{name}.geojson")), &geojson)?;
    }
    let city = dir.join("city.toml");
    write_file(&city, CITY)?;
    Ok(city)
}

fn write_file(path: &Path, text: &str) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("{} cannot be written", path.display()))
}
