//! CSV as people and their programs save it.

use citypro_formats::{KeyFilter, read_bytes, read_text};
use citypro_model::Contract;
use proptest::prelude::*;
use serde_json::json;

use crate::streams::read_in_pieces;
use crate::support::{contract, failure, file, gzip, read, seeded};

const CLEAN: &str = "id,street,amount\n1,Rue de l'Église,1234.5\n2,Café Crème,0.25\n";

fn calls() -> Contract {
    contract(
        "{ name = 'id', type = 'int', required = true }, { name = 'street', type = 'text' }, \
         { name = 'amount', type = 'float' }",
    )
}

#[test]
fn every_usual_way_to_save_a_table_gives_the_same_rows() {
    let utf16 = |text: &str, to_bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>();
    let savings: [(&str, Vec<u8>); 16] = [
        ("clean", CLEAN.into()),
        ("CRLF", CLEAN.replace('\n', "\r\n").into()),
        ("CR", CLEAN.replace('\n', "\r").into()),
        ("no last line end", CLEAN.trim_end().into()),
        ("byte-order mark", format!("\u{feff}{CLEAN}").into()),
        ("UTF-16", utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes)),
        ("tabs", CLEAN.replace(',', "\t").into()),
        ("semicolons and decimal commas", CLEAN.replace(',', ";").replace('.', ",").into()),
        ("Excel's sep line", format!("sep=|\n{}", CLEAN.replace(',', "|")).into()),
        ("title rows", format!("Calls, by street\n,,\n\n{CLEAN}").into()),
        ("empty rows", CLEAN.replace('\n', "\n,,\n\n").into()),
        ("padded capitals", CLEAN.replace("id,street", " ID , Street").into()),
        ("a delimiter ending each line", CLEAN.replace('\n', ",\n").into()),
        ("a delimiter ending each row but the header", CLEAN.replace("5\n", "5,\n").into()),
        ("two exports joined", CLEAN.replace("\n2", "\nid,street,amount\n2").into()),
        ("gzip", gzip(CLEAN.as_bytes())),
    ];
    for (way, bytes) in savings {
        let outcome = read(&calls(), bytes);
        let expected = [
            r#"{"id":1,"street":"Rue de l'Église","amount":1234.5}"#,
            r#"{"id":2,"street":"Café Crème","amount":0.25}"#,
        ];
        assert_eq!((outcome.rows, outcome.refused), (expected.map(String::from).into(), vec![]), "{way}");
    }
}

#[test]
fn a_damaged_row_costs_only_itself_and_is_kept_with_its_line() {
    let outcome = read(
        &calls(),
        "id,street,amount\n1,\"two\nlines\",1\n2,\"unclosed,1\n3,short\n4,too,many,1\nfive,a,1\n6,a,1\n",
    );
    assert_eq!(outcome.rows.len(), 2);
    assert_eq!(outcome.refused_lines(), [4, 5, 6, 7]);
    let last = &outcome.refused[3];
    assert_eq!((last.field.as_deref(), last.raw.as_str()), (Some("id"), "five,a,1"));
    assert_eq!(last.reason, r#""id" is "five", which is not a number"#);
}

#[test]
fn an_unquoted_delimiter_is_found_though_the_last_cell_is_empty() {
    let contract = contract("{ name = 'note', type = 'text' }, { name = 'district', type = 'text' }");
    for (rows, shifted) in [
        ("smoke,North,\nsmoke,upstairs,South,\nalarm,East,\n", 3),
        ("smoke, upstairs,South,\nalarm,East,\n", 2),
        ("smoke, upstairs,South,\n", 2),
        ("smoke,North,,\nsmoke,upstairs,South,,\nalarm,East,,\n", 3),
    ] {
        let text = format!("note,district,closed\n{rows}");
        for outcome in [read(&contract, &text), read_in_pieces(&contract, text.as_bytes(), 7)] {
            assert_eq!(outcome.refused_lines(), [shifted], "{rows}");
            assert!(outcome.refused[0].reason.contains("needs quotes"));
        }
    }
    assert_eq!(read(&contract, "note,district,closed\nsmoke,upstairs,South,\nalarm,East,\n").refused_lines(), [2]);
    assert_eq!(read(&contract, "note,district,closed\na,b,South,\nc,d,South,\ne,East,\n").refused_lines(), [2, 3]);
    assert_eq!(read(&contract, "note,district,closed\na, b,South,\nc, d,South,\n").refused_lines(), [2, 3]);
    assert_eq!(read(&contract, "note,district,closed\nsmoke,North,,\n").rows.len(), 1);
}

#[test]
fn a_backslash_escapes_a_quote_only_where_standard_csv_makes_no_sense() {
    let cells = [
        (r#""said \"help\", then left""#, r#"said "help", then left"#),
        (r#""pipe 2\" wide""#, r#"pipe 2" wide"#),
        (r#""pipe 2\"""#, r#"pipe 2""#),
        (r#""a\", b \\ c\d""#, r#"a", b \ c\d"#),
        (r#""C:\logs\""#, r"C:\logs\"),
        (r#""\\host\share""#, r"\\host\share"),
        (r#""{""a"": ""x\""y""}""#, r#"{"a": "x\"y"}"#),
    ];
    let text = format!("id,street,amount\n{}", String::from_iter(cells.map(|(cell, _)| format!("1,{cell},\n"))));
    let expected = cells.map(|(_, street)| json!({"id": 1, "street": street, "amount": null}).to_string());
    assert_eq!(read(&calls(), &text).rows, expected);
    assert_eq!(read_in_pieces(&calls(), text.as_bytes(), 1).rows, expected);
}

#[test]
fn spaces_part_cells_only_where_the_contract_needs_them_to() {
    let aligned = "id  street        amount \r\n 1  \"Rue Verdun\"  2.5\r\n10  Hamra         3  \r\n";
    let expected = [r#"{"id":1,"street":"Rue Verdun","amount":2.5}"#, r#"{"id":10,"street":"Hamra","amount":3.0}"#];
    assert_eq!(read(&calls(), aligned).rows, expected);
    assert_eq!(read_in_pieces(&calls(), aligned.as_bytes(), 1).rows, expected);

    let at = |place| Contract {
        header: Some(false),
        ..contract(&format!("{{ name = 'v', type = 'text', from = {place} }}"))
    };
    assert_eq!(read(&at(2), "A1 33.89\n").rows, [r#"{"v":"33.89"}"#]);
    assert_eq!(read(&at(1), "Jane Doe\n").rows, [r#"{"v":"Jane Doe"}"#]);
    assert!(failure(&contract("{ name = 'name', type = 'text' }"), "full name\nJane Doe\n").contains("no column"));
}

#[test]
fn a_missing_column_fails_the_file_if_required_and_otherwise_warns() {
    assert_eq!(
        failure(&calls(), "idd,street\n1,a\n"),
        r#"input, line 1: there is no column "id"; did you mean "idd"?"#
    );
    let chunks = read_bytes("input", b"id,street\n1,a\n", &calls(), None).unwrap();
    assert!(chunks[0].warnings[0].starts_with(r#"there is no column "amount""#));
}

#[test]
fn a_header_may_part_its_words_another_way_but_the_exact_name_wins() {
    let contract = contract("{ name = 'call_type', type = 'text' }");
    assert_eq!(read(&contract, "ID,Call Type\n1,a\n").rows, [r#"{"call_type":"a"}"#]);
    assert_eq!(read(&contract, "Call Type,CALL_TYPE\na,b\n").rows, [r#"{"call_type":"b"}"#]);
}

#[test]
fn two_columns_of_one_name_are_not_guessed_between() {
    assert!(failure(&calls(), "id,street,street\n1,a,b\n").contains("columns 2 and 3 are both named"));
}

#[test]
fn a_file_with_no_header_is_read_by_position() {
    let contract = Contract { header: Some(false), ..contract("{ name = 'b', type = 'text', from = 2 }") };
    assert_eq!(read(&contract, "1,x\n2,y\n").rows, [r#"{"b":"x"}"#, r#"{"b":"y"}"#]);
}

#[test]
fn what_is_no_table_is_named_for_what_it_is() {
    assert!(failure(&calls(), "<!DOCTYPE html><p>Sign in</p>").contains("a web page"));
    assert!(failure(&calls(), [1, 2, 3, 4, 5, 6, 7, 8].repeat(50)).contains("a binary file"));
}

#[test]
fn a_repeated_key_is_dropped_and_rows_with_no_key_are_told_apart_by_their_values() {
    let contract = Contract { key: vec!["street".into()], ..calls() };
    let rows =
        &read_bytes("input", b"id,street,amount\n1,a,1\n2,a,1\n3,,1\n4,,1\n4,,1\n", &contract, None).unwrap()[0].rows;
    let kept = KeyFilter::new(&contract).retain_new(rows);
    assert_eq!(kept["id"].as_ref(), &arrow::array::Int64Array::from(vec![1, 3, 4]));
}

#[test]
fn a_contract_saved_by_notepad_is_read() {
    let typed: Vec<u8> = "\u{feff}feed = 'é'\r\ntime = 't'\r".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_text(file(typed).path()).unwrap(), "feed = 'é'\ntime = 't'\n");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_comes_back_as_a_standard_writer_wrote_it(
        streets in prop::collection::vec("[a\"é][a,;|\t\"\r\n é]{0,8}[a\"]", 1..8),
        delimiter in prop::sample::select(b",;\t|".to_vec()),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["id", "street", "amount"]).unwrap();
        streets.iter().for_each(|street| writer.write_record(["1", street, ""]).unwrap());
        let expected = streets.iter().map(|street| json!({"id": 1, "street": street, "amount": null}).to_string());
        prop_assert_eq!(read(&calls(), writer.into_inner().unwrap()).rows, expected.collect::<Vec<_>>());
    }
}
