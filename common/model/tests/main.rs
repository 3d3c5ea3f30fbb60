//! Tests of `citypro-model`.

#![allow(clippy::unwrap_used)]

use citypro_model::Contract;
use citypro_model::city::CityFile;
use citypro_model::link::LinkRoute;
use citypro_model::time::{Span, Watermark};

const FEED: &str =
    "feed = 'calls'\ntime = 'at'\nfields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }]\n";

#[test]
fn a_contract_reads_back_as_it_was_written() {
    let settings =
        "key = ['id']\non_repeat = 'update'\nkey_horizon = '45d'\nlateness = '1500ms'\ntimezone = 'Asia/Beirut'";
    let contract = Contract::parse_feed(&format!("{FEED}{settings}")).unwrap();
    assert_eq!(Contract::parse_feed(&contract.to_toml()).unwrap(), contract);
}

#[test]
fn a_span_is_spelled_in_days_at_most() {
    for text in ["0s", "1s 500ms", "23h 59m", "1d", "7d 20m", "45d", "400d 1ms"] {
        assert_eq!(Span::try_from(text.to_owned()).unwrap().to_string(), text);
    }
}

#[test]
fn a_wrong_contract_is_told_where_and_how_to_mend_it() {
    for (line, message) in [
        ("key = ['idd']", "`key` names `idd`, which is not a field; did you mean `id`?"),
        ("lateness = '5'", "line 4: \"5\" is not a length of time"),
        ("latenes = '5s'", "line 4: unknown field `latenes`"),
        ("incident = \u{201c}id\u{201d}", "curly quotes"),
        ("on_repeat = 'update'", "needs a `key`"),
    ] {
        let error = Contract::parse_feed(&format!("{FEED}{line}")).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_contract_may_gain_drop_or_widen_a_field_that_is_not_in_its_key() {
    let earlier = Contract::parse_feed(FEED).unwrap();
    let succeeds =
        |from: &str, to: &str| Contract::parse_feed(&FEED.replace(from, to)).unwrap().check_succeeds(&earlier);
    assert_eq!(succeeds("}]", "}, { name = 'note', type = 'text' }]"), Ok(()));
    assert_eq!(succeeds("'int'", "'text'"), Err("field `id` cannot change its type".into()));
    assert_eq!([succeeds("'id'", "'number'"), succeeds("'int'", "'float'")], [Ok(()), Ok(())]);

    let keyed = Contract { key: vec!["id".into()], ..earlier.clone() };
    let changed = |from: &str, to: &str| Contract::parse_feed(&FEED.replace(from, to)).unwrap();
    let refusal = changed("'id'", "'number'").check_succeeds(&keyed);
    assert_eq!(refusal, Err("field `id` is in the `key`, and so cannot be removed".into()));
    assert!(changed("'int'", "'float'").check_succeeds(&keyed).is_err());
    assert!(earlier.check_succeeds(&changed("'int'", "'float'")).is_err());
}

#[test]
fn a_city_file_refuses_unknown_keys_and_unsafe_names_and_never_shows_a_secret() {
    let city = |agency: &str, source: &str| {
        CityFile::parse(&format!("[[feeds]]\nagency = '{agency}'\ncontract = 'c.toml'\nsource = {{ {source} }}"))
    };
    assert!(
        city("fire", "type = 'file', path = 'a', completed = true")
            .unwrap_err()
            .to_string()
            .contains("unknown field `completed`")
    );
    assert!(city("../fire", "type = 'file', path = 'a'").unwrap_err().to_string().contains("cannot name an agency"));
    assert!(
        !format!("{:?}", city("fire", "type = 'http', listen = '127.0.0.1:1', token = 'sesame'").unwrap())
            .contains("sesame")
    );
}

#[test]
fn a_link_route_keeps_the_text_that_edges_sign() {
    for text in ["enroll", "identity", "approved", "heartbeat", "questions", "answers", "alerts", "feeds/calls"] {
        assert_eq!(text.parse::<LinkRoute>().unwrap().to_string(), text);
    }
    for text in ["", "Heartbeat", "feeds/", "feeds/../calls"] {
        assert!(text.parse::<LinkRoute>().is_err(), "{text}");
    }
}

#[test]
fn a_watermark_is_sent_as_a_number_and_no_shift_begins_or_ends_it() {
    let watermarks = [Watermark::NONE, Watermark::at(5), Watermark::END];
    assert_eq!(serde_json::to_string(&watermarks).unwrap(), "[-9223372036854775808,5,9223372036854775807]");
    assert_eq!(watermarks.map(|own| own.shifted(-2)), [Watermark::NONE, Watermark::at(3), Watermark::END]);
    assert_eq!(Watermark::NONE.shifted(2), Watermark::NONE);
    assert!(!Watermark::at(5).shifted(i64::MAX).has_ended());
}
