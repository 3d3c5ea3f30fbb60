//! JSON, JSON Lines and GeoJSON.

use citypro_formats::{FileReader, read_table};
use citypro_model::{Contract, schema};

use crate::support::{contract, file, read};

const ROWS: [&str; 2] = [r#"{"id":9007199254740993,"unit":"E1"}"#, r#"{"id":2,"unit":null}"#];

fn units() -> Contract {
    contract("{ name = 'id', type = 'int' }, { name = 'unit', type = 'text', from = 'sent.0.name' }")
}

#[test]
fn every_usual_wrapping_gives_the_same_rows() {
    let (first, second) = (r#"{"ID": 9007199254740993, "sent": [{"name": "E1"}], "secret": "]}"}"#, r#"{"id": "2"}"#);
    for document in [
        format!("{first}\r\n\r\n{second}"),
        format!("[{first},\n{second}]"),
        format!("{{\"count\": 2, \"results\": [{first}, {second}], \"next\": null}}"),
        format!("{first}\n{second}").replace(": ", ":\n  "),
        format!("// exported today\n{first}\n{second}\n"),
        format!("```json\n[{first},\n{second}]\n```\n"),
    ] {
        let outcome = read(&units(), &document);
        assert_eq!((outcome.rows, outcome.refused), (ROWS.map(String::from).into(), vec![]), "{document}");
    }
}

#[test]
fn a_damaged_line_costs_only_itself() {
    let outcome = read(&units(), "{\"id\": 1}\n{\"id\": \n42\n{\"id\": 4}\n");
    assert_eq!((outcome.rows.len(), outcome.refused_lines()), (2, vec![2, 3]));
}

#[test]
fn an_array_that_was_cut_short_gives_its_whole_rows_and_then_says_so() {
    let file = file("[{\"id\": 1},\n{\"id\": 2},\n{\"id\"");
    let mut reader = FileReader::open(file.path(), &units()).unwrap();
    assert_eq!(reader.next().unwrap().unwrap().lines, [1, 2]);
    assert!(
        reader
            .next()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("line 3: the JSON ends with a bracket or quote still open")
    );
    assert!(reader.next().is_none());
}

#[test]
fn a_feature_offers_its_properties_and_its_geometry() {
    let contract = contract("{ name = 'type', type = 'text' }, { name = 'at', type = 'point', from = 'geometry' }");
    let features = r#"{"type": "FeatureCollection", "features": [
        {"type": "Feature", "properties": {"type": "fire"},
         "geometry": {"type": "Point", "coordinates": [35.5, 33.9, 12]}}]}"#;
    assert_eq!(read(&contract, features).rows, [r#"{"type":"fire","at":{"type":"Point","coordinates":[35.5,33.9]}}"#]);
}

#[test]
fn a_reference_table_holds_shapes_and_fails_on_any_bad_row() {
    let zones = r#"{"type": "FeatureCollection", "features": [{"type": "Feature", "properties": {"name": "Port"},
        "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}}]}"#;
    assert_eq!(read_table(file(zones).path()).unwrap()["geometry"].data_type(), &schema::shape_type());
    let error = read_table(file("phone,reason\n031,a\n032\n033,b\n").path()).unwrap_err();
    assert!(error.to_string().contains("line 3"), "{error}");
}
