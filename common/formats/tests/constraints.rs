//! Allowed values, ranges and patterns.

use citypro_formats::check_readable;
use citypro_model::Contract;

use crate::support::{assert_refused, column, contract};

#[test]
fn a_value_outside_the_allowed_ones_is_refused_with_the_list() {
    let values = column("type = 'text', allowed = ['VOICE', 'SMS']", &["SMS", "", "sms"]);
    assert_eq!(values[..2], ["SMS", "null"]);
    assert_refused(&values[2], "not among the allowed values: VOICE, SMS");
    assert_eq!(column("type = 'int', allowed = [1, 2], on_error = 'null'", &["02", "3"]), ["2", "null"]);
}

#[test]
fn a_range_holds_its_ends_and_compares_exactly() {
    let values =
        column("type = 'int', min = 0, max = 9007199254740992", &["0", "9007199254740992", "-1", "9007199254740993"]);
    assert_eq!(values[..2], ["0", "9007199254740992"]);
    assert_refused(&values[2], "below the minimum, 0");
    assert_refused(&values[3], "above the maximum");
    assert_eq!(column("type = 'decimal', max = 0.3, on_error = 'null'", &["0.3", "0.300000001"]), ["0.3", "null"]);
    assert_eq!(column("type = 'float', min = -1, on_error = 'null'", &["-1", "-1.5"]), ["-1.0", "null"]);
}

#[test]
fn a_range_of_times_is_in_the_contracts_zone() {
    let values = column(
        "type = 'timestamp', min = '2024-01-01', on_error = 'null'",
        &["2023-12-31T22:00Z", "2023-12-31T21:59Z"],
    );
    assert_eq!(values, ["2023-12-31T22:00:00Z", "null"]);
}

#[test]
fn a_pattern_must_match_the_whole_text() {
    let values = column("type = 'text', pattern = '03[0-9]{6}|112'", &["03123456", "112", "031234567", "0112"]);
    assert_eq!(values[..2], ["03123456", "112"]);
    values[2..].iter().for_each(|value| assert_refused(value, "does not match the pattern"));
}

#[test]
fn a_constraint_that_means_nothing_is_found_before_any_row_is_read() {
    for (settings, cause) in [
        ("type = 'int', min = 'few'", "`min` has \"few\", which is not a number"),
        ("type = 'int', min = 2, max = 1", "`min` is above `max`"),
        ("type = 'text', pattern = 'a)(b'", "`pattern` is not valid"),
    ] {
        let error = check_readable(&contract(&format!("{{ name = 'v', {settings} }}"))).unwrap_err().to_string();
        assert!(error.starts_with(&format!("field `v`: {cause}")), "{error}");
    }
    let error = Contract::parse("fields = [{ name = 'v', type = 'text', min = 1 }]").unwrap_err();
    assert!(error.message.contains("only a number or a timestamp"), "{error}");
}
