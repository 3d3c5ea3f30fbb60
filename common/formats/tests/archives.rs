//! ZIP archives, as portals and desktops make them.

use citypro_formats::{FileReader, infer_contract};
use citypro_model::Contract;
use serde_json::json;

use crate::support::{contract, failure, file, gzip, inferred, read, table, values, zip};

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
