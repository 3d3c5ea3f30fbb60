//! Bytes to text: as the contract states, and never by a guess.

use citypro_formats::{check_readable, infer_contract, infer_contract_as, read_table, read_text};
use citypro_model::Contract;
use encoding_rs::{Encoding, WINDOWS_1252, WINDOWS_1256};

use crate::streams::read_in_pieces;
use crate::support::{contract, failure, file, gzip, read};

fn notes(encoding: Option<&str>) -> Contract {
    let plain = contract("{ name = 'id', type = 'int' }, { name = 'note', type = 'text' }");
    Contract { encoding: encoding.map(String::from), ..plain }
}

fn encode(label: &str, text: &str) -> Vec<u8> {
    match label {
        "utf-16le" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "utf-16be" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => Encoding::for_label(label.as_bytes()).expect("a label").encode(text).0.into(),
    }
}

#[test]
fn files_and_sockets_are_read_in_the_stated_encoding() {
    // In Shift JIS, the second bytes of these two are `|` and `\`.
    let samples = [
        ("windows-1252", "£260 à Zahlé"),
        ("windows-1256", "حريق"),
        ("euc-kr", "창녕군"),
        ("shift_jis", "ポ表"),
        ("utf-16le", "🔥"),
        ("utf-16be", "Église"),
    ];
    for (label, note) in samples {
        let expected = [format!(r#"{{"id":1,"note":"{note}"}}"#)];
        for text in [format!("id|note\r\n1|{note}\r\n"), format!("{}\n", expected[0])] {
            let (contract, bytes) = (notes(Some(label)), encode(label, &text));
            assert_eq!(read(&contract, &bytes).rows, expected, "{label}");
            assert_eq!(read_in_pieces(&contract, &bytes, 1).rows, expected, "{label}");
        }
    }
}

#[test]
fn a_long_file_is_decoded_to_its_end() {
    let text = format!("id,note\n{}", format!("1,{}\n", "군".repeat(499)).repeat(600));
    let outcome = read(&notes(Some("euc-kr")), encode("euc-kr", &text));
    assert_eq!((outcome.rows.len(), outcome.refused), (600, vec![]));
}

#[test]
fn a_byte_order_mark_outranks_the_contract() {
    for label in ["utf-8", "utf-16le", "utf-16be"] {
        let (contract, bytes) = (notes(Some("windows-1256")), encode(label, "\u{feff}id,note\n1,é\n"));
        assert_eq!(read(&contract, &bytes).rows, [r#"{"id":1,"note":"é"}"#], "{label}");
        assert_eq!(read_in_pieces(&contract, &bytes, 1).rows, [r#"{"id":1,"note":"é"}"#], "{label}");
    }
}

#[test]
fn a_row_that_does_not_decode_costs_only_itself_and_keeps_its_bytes() {
    let outcome = read(&notes(None), ["id,note\n1,é\n".as_bytes(), b"2,\xa3260\n3,\xa3\n4,\xa3\n"].concat());
    assert_eq!((outcome.refused_lines(), outcome.rows), (vec![3, 4, 5], vec![r#"{"id":1,"note":"é"}"#.to_owned()]));
    let refusal = &outcome.refused[0];
    assert!(refusal.reason.contains("not UTF-8") && refusal.reason.contains("`encoding`"), "{refusal:?}");
    assert_eq!(refusal.undecoded.as_deref(), Some(&b"2,\xa3260"[..]));

    let outcome = read(&notes(Some("euc-kr")), b"id,note\n1,\xff\n2,a\n3,\xb1");
    assert_eq!((outcome.rows.len(), outcome.refused_lines()), (1, vec![2, 4]));
    assert!(outcome.refused[0].reason.contains("not EUC-KR") && outcome.refused[0].undecoded.is_none());
}

#[test]
fn rows_that_do_not_decode_still_show_the_layout() {
    let by_position = Contract { header: Some(false), ..contract("{ name = 'note', type = 'text', from = 2 }") };
    assert_eq!(read(&by_position, b"1;\xa3\n").refused_lines(), [1]);
    let outcome = read(&notes(None), b"{\"title\": \"\xa3\", \"rows\": [{\"id\": 1},\n{\"note\": \"\xa3\"}]}");
    assert_eq!((outcome.rows.len(), outcome.refused_lines()), (1, vec![2]));
}

#[test]
fn what_cannot_be_read_at_all_names_the_setting() {
    assert!(failure(&notes(None), b"n\xfamero,note\n1,a\n").contains("line 1: the header cannot be read"));
    for bytes in [b"n\xfamero,note\n1,a\n".to_vec(), encode("utf-16le", "id,note\n"), encode("utf-16be", "id,note\n")] {
        assert!(failure(&notes(None), bytes).contains("`encoding`"));
    }
    assert!(check_readable(&notes(Some("ansi"))).unwrap_err().to_string().contains("`encoding` is \"ansi\""));
}

#[test]
fn inference_guesses_only_for_a_sample_that_is_not_utf8() {
    let guess = |bytes: &[u8]| infer_contract(file(bytes).path(), None).unwrap().encoding;
    let arabic = WINDOWS_1256.encode("id,street\n1,شارع الحمراء في مدينة بيروت\n2,طريق المطار القديم\n").0;
    assert_eq!(guess(&arabic).as_deref(), Some("windows-1256"));
    assert_eq!(guess(&gzip(&arabic)).as_deref(), Some("windows-1256"));
    let late = format!("id,street\n{}2,Rue de l'Église à Zahlé\n", format!("1,{}\n", "a".repeat(999)).repeat(300));
    assert_eq!(guess(&WINDOWS_1252.encode(&late).0).as_deref(), Some("windows-1252"));
    assert_eq!(guess(&["id,street\n1,é\n".as_bytes(), b"2,\xa3\n"].concat()), None);
    assert_eq!(guess(include_bytes!("fixtures/calls.xlsx")), None);

    let stated = infer_contract_as(file(b"n\xfamero,note\n1,a\n").path(), None, Some("latin1")).unwrap();
    assert_eq!((stated.encoding.as_deref(), stated.fields[0].name.as_str()), (Some("latin1"), "número"));
}

#[test]
fn what_people_type_or_upload_must_be_utf8() {
    let list = file(b"name,fine\nZahl\xe9,1\n");
    assert!(read_text(list.path()).unwrap_err().to_string().contains("save it as UTF-8"));
    assert!(read_table(list.path()).unwrap_err().to_string().contains("line 2: this is not UTF-8 text; save it"));
}
