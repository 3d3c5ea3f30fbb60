//! Reference tables, as people type and export them.

use arrow::datatypes::Schema;
use citypro_formats::{read_table, read_table_as};
use citypro_model::table::{ColumnType, ColumnTypes};
use serde_json::{Value, json};

use crate::support::{assert_near, contract, file, inferred, table, values};

fn list(column: &str, values: &[&str]) -> Value {
    values.iter().map(|value| json!({ column: value })).collect()
}

#[test]
fn a_list_of_one_column_keeps_its_header_and_its_commas() {
    for people in [
        &["Smith, John", "Doe, Jane"][..],
        &["Smith, John"],
        &["Cher", "Smith, John, Jr.", "Doe; Jane", "Prince"],
        &["Street, Della", "Doe, Jane"],
    ] {
        let text = format!("name\n{}\n", people.join("\n"));
        assert_eq!(table(&text).unwrap(), list("name", people));
        assert_eq!(inferred(&text), list("name", people));
        assert_eq!(values(&contract("{ name = 'name', type = 'text' }"), &text), list("name", people));
    }
    assert_eq!(table("persoon\nSmith, John\nDoe, Jane\n").unwrap(), list("persoon", &["Smith, John", "Doe, Jane"]));
    assert!(table("name\nSmith,John\nDoe,Jane\n").unwrap_err().contains("line 2: the row has 2 cells"));
}

#[test]
fn a_title_is_still_no_header() {
    assert_eq!(table("Watch list\nplate\nAB1\n").unwrap(), list("plate", &["AB1"]));
    assert_eq!(table("Status,,\na,b,c\nx,y,z\n").unwrap(), json!([{"a": "x", "b": "y", "c": "z"}]));
    for text in ["Watch list\nplate, reason\nAB1, stolen\n", "Plates\nplate,reason\nAB1,stolen\n"] {
        assert_eq!(table(text).unwrap(), json!([{"plate": "AB1", "reason": "stolen"}]));
    }
}

#[test]
fn a_list_with_no_header_keeps_its_first_line() {
    for values in [
        &["ABC123", "XYZ789"][..],
        &["7ABC123", "B 44 KL"],
        &["ab-12-cd", "ef-34-gh"],
        &["03123456", "+9613123456"],
        &["1001", "1002"],
        &["ABC123"],
        &["HELLO", "ABC123"],
        &["John Smith", "Jane Doe"],
    ] {
        assert_eq!(table(values.join("\n")).unwrap(), list("column_1", values));
    }
    assert_eq!(table("AB1,vehicle\nCD2,stolen\n").unwrap()[0], json!({"column_1": "AB1", "column_2": "vehicle"}));
    assert_eq!(table("Smith, John\nDoe, Jane\n").unwrap()[0], json!({"column_1": "Smith", "column_2": "John"}));
}

#[test]
fn a_header_with_digits_or_capitals_is_still_a_header() {
    for text in ["PLATE\nAB1\n", "Full Name\nJane Doe\n", "site,PM10\nA1,5\n", "area,2023\nN,1500\n", "line1\nA 1\n"] {
        let rows = table(text).unwrap();
        assert!(rows.as_array().unwrap().len() == 1 && rows[0].get("column_1").is_none(), "{rows}");
    }
    let stated = ColumnTypes::from_iter([("a1".to_owned(), ColumnType::Text)]);
    assert_eq!(read_table_as(file("A1\nB2\n").path(), &Schema::empty(), &stated).unwrap().num_rows(), 1);
}

#[test]
fn a_replacement_with_no_header_takes_the_name_of_a_single_column_only() {
    let replace = |current: &str, text: &str| {
        read_table_as(file(text).path(), &read_table(file(current).path()).unwrap().schema(), &ColumnTypes::new())
    };
    assert_eq!(replace("plate\nAB1\n", "CD2\nEF3\n").unwrap()["plate"].len(), 2);
    let error = replace("plate,reason\nAB1,stolen\n", "CD2,lost\nEF3,lost\n").unwrap_err().to_string();
    assert!(error.contains("put `plate,reason` above it"), "{error}");
}

#[test]
fn a_picture_or_a_document_is_no_table() {
    for bytes in [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], b"%PDF-1.7\n1 0 obj\n", b"GIF89a\n", b"<svg><g id='a'/></svg>"]
    {
        assert!(table(bytes).unwrap_err().contains("not a table"));
    }
}

#[test]
fn geojson_in_metres_is_converted_if_it_names_its_grid_and_refused_if_not() {
    let zones = |crs: &str, geometry: &str| {
        table(format!(
            r#"{{"type": "FeatureCollection", {crs} "features": [
            {{"type": "Feature", "properties": {{"name": "Port"}}, "geometry": {geometry}}}]}}"#
        ))
    };
    let outline =
        r#"{"type": "Polygon", "coordinates": [[[111319.49, 0], [222638.98, 0], [0, 111325.14], [111319.49, 0]]]}"#;
    let point = r#"{"type": "Point", "coordinates": [111319.49, 111325.14]}"#;
    let mercator = r#""crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}},"#;
    assert!(zones(mercator, outline).unwrap()[0]["geometry"].to_string().contains("[1.99999"));
    assert_near(&zones(mercator, point).unwrap()[0]["geometry"]["coordinates"], 1.0, 1.0);
    for geometry in [outline, point] {
        assert!(zones("", geometry).unwrap_err().contains("line 2: `geometry` is not in degrees"));
    }
    assert!(zones("", r#"{"type": "Polygon", "coordinates": [1, 2]}"#).unwrap_err().contains("must be GeoJSON"));
}

#[test]
fn a_first_entry_is_kept_though_no_other_has_its_very_pattern() {
    for values in [
        &["Mary Ann Smith", "John Doe", "Ali Hassan"][..],
        &["JOHN DOE", "Jane O'Neil"],
        &["a@x.org", "b@y.org", "c@z.org"],
        &["first.last@city.org"],
        &["AB12CDE", "123456", "654321"],
        &["AB12CDE", "HELLO"],
    ] {
        assert_eq!(table(values.join("\n")).unwrap(), list("column_1", values));
    }
    assert_eq!(table("PM10\n5\n").unwrap(), list("pm10", &["5"]));
    assert_eq!(table("PHONE1\n5550100\n").unwrap(), list("phone1", &["5550100"]));
}

#[test]
fn a_replacement_of_one_column_is_refused_if_its_first_line_may_be_a_header_or_an_entry() {
    let current = read_table(file("plate\nAB1\n").path()).unwrap().schema();
    let replace = |text: &str| read_table_as(file(text).path(), &current, &ColumnTypes::new());
    let bare = read_table(file("AB1\nCD2\n").path()).unwrap().schema();
    for text in ["alice\nbob\n", "Della Street\nCher\n"] {
        assert!(replace(text).unwrap_err().to_string().contains("start the list with the line `plate`"), "{text}");
        assert_eq!(read_table_as(file(text).path(), &bare, &ColumnTypes::new()).unwrap().num_rows(), 2, "{text}");
    }
    assert_eq!(replace("Plate\nalice\nbob\n").unwrap()["plate"].len(), 2);
    for text in ["Licence Number\nHELLO\n", "immat\nAB1\n"] {
        assert_eq!(replace(text).unwrap().num_rows(), 1, "{text}");
    }
    for text in ["ABC123, XYZ789, QQQ111", "alice,bob,carol\n"] {
        let error = replace(text).unwrap_err().to_string();
        assert!(error.contains("each value on a line of its own"), "{error}");
    }
}
