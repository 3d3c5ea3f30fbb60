//! The four DEBS 2013 queries and a distance join, in memory. They have no targets.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use citypro_engine::Catalog;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::in_memory::{Recording, catalog, plans, play};
use super::{Size, side_by_side, trades};
use crate::target::Target;

const KICK_OFF_MILLIS: u64 = 1_357_052_400_000;
const PLAYERS: u32 = 16;
const BALL_SENSOR: u32 = 4;

pub fn run(Size { rows }: Size) -> anyhow::Result<Vec<Target>> {
    println!("{:16}{:>10}{:>10}  millions of rows per CPU-second", "rule", "rows", "results");
    let positions = recording(&football("positions.toml"), &positions(rows)?)?;
    let referee = recording(&football("referee.toml"), &format!("ts,call\n{KICK_OFF_MILLIS},play\n"))?;
    let mut pitch = catalog(&[&positions, &referee]);
    pitch.add_table("legs", citypro_formats::read_table(file_of(&legs())?.path())?);
    for view in ["players", "hits"] {
        pitch.add_rule(view, std::fs::read_to_string(football(&format!("{view}.sql")))?);
    }
    for rule in ["running", "possession", "heat_map", "shots"] {
        report(&football(&format!("{rule}.sql")), &pitch, &[&positions, &referee])?;
    }
    let places = recording(&trades::file("places.toml"), &places(rows / 10)?)?;
    report(&trades::rule_file("distance_join"), &catalog(&[&places]), &[&places])?;
    Ok(Vec::new())
}

fn report(rule: &Path, catalog: &Catalog, feeds: &[&Recording]) -> anyhow::Result<()> {
    let (name, rows) = (rule.file_stem().unwrap_or_default().to_string_lossy(), feeds[0].rows());
    let plans = plans(&[std::fs::read_to_string(rule)?], catalog)?;
    let [run] = side_by_side([&mut || play(&plans, feeds)])?;
    ensure!(run.results > 0, "{name} gave no results");
    println!("{name:16}{rows:10}{:10}  {:.2}", run.results, run.millions_a_second(rows));
    Ok(())
}

fn football(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/debs-2013").join(name)
}

fn file_of(text: &str) -> std::io::Result<tempfile::NamedTempFile> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text).map(|()| file)
}

fn recording(contract: &Path, rows: &str) -> anyhow::Result<Recording> {
    Recording::read(contract, file_of(rows)?.path())
}

fn leg_sensors(player: u32) -> [u32; 2] {
    [100 + 2 * player, 101 + 2 * player]
}

fn legs() -> String {
    let goal_line = |player: u32| if player.is_multiple_of(2) { 34 } else { -34 };
    let rows = (0..PLAYERS)
        .flat_map(|player| leg_sensors(player).map(|leg| format!("{leg},P{player},{}\n", goal_line(player))));
    std::iter::once("sensor,player,attacks_y\n".into()).chain(rows).collect()
}

/// A match at the challenge's rates: 200 readings a second from each leg, and 2,000 from the ball. Players circle
/// at changing speeds. Each second, the ball reaches the next of them, who kicks it towards the goal.
fn positions(rows: usize) -> anyhow::Result<String> {
    const TICKS_A_SECOND: u32 = 2_000;
    const ROWS_A_SECOND: usize = 8_400;
    let place = |player: u32, second: f64| {
        let (sin, cos) = (second / 4.0 + f64::from(player)).sin_cos();
        (26.0 + 15.0 * cos, 3.5 * f64::from(player) - 26.0 + 5.0 * sin)
    };
    let mut text = String::from("ts,sensor,x,y,z,speed,acceleration,vx,vy,vz\n");
    for tick in 0..u32::try_from(rows / ROWS_A_SECOND)? * TICKS_A_SECOND {
        let second = f64::from(tick) / f64::from(TICKS_A_SECOND);
        let time = format!("{}.{}", KICK_OFF_MILLIS + u64::from(tick / 2), tick % 2 * 5);
        let kicker = tick.div_ceil(TICKS_A_SECOND) % PLAYERS;
        let ((x, y), jolt) = (place(kicker, second), if tick.is_multiple_of(TICKS_A_SECOND) { 80 } else { 5 });
        let (vx, vy) = (26.0 - x, if kicker.is_multiple_of(2) { 34.0 } else { -34.0 } - y);
        writeln!(text, "{time},{BALL_SENSOR},{x:.2},{y:.2},0.1,20,{jolt},{vx:.2},{vy:.2},0")?;
        for player in (0..PLAYERS).filter(|_| tick.is_multiple_of(10)) {
            let ((x, y), speed) = (place(player, second), 4.0 + 4.0 * (second / 2.0 + f64::from(player)).sin());
            for leg in leg_sensors(player) {
                writeln!(text, "{time},{leg},{x:.2},{y:.2},0.1,{speed:.2},2,0,0,0")?;
            }
        }
    }
    Ok(text)
}

/// A fire call and a police incident every second, anywhere in a city 12 km square.
fn places(rows: usize) -> anyhow::Result<String> {
    let (mut text, mut dice) = (String::from("ts,agency,lon,lat\n"), StdRng::seed_from_u64(1));
    for (row, agency) in (0..rows as u64).zip(["fire", "police"].iter().cycle()) {
        let (lon, lat) = (dice.random_range(-122.5..-122.363), dice.random_range(37.7..37.808));
        writeln!(text, "{},{agency},{lon:.6},{lat:.6}", KICK_OFF_MILLIS + 500 * row)?;
    }
    Ok(text)
}
