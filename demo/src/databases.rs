//! The databases that stay behind the agencies' edges: the vehicle register, and the hospitals' wards.

use std::path::Path;

use anyhow::{Context, Result};
use chrono::{DateTime, TimeDelta, Utc};
use rand::{RngExt, SeedableRng};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{ConnectOptions, Connection, query, raw_sql};

use crate::simulation::Dice;
use crate::town::{Point, Town};

const VEHICLES: u64 = 2_000;
const HOSPITALS: [(&str, Point); 4] = [
    ("General Hospital", Point::new(-1250.0, -350.0)),
    ("Harbour Clinic", Point::new(400.0, 900.0)),
    ("Eastern Medical Centre", Point::new(2100.0, -500.0)),
    ("University Hospital", Point::new(-2600.0, 900.0)),
];

/// The plate of one of the register's vehicles.
pub(crate) fn plate(of: u64) -> String {
    let vehicle = of % VEHICLES;
    format!("{} {}", ['B', 'G', 'M', 'T'][vehicle as usize % 4], 100_000 + vehicle * 397)
}

pub(crate) async fn write(town: &Town, seed: u64, now: DateTime<Utc>, folder: &Path) -> Result<()> {
    let mut dice = Dice::seed_from_u64(seed);
    write_register(&mut create(&folder.join("traffic.sqlite")).await?, town, now, &mut dice).await?;
    write_wards(&mut create(&folder.join("health.sqlite")).await?, &mut dice).await
}

async fn create(file: &Path) -> Result<SqliteConnection> {
    std::fs::remove_file(file).ok();
    let connecting = SqliteConnectOptions::new().filename(file).create_if_missing(true).connect().await;
    connecting.with_context(|| format!("{} cannot be written", file.display()))
}

fn any<'a>(dice: &mut Dice, choices: &[&'a str]) -> &'a str {
    choices[dice.random_range(0..choices.len())]
}

async fn write_register(
    database: &mut SqliteConnection,
    town: &Town,
    now: DateTime<Utc>,
    dice: &mut Dice,
) -> Result<()> {
    let mut transaction = database.begin().await?;
    let tables =
        "CREATE TABLE vehicles (plate TEXT PRIMARY KEY, kind TEXT, colour TEXT, year INTEGER, is_insured INTEGER,
                      is_stolen INTEGER, keeper_address TEXT, keeper_district TEXT);
                  CREATE TABLE offences (plate TEXT, committed_at TEXT, offence TEXT, road TEXT, fine_usd INTEGER);
                  CREATE INDEX offences_by_plate ON offences (plate)";
    raw_sql(tables).execute(&mut *transaction).await?;
    for plate in (0..VEHICLES).map(plate) {
        let home = town.any_address(dice);
        query("INSERT INTO vehicles VALUES (?, ?, ?, ?, ?, ?, ?, ?)")
            .bind(&plate)
            .bind(any(dice, &["saloon", "saloon", "hatchback", "van", "pickup", "motorcycle"]))
            .bind(any(dice, &["white", "white", "silver", "black", "blue", "red"]))
            .bind(dice.random_range(1998..2024))
            .bind(dice.random_bool(0.85))
            .bind(dice.random_bool(0.03))
            .bind(town.address(home))
            .bind(town.district(home))
            .execute(&mut *transaction)
            .await?;
        for _ in 0..dice.random_range(0..4) {
            query("INSERT INTO offences VALUES (?, ?, ?, ?, ?)")
                .bind(&plate)
                .bind(
                    (now - TimeDelta::minutes(dice.random_range(1_440..1_000_000))).format("%FT%H:%M:00Z").to_string(),
                )
                .bind(any(dice, &["Speeding", "Speeding", "Parking", "Red light", "Phone in hand"]))
                .bind(town.road(town.any_address(dice)))
                .bind(dice.random_range(2..20) * 10)
                .execute(&mut *transaction)
                .await?;
        }
    }
    Ok(transaction.commit().await?)
}

async fn write_wards(database: &mut SqliteConnection, dice: &mut Dice) -> Result<()> {
    let mut transaction = database.begin().await?;
    raw_sql("CREATE TABLE wards (hospital TEXT, ward TEXT, beds INTEGER, free_beds INTEGER, lon REAL, lat REAL)")
        .execute(&mut *transaction)
        .await?;
    for (hospital, point) in HOSPITALS {
        for ward in ["Emergency", "Intensive care", "Burns", "Surgery"] {
            let (beds, place) = (dice.random_range(8..40), point.place());
            let insert = query("INSERT INTO wards VALUES (?, ?, ?, ?, ?, ?)").bind(hospital).bind(ward).bind(beds);
            insert
                .bind(dice.random_range(0..=beds / 3))
                .bind(place.lon)
                .bind(place.lat)
                .execute(&mut *transaction)
                .await?;
        }
    }
    Ok(transaction.commit().await?)
}
