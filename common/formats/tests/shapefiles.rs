//! Shapefiles, written here byte by byte from the specification.

#![allow(clippy::unwrap_used, reason = "these are parts of tests")]

use citypro_formats::{FileReader, is_sidecar, json_rows};
use citypro_model::Contract;
use serde_json::{Value, json};

use crate::support::{assert_near, contract, failure, inferred, read, table, values, zip};

const BRITISH_GRID: &str = r#"PROJCS["British_National_Grid",GEOGCS["GCS_OSGB_1936",DATUM["D_OSGB_1936",
    SPHEROID["Airy_1830",6377563.396,299.3249646]],PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]],
    PROJECTION["Transverse_Mercator"],PARAMETER["False_Easting",400000.0],PARAMETER["False_Northing",-100000.0],
    PARAMETER["Central_Meridian",-2.0],PARAMETER["Scale_Factor",0.9996012717],PARAMETER["Latitude_Of_Origin",49.0],
    UNIT["Meter",1.0]]"#;
const NULL_SHAPE: [u8; 4] = [0; 4];

fn point(x: f64, y: f64) -> Vec<u8> {
    [&1_u32.to_le_bytes()[..], &x.to_le_bytes(), &y.to_le_bytes()].concat()
}

fn polygon(rings: &[[(f64, f64); 5]]) -> Vec<u8> {
    let count = rings.len() as u32;
    let counts = [count, count * 5].into_iter().chain((0..count).map(|ring| ring * 5)).flat_map(u32::to_le_bytes);
    let corners = rings.iter().flatten().flat_map(|(x, y)| [x.to_le_bytes(), y.to_le_bytes()]).flatten();
    5_u32.to_le_bytes().into_iter().chain([0; 32]).chain(counts).chain(corners).collect()
}

fn shp(shapes: &[Vec<u8>]) -> Vec<u8> {
    let words = |bytes: usize| (bytes as u32 / 2).to_be_bytes();
    let record = |(shape, number): (&Vec<u8>, u32)| [&number.to_be_bytes()[..], &words(shape.len()), shape].concat();
    let records = Vec::from_iter(shapes.iter().zip(1..).flat_map(record));
    [&9994_u32.to_be_bytes()[..], &[0; 20], &words(100 + records.len()), &[0; 72], &records].concat()
}

/// Each record opens with its deletion flag.
fn dbf(columns: &[(&str, u8, u8)], records: &[&[u8]]) -> Vec<u8> {
    let record_bytes = 1 + columns.iter().map(|(.., width)| u16::from(*width)).sum::<u16>();
    let sizes = [33 + 32 * columns.len() as u16, record_bytes].map(u16::to_le_bytes).concat();
    let mut bytes = [&[3, 125, 3, 1][..], &(records.len() as u32).to_le_bytes(), &sizes, &[0; 20]].concat();
    for (name, kind, width) in columns {
        bytes.extend([format!("{name:\0<11}").as_bytes(), &[*kind, 0, 0, 0, 0, *width], &[0; 15]].concat());
    }
    [&bytes[..], b"\r", &records.concat(), b"\x1a"].concat()
}

fn one_site(shape: Vec<u8>, name: &[u8; 4], sidecars: &[(&str, &[u8])]) -> Vec<u8> {
    let attributes = dbf(&[("NAME", b'C', 4)], &[&[b" ", &name[..]].concat()]);
    zip(&[&[("a.shp", &shp(&[shape])[..]), ("a.DBF", &attributes), ("a.shp.xml", b"<metadata/>")], sidecars].concat())
}

fn sites(settings: &str) -> Contract {
    contract(&format!("{{ name = 'name', type = 'text' }}, {{ name = 'geometry', type = 'point', {settings} }}"))
}

#[test]
fn a_deleted_record_takes_its_shape_with_it_and_a_null_shape_is_no_position() {
    let shapes = shp(&[point(1.0, 1.0), point(35.5, 33.9), NULL_SHAPE.into()]);
    let attributes = dbf(
        &[("ID", b'N', 17), ("DEPTH", b'N', 5), ("OPENED", b'D', 8), ("OPEN", b'L', 1)],
        &[
            b"*                11.00020250101T",
            b"  90071992547409931.25020250304T",
            b"                 3*****        ?",
        ],
    );
    let place = json!({"type": "Point", "coordinates": [35.5, 33.9]});
    let expected = json!([
        {"id": 9_007_199_254_740_993_i64, "depth": 1.25, "opened": "2025-03-04T00:00:00Z", "open": true, "geometry": place},
        {"id": 3, "depth": null, "opened": null, "open": null, "geometry": null},
    ]);
    assert_eq!(inferred(zip(&[("gis/sites.shp", &shapes), ("gis/sites.dbf", &attributes)])), expected);

    let folder = tempfile::tempdir().unwrap();
    let (shp_path, dbf_path) = (folder.path().join("sites.shp"), folder.path().join("sites.DBF"));
    std::fs::write(&shp_path, &shapes).unwrap();
    let open = || FileReader::open(&shp_path, &contract("{ name = 'id', type = 'int' }"));
    assert!(open().err().unwrap().to_string().contains("no .dbf beside it"));
    std::fs::write(&dbf_path, &attributes).unwrap();
    assert_eq!(json_rows(&open().unwrap().next().unwrap().unwrap().rows).unwrap()[1].get(), r#"{"id":3}"#);
    assert!(is_sidecar(&dbf_path) && !is_sidecar(&shp_path) && !is_sidecar(&folder.path().join("other.dbf")));
    assert!(failure(&sites(""), shapes).contains("put it in a ZIP archive"));
}

#[test]
fn a_grid_is_converted_with_its_datum_or_refused_and_never_read_as_degrees() {
    // The Ordnance Survey's worked example, at Caister.
    let caister = || point(651_409.903, 313_177.270);
    let known = one_site(caister(), b"Mast", &[("a.prj", BRITISH_GRID.as_bytes())]);
    let unknown = one_site(caister(), b"Mast", &[("a.prj", BRITISH_GRID.replace("D_OSGB_1936", "D_Ours").as_bytes())]);
    let unstated = one_site(caister(), b"Mast", &[]);
    let on_grid = "crs = 'EPSG:27700'";
    for (settings, archive) in
        [("", &known), (on_grid, &known), ("crs = 'EPSG:3857'", &known), (on_grid, &unknown), (on_grid, &unstated)]
    {
        assert_near(&values(&sites(settings), archive)[0]["geometry"]["coordinates"], 1.716_05, 52.657_98);
    }
    assert!(failure(&sites(""), &unknown).contains("ogr2ogr -t_srs EPSG:4326"));
    assert!(read(&sites(""), &unstated).refused[0].reason.contains("no .prj names its grid"));
    assert!(table(&unstated).unwrap_err().contains("no .prj names its grid"));
    let near_origin = one_site(point(35.5, 33.9), b"Buoy", &[("a.prj", BRITISH_GRID.as_bytes())]);
    assert!(values(&sites(""), near_origin)[0]["geometry"]["coordinates"][0].as_f64().unwrap() < -7.0);
}

#[test]
fn text_takes_the_encoding_of_the_cpg_and_is_never_patched() {
    let name =
        |sidecars: &[(&str, &[u8])]| read(&sites(""), one_site(NULL_SHAPE.into(), b"\xcd\xd1\xed\xde", sidecars));
    for label in ["1256", "ANSI 1256\r\n", "windows-1256"] {
        assert_eq!(name(&[("a.cpg", label.as_bytes())]).rows, [r#"{"name":"حريق","geometry":null}"#]);
    }
    assert!(name(&[]).refused[0].reason.contains("`encoding`"));
}

#[test]
fn a_hole_goes_to_the_outline_around_it() {
    let clockwise = |low: f64, high: f64| [(low, low), (low, high), (high, high), (high, low), (low, low)];
    let mut hole = clockwise(2.0, 3.0);
    hole.reverse();
    let (first, second) = (clockwise(1.0, 4.0), clockwise(6.0, 7.0));
    let zones = table(one_site(polygon(&[first, second, hole]), b"Port", &[])).unwrap();
    let expected = json!({"type": "MultiPolygon", "coordinates": [[first, hole], [second]]});
    assert_eq!(zones, Value::from_iter([json!({"name": "Port", "geometry": expected})]));
}

#[test]
fn parts_that_are_cut_short_or_do_not_match_fail_the_file() {
    let (shapes, attributes) = (shp(&[point(1.0, 1.0), point(2.0, 2.0)]), dbf(&[("NAME", b'C', 1)], &[b" a", b" b"]));
    let fault =
        |shapes: &[u8], attributes: &[u8]| failure(&sites(""), zip(&[("a.shp", shapes), ("a.dbf", attributes)]));
    assert!(fault(&shapes[..128], &attributes).contains("cut short"));
    assert!(fault(&shapes, &attributes[..attributes.len() - 3]).contains("cut short"));
    assert!(fault(&shp(&[point(1.0, 1.0)]), &attributes).contains("not from one export"));
}
