use std::collections::BTreeSet;
use std::fs;

use citypro_demo::{Demo, Feed, IncidentKind};
use citypro_model::Contract;
use citypro_model::city::CityFile;

#[test]
fn the_city_file_names_five_agencies_and_only_files_that_were_written() {
    let dir = tempfile::tempdir().unwrap();
    let city = CityFile::parse(&fs::read_to_string(Demo::new(1).write_city(dir.path()).unwrap()).unwrap()).unwrap();
    let read = |path| fs::read_to_string(dir.path().join(path)).unwrap();

    assert!(city.simulated);
    assert_eq!(city.feeds.iter().map(|feed| &feed.agency).collect::<BTreeSet<_>>().len(), 5);
    let feeds: Vec<_> =
        city.feeds.iter().map(|feed| Contract::parse_feed(&read(&feed.contract)).unwrap().feed).collect();
    assert_eq!(feeds, Feed::ALL.map(Feed::name));

    let rules: BTreeSet<_> = city.rules.iter().map(|rule| rule.file.file_stem().unwrap().to_str().unwrap()).collect();
    assert_eq!(rules, IncidentKind::ALL.map(IncidentKind::rule).into());
    assert!(city.rules.iter().all(|rule| read(&rule.file).starts_with("SELECT")));

    for layer in &city.layers {
        let geojson: serde_json::Value = serde_json::from_str(&read(&layer.file)).unwrap();
        assert!(geojson["features"].as_array().unwrap().len() >= 2, "{}", layer.name);
    }
    assert_eq!(citypro_formats::read_table(&dir.path().join(&city.tables[0].file)).unwrap().num_rows(), 5);
}
