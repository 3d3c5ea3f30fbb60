//! Numbers, times and points in all their spellings.

use crate::support::{assert_refused, column, contract, read};

#[test]
fn text_keeps_every_character_but_its_padding() {
    let cells = [" 03123456 ", "+9613123456", "NULL", "=1+1", "٠٣", ""];
    assert_eq!(column("type = 'text'", &cells), ["03123456", "+9613123456", "NULL", "=1+1", "٠٣", "null"]);
}

#[test]
fn integers_and_decimals_keep_every_digit() {
    assert_eq!(column("type = 'int'", &["9007199254740993", "12.0", "N/A"]), ["9007199254740993", "12", "null"]);
    assert_eq!(
        column("type = 'decimal'", &["12345678901234567890.123456789", "100", "0"]),
        ["12345678901234567890.123456789", "100", "0"]
    );
    assert_eq!(column("type = 'decimal', scale = 2", &["12.5"]), ["12.50"]);
}

#[test]
fn a_number_is_refused_rather_than_rounded() {
    assert_refused(&column("type = 'int'", &["1.5"])[0], "not a whole number");
    assert_refused(&column("type = 'int'", &["9.61312E+11"])[0], "lost its last digits");
    assert_refused(&column("type = 'int'", &["9223372036854775808"])[0], "too large");
    assert_refused(&column("type = 'decimal', scale = 2", &["0.125"])[0], "raise its `scale`");
    assert_refused(&column("type = 'float'", &["1e999"])[0], "not a number");
}

#[test]
fn the_rest_of_the_file_settles_a_decimal_mark() {
    assert_eq!(column("type = 'float'", &["1,234", "0,5"]), ["1.234", "0.5"]);
    assert_eq!(column("type = 'float'", &["1,234", "0.5"]), ["1234.0", "0.5"]);
    assert_eq!(column("type = 'float'", &["1.234", "1 000,5"]), ["1234.0", "1000.5"]);
    assert_refused(&column("type = 'float'", &["1,234"])[0], "`decimal_mark`");
    assert_eq!(column("type = 'float', decimal_mark = ','", &["1,234"]), ["1.234"]);
}

#[test]
fn arabic_persian_and_full_width_digits_are_digits() {
    assert_eq!(column("type = 'float'", &["١٢٫٥", "۱۲", "１２．５"]), ["12.5", "12.0", "12.5"]);
    assert_eq!(column("type = 'timestamp'", &["١٤\u{200f}/٠٣\u{200f}/٢٠٢٤ ١٠:٠٢"]), ["2024-03-14T08:02:00Z"]);
}

#[test]
fn the_usual_spellings_of_a_time_give_one_instant() {
    for spelling in [
        "2024-03-14 22:02:00",
        "2024-03-14T20:02:00.000Z",
        "2024-03-14T13:02-07:00",
        "2024/03/14 22:02 EET",
        "14/03/2024 22:02",
        "3/14/24 10:02 PM",
        "14.03.2024 22:02",
        "14-Mar-2024 22:02",
        "March 14, 2024 at 10:02 pm",
        "Thu, 14 Mar 2024 20:02:00 GMT",
        "20240314220200",
        "1710446520",
        "1710446520000",
    ] {
        assert_eq!(column("type = 'timestamp'", &[spelling]), ["2024-03-14T20:02:00Z"], "{spelling}");
    }
}

#[test]
fn day_or_month_first_is_settled_by_the_file_or_the_contract_and_never_guessed() {
    assert_eq!(column("type = 'timestamp'", &["01/02/2024 12:00", "13/02/2024 12:00"])[0], "2024-02-01T10:00:00Z");
    assert_eq!(column("type = 'timestamp'", &["01/02/2024 12:00", "02/13/2024 12:00"])[0], "2024-01-02T10:00:00Z");
    assert_eq!(column("type = 'timestamp', format = 'day_first'", &["01/02/2024 12:00"]), ["2024-02-01T10:00:00Z"]);
    assert_refused(&column("type = 'timestamp'", &["01/02/2024"])[0], "day-first or month-first");
}

#[test]
fn an_impossible_time_is_refused_with_its_cause() {
    assert_refused(&column("type = 'timestamp'", &["31/04/2020 10:02"])[0], "is not a date");
    assert_refused(&column("type = 'timestamp'", &["2020-04-01T24:22:00Z"])[0], "past 24:00");
    assert_refused(&column("type = 'timestamp'", &["45365.5"])[0], "format = \"excel\"");
    assert_refused(&column("type = 'timestamp'", &["2020-04-01 10:00 PST"])[0], "Asia/Beirut");
}

#[test]
fn a_repeated_hour_follows_the_row_before_and_a_missing_hour_moves_forward() {
    let autumn = column("type = 'timestamp'", &["2024-10-26 23:10", "2024-10-26 23:55", "2024-10-26 23:05"]);
    assert_eq!(autumn, ["2024-10-26T20:10:00Z", "2024-10-26T20:55:00Z", "2024-10-26T21:05:00Z"]);
    assert_eq!(column("type = 'timestamp'", &["2024-03-31 00:30"]), ["2024-03-30T22:30:00Z"]);
}

#[test]
fn a_format_joins_columns_and_restores_a_clocks_leading_zeros() {
    let contract = contract("{ name = 't', type = 'timestamp', from = ['day', 'clock'], format = '%d-%b-%y %H%M' }");
    let rows = read(&contract, "day,clock\n16-Jan-15,1205\n16-Jan-15,235\n").rows;
    assert_eq!(rows, [r#"{"t":"2015-01-16T10:05:00Z"}"#, r#"{"t":"2015-01-16T00:35:00Z"}"#]);
}

#[test]
fn the_usual_spellings_of_a_point_give_one_place() {
    let place = r#"{"type":"Point","coordinates":[35.5,33.9]}"#;
    assert_eq!(column("type = 'point'", &["(33.9, 35.5)", "33.9,35.5", "POINT (35.5 33.9)", place]), [place; 4]);
    assert_eq!(column("type = 'point'", &["(0, 0)"]), ["null"]);
    assert_refused(&column("type = 'point'", &["(-122.4, 37.8)"])[0], "swapped");
    assert_refused(&column("type = 'point'", &["POINT (427798 426248)"])[0], "`crs`");
}

#[test]
fn a_projected_point_is_converted_to_degrees() {
    // A UTM zone's central meridian is at an easting of 500 km, and zone 36's is 33° east.
    let point: serde_json::Value =
        serde_json::from_str(&column("type = 'point', crs = 'EPSG:32636'", &["POINT (500000 0)"])[0]).unwrap();
    let [lon, lat] = [0, 1].map(|axis| point["coordinates"][axis].as_f64().unwrap());
    assert!((lon - 33.0).abs() < 1e-9 && lat.abs() < 1e-9, "{point}");
}

#[test]
fn a_field_can_name_its_own_nulls_and_forgive_bad_cells() {
    assert_eq!(column("type = 'int', nulls = ['-1'], on_error = 'null'", &["-1", "fast", "3"]), ["null", "null", "3"]);
    assert_refused(&column("type = 'int', required = true", &[""])[0], "is required");
}

#[test]
fn a_zones_name_in_a_pattern_is_honoured_or_refused() {
    let read = |pattern: &str, cell| column(&format!("type = 'timestamp', format = '{pattern}'"), &[cell]).remove(0);
    for cell in ["12:00 UTC", "12:00 GMT", "15:00 EEST", "14:00 GMT+2", "15:00 +03", "07:00 America/Chicago"] {
        let cell = format!("2024-07-29 {cell}");
        assert_eq!(column("type = 'timestamp', format = '%F %R %Z'", &[&cell]), ["2024-07-29T12:00:00Z"], "{cell}");
    }
    assert_eq!(read("%a %b %d %T %Z %Y", "Mon Jul 29 12:00:00 UTC 2024"), "2024-07-29T12:00:00Z");
    assert_eq!(read("%F %R %z (%Z)", "2024-07-29 07:00 -0500 (CDT)"), "2024-07-29T12:00:00Z");
    assert_refused(&read("%F %R %Z", "2024-07-29 07:00 CDT"), "Asia/Beirut");
    assert_refused(&read("%F %R %Z", "2024-07-29 07:00 Mars/Olympus"), "time zone that is not known");
}

#[test]
fn a_year_of_another_calendar_is_refused_until_the_calendar_is_stated() {
    for cell in ["14/03/2567 10:00", "2567-03-14T10:00:00Z", "25670314", "1403/01/15", "1446-09-01"] {
        assert_refused(&column("type = 'timestamp'", &[cell])[0], "`calendar`");
    }
    assert_refused(&column("type = 'timestamp', format = '%d/%m/%Y'", &["14/03/2567"])[0], "Buddhist");
    assert_eq!(column("type = 'timestamp', calendar = 'gregorian'", &["1453-05-29T00:00Z"]), ["1453-05-29T00:00:00Z"]);
    assert_eq!(column("type = 'timestamp'", &["9999-01-01T00:00Z"]), ["9999-01-01T00:00:00Z"]);

    for format in ["day_first", "%d/%m/%Y %H:%M"] {
        let settings = format!("type = 'timestamp', calendar = 'buddhist', format = '{format}'");
        let times = column(&settings, &["29/02/2567 12:00", "01/03/2024 12:00"]);
        assert_eq!(times[0], "2024-02-29T10:00:00Z");
        assert_refused(&times[1], "`calendar`");
    }
    let cells =
        ["1357/11/22", "1403/02/31", "1403/12/30", "1404/01/01", "1402/12/30"].map(|day| format!("{day} 12:00Z"));
    let times = column("type = 'timestamp', calendar = 'persian'", &cells.each_ref().map(String::as_str));
    assert_eq!(
        Vec::from_iter(times[..4].iter().map(|time| &time[..10])),
        ["1979-02-11", "2024-05-20", "2025-03-20", "2025-03-21"]
    );
    assert_refused(&times[4], "is not a date");
}

#[test]
fn a_count_since_1970_may_be_of_microseconds_or_nanoseconds() {
    for (format, cell) in [("epoch_us", "1741082400123456"), ("epoch_ns", "1741082400123456789")] {
        for settings in ["type = 'timestamp'".into(), format!("type = 'timestamp', format = '{format}'")] {
            assert_eq!(column(&settings, &[cell; 3]), ["2025-03-04T10:00:00.123456Z"; 3], "{settings}");
        }
    }
}
