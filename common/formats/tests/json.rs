//! JSON, JSON Lines and GeoJSON.

use citypro_formats::{FileReader, infer_contract, read_table};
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
        format!("{{\"about\": \"{}\", \"items\": [{first}, {second}]}}", "x".repeat(600_000)),
        format!("// exported today\n{first}\n{second}\n"),
        format!("```json\n[{first},\n{second}]\n```\n"),
    ] {
        let outcome = read(&units(), &document);
        assert_eq!((outcome.rows, outcome.refused), (ROWS.map(String::from).into(), vec![]), "{document:.200}");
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

#[test]
fn a_socrata_download_is_read_by_the_names_in_its_metadata() {
    let document = r#"{"meta": {"view": {"description": "LONG", "columns": [
        {"id": -1, "name": "created_at", "fieldName": ":created_at"},
        {"id": 7, "name": "Opened On", "fieldName": "opened"},
        {"id": 8, "name": "Place", "fieldName": "place", "subColumnTypes": ["human_address", "latitude", "longitude"]}]}},
      "data": [[1750000000, "2025-03-04T10:00:00", [null, "33.9", "35.5"]],
               [1750000000, "2025-03-04T10:01:00", ["Hamra", null, null]],
               [1750000000, "2025-03-04T10:02:00"]]}"#
        .replace("LONG", &"x".repeat(600_000));
    let contract = infer_contract(file(&document).path(), None).unwrap();
    assert_eq!(contract.time.as_deref(), Some("opened"));
    let outcome = read(&contract, &document);
    let placed = r#"{"opened":"2025-03-04T10:00:00Z","place":{"type":"Point","coordinates":[35.5,33.9]}}"#;
    assert_eq!(outcome.rows, [placed, r#"{"opened":"2025-03-04T10:01:00Z","place":null}"#]);
    assert_eq!(outcome.refused_lines(), [7]);
}

#[test]
fn rows_that_are_arrays_take_the_names_listed_before_them() {
    let ids = contract("{ name = 'id', type = 'int' }");
    for opening in [r#""columns": ["unit", "id"], "data""#, r#""fields": [{"id": "unit"}, {"id": "id"}], "records""#] {
        let outcome = read(&ids, format!(r#"{{{opening}: [["E1", 9007199254740993], ["E2", "two"]]}}"#));
        assert_eq!(outcome.rows, [r#"{"id":9007199254740993}"#]);
        assert_eq!(outcome.refused[0].raw, r#"{"unit":"E2","id":"two"}"#);
    }
    assert_eq!(read(&ids, r#"{"id": 1, "columns": ["x"], "data": [[1], [2]]}"#).rows, [r#"{"id":1}"#]);
}

#[test]
fn the_one_point_of_a_collection_is_a_feeds_position_and_a_table_keeps_the_whole() {
    let point = r#"{"type":"Point","coordinates":[35.5,33.9]}"#;
    let feature = |other: &str| {
        format!(
            r#"{{"type": "Feature", "geometry": {{"type": "GeometryCollection", "geometries": [{other}, {point}]}}}}"#
        )
    };
    let contract = contract("{ name = 'geometry', type = 'point' }");
    let outlined = feature(r#"{"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}"#);
    assert_eq!(read(&contract, &outlined).rows, [format!(r#"{{"geometry":{point}}}"#)]);
    assert_eq!(read(&contract, feature(point)).refused_lines(), [1]);
    assert_eq!(read_table(file(outlined).path()).unwrap()["geometry"].data_type(), &schema::shape_type());
}
