//! ZIP archives, as portals and desktops make them.

use citypro_formats::{FileReader, infer_contract};
use citypro_model::Contract;
use serde_json::json;

use crate::support::{contract, failure, file, gzip, ids, inferred, read, table, timed_calls, values, zip};

const CALLS: &[u8] = b"id,kind\n1,fire\n";
const WORKBOOK: &[u8] = include_bytes!("fixtures/calls.xlsx");

fn calls() -> Contract {
    contract("{ name = 'id', type = 'int', required = true }, { name = 'kind', type = 'text' }")
}

#[test]
fn the_one_table_is_found_among_notes_folders_and_clutter() {
    let archive = zip(&[
        ("__MACOSX/export/._calls.csv", b"\0\x05\x16\x07"),
        ("README.txt", b"Calls, by kind\nAsk us, please\n"),
        ("about.txt", b"Exported in March.\nSee the portal, or ask.\n"),
        ("data_dictionary.csv", b"column,meaning\nid,a number\n"),
        ("export/", b""),
        ("export/.DS_Store", b"\0\0\0\x01Bud1"),
        ("export/calls.json", br#"[{"id": 1, "kind": "fire"}]"#),
        ("export/calls.CSV", CALLS),
        ("logo.png", b"\x89PNG"),
    ]);
    let expected = json!([{"id": 1, "kind": "fire"}]);
    assert_eq!((inferred(&archive), values(&calls(), &archive)), (expected.clone(), expected));
    let plates = zip(&[("LICENSE", b"CC0"), ("license_plates.txt", b"plate\nAB1\n")]);
    assert_eq!(table(plates).unwrap(), json!([{"plate": "AB1"}]));
}

#[test]
fn tables_of_one_shape_are_read_as_one_whatever_the_order_of_their_columns() {
    let archive =
        zip(&[("02.csv", b"kind;id;note\nflood;2;deep\nfall;x;\n"), ("01.csv", CALLS), ("03.csv", b"id,kind\n")]);
    let outcome = read(&calls(), &archive);
    assert_eq!(outcome.rows, [r#"{"id":1,"kind":"fire"}"#, r#"{"id":2,"kind":"flood"}"#]);
    assert_eq!(outcome.refused_lines(), [5]);
    assert!(outcome.refused[0].reason.starts_with("in 02.csv, line 3, "), "{}", outcome.refused[0].reason);
    assert_eq!(inferred(&archive)[1], json!({"id": "2", "kind": "flood", "note": "deep"}));
}

#[test]
fn among_different_tables_a_contract_chooses_and_inference_does_not() {
    let archive = zip(&[("calls.csv", CALLS), ("units.txt", b"id,station,crew\n7,North,4\n")]);
    assert_eq!(values(&calls(), &archive), json!([{"id": 1, "kind": "fire"}]));
    let error = infer_contract(file(&archive).path(), None).unwrap_err().to_string();
    assert!(error.contains(r#"different columns: "calls.csv", "units.txt""#), "{error}");
    assert!(failure(&contract("{ name = 'plate', type = 'text' }"), &archive).contains("has the contract's columns"));
}

#[test]
fn a_workbook_is_no_archive_of_xml_and_may_itself_be_zipped() {
    assert_eq!(inferred(zip(&[("calls.xlsx", WORKBOOK)])), inferred(WORKBOOK));
    let letter = zip(&[("[Content_Types].xml", b"<Types/>"), ("word/document.xml", b"<d><id>1</id></d>")]);
    assert!(failure(&calls(), letter).contains("another kind of document"));
}

#[test]
fn a_zipped_table_gets_a_guess_at_its_encoding() {
    let archive = zip(&[("streets.csv", b"id,street\n1,Rue de l'\xc9glise\n2,Caf\xe9 Cr\xe8me\n")]);
    assert_eq!(inferred(archive)[1]["street"], "Café Crème");
}

#[test]
fn an_archive_that_is_damaged_nested_or_without_a_table_says_so() {
    let archive = zip(&[("calls.csv", CALLS)]);
    for length in 4..archive.len() {
        assert!(failure(&calls(), &archive[..length]).contains("cut short"), "{length}");
    }
    let listing = memchr::memmem::find(&archive, b"PK\x01\x02").unwrap();
    for (field, complaint) in [(16, "checksum"), (24, "checksum"), (8, "password")] {
        let mut altered = archive.clone();
        altered[listing + field] ^= 1;
        assert!(failure(&calls(), altered).contains(complaint), "{field}");
    }
    for inner in [("more.zip", &archive[..]), ("more.csv", &archive), ("more.csv", &gzip(CALLS))] {
        assert!(failure(&calls(), zip(&[("calls.csv", CALLS), inner])).contains("inside an archive"));
    }
    assert!(failure(&calls(), zip(&[("map.pdf", b"%PDF-")])).contains(r#"it holds "map.pdf""#));
    assert!(failure(&calls(), zip(&[])).contains("it is empty"));
}

#[test]
fn what_is_held_whole_may_not_unpack_too_far_and_no_file_may_outgrow_its_stated_size() {
    let archive = zip(&[("calls.csv", &[CALLS, &b"2,fire\n".repeat(1000)].concat())]);
    let stating = |size: u32| {
        let at = memchr::memmem::find(&archive, b"PK\x01\x02").unwrap() + 24;
        [&archive[..at], &size.to_le_bytes(), &archive[at + 4..]].concat()
    };
    assert!(failure(&calls(), stating(300 << 20)).contains("limit of 256 MiB"));
    assert!(table(stating(300 << 20)).unwrap_err().contains("limit of 256 MiB"));
    let error = FileReader::open(file(stating(100)).path(), &calls()).err().unwrap();
    assert!(error.to_string().contains("does not match its size"), "{error}");
}

const FIRST_PART: (&str, &[u8]) = ("a.csv", b"id,at,note,unit\n1,2024-03-01T10:00:00Z,a,E1\n");

#[test]
fn a_table_that_lacks_only_optional_columns_is_read() {
    for part in [
        ("b.csv", &b"id,at\n2,2024-03-02T10:00:00Z\n"[..]),
        ("b.csv", b"id,at,x,y,z\n2,2024-03-02T10:00:00Z,1,2,3\n"),
        ("b.json", br#"[{"id": 2, "at": "2024-03-02T10:00:00Z"}]"#),
        ("call_metadata.csv", b"id,at,note\n2,2024-03-02T10:00:00Z,b\n"),
        ("b.csv.1", b"id,at,note\n2,2024-03-02T10:00:00Z,b\n"),
    ] {
        assert_eq!(ids(&timed_calls(), zip(&[FIRST_PART, part])), ["1", "2"], "{}", part.0);
    }
}

#[test]
fn a_table_of_something_else_is_passed_over_though_it_has_a_time() {
    for other in [
        ("weather.csv", &b"at,wind,rain\n2024-03-02T10:00:00Z,3,0\n"[..]),
        ("totals.csv", b"area,2022,2023,2024\nNorth,1,2,3\n"),
        ("about.txt", b"Donn\xe9es de mars\nid: le num\xe9ro\nat: l'heure\n"),
    ] {
        assert_eq!(ids(&timed_calls(), zip(&[FIRST_PART, other])), ["1"], "{}", other.0);
    }
}

#[test]
fn a_part_of_the_feed_that_cannot_be_read_fails_the_archive() {
    for (name, bytes, cause) in [
        ("b.txt", &b"id,at,note,r\xe9gion\n2,2024-03-02T10:00:00Z,b,E1\n"[..], "encoding"),
        ("b.txt", b"i\0d\0,\0a\0t\0\n\0", "UTF-16"),
        ("b.txt", b"<calls>\n<call>\n<id>2</id>\n<at>", "XML"),
        ("b.csv", b"2,2024-03-02T10:00:00Z,b\n3,2024-03-02T10:00:00Z,b\n", "not a header"),
        ("b.txt", b"2,yesterday,b,E1\n", "not a header"),
        ("b.csv", b"id,at,at\n2,2024-03-02T10:00:00Z,2024-03-02T10:00:00Z\n", "both named"),
    ] {
        let error = failure(&timed_calls(), zip(&[FIRST_PART, (name, bytes)]));
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn tables_under_one_name_are_read_once_only_if_their_rows_are_the_same() {
    let beside = |name, bytes: &[u8]| zip(&[FIRST_PART, (name, bytes)]);
    assert_eq!(ids(&timed_calls(), beside("a.txt", FIRST_PART.1)), ["1"]);
    let respelled = br#"[{"id": 1.0, "at": "2024-03-01 10:00:00+00:00", "note": "a", "unit": "E1"}]"#;
    assert_eq!(ids(&timed_calls(), beside("a.json", respelled)), ["1"]);
    assert_eq!(ids(&timed_calls(), beside("a.txt", b"id,at,note\n2,2024-03-01T10:00:00Z,a\n")), ["1", "2"]);
    assert_eq!(ids(&timed_calls(), beside("a.json", br#"[{"id": 2, "at": "2024-03-02T10:00:00Z"}]"#)), ["1", "2"]);
    let error = failure(&timed_calls(), beside("a.json", br#"[{"id": 2, "at": "2024-03-01T10:00:00Z"}]"#));
    assert!(error.contains("may or may not"), "{error}");
}

#[test]
fn a_part_that_is_too_narrow_for_a_contract_of_positions_fails_the_archive() {
    let fields = "fields = [{ name = 'at', type = 'timestamp', from = 2 }, { name = 'note', type = 'text', from = 3 }]";
    let by_position = Contract::parse(&format!("header = false\n{fields}")).unwrap();
    let archive = zip(&[("a.csv", b"1,2024-03-01T10:00:00Z,a\n"), ("b.csv", b"2,2024-03-02T10:00:00Z\n")]);
    let error = failure(&by_position, archive);
    assert!(error.contains("b.csv") && error.contains("no column"), "{error}");
}
