//! What is hidden before it is cached, what is kept on disk, and for how long.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use citypro_crypto::cipher::Cipher;
use citypro_edge::{Journal, PseudonymKeys, Pseudonyms, kept_refusals};
use citypro_testing::{any_file_holds, eventually, settles_at};
use serde_json::json;

use crate::harness::{HTTP, Site, contract, lines, noise, reply};

pub const SECRET: &str = "0123456789abcdef0123456789abcdef";
pub const PHONES: &str = "fields = [{ name = 'at', type = 'timestamp' }, { name = 'note', type = 'text', pseudonym = 'phones', phone_country = 961 }]";

pub fn keys(secret: &str) -> PseudonymKeys {
    let mut keys = PseudonymKeys::default();
    keys.add("phones", secret).unwrap();
    keys
}

pub fn pseudonyms(country: u16, secret: &str) -> Pseudonyms {
    Pseudonyms::of(&contract(&PHONES.replace("961", &country.to_string())).fields[1], &keys(secret)).unwrap().unwrap()
}

#[test]
fn a_phone_number_has_one_pseudonym_however_it_is_spelt_and_only_its_key_turns_it_back() {
    for (country, number, spellings) in [
        (
            961,
            "+9613123456",
            &[
                "03123456",
                "3123456",
                "03 123 456",
                "+961 3 123456",
                "00961-3-123456",
                "9613123456",
                "+961 (0)3 123456",
                "٠٣١٢٣٤٥٦",
            ][..],
        ),
        (1, "+14155550123", &["(415) 555-0123", "1-415-555-0123", "tel:+1.415.555.0123"]),
        (1, "+9613123456", &["011 961 3 123456"]),
        (91, "+919123456789", &["9123456789", "09123456789", "919123456789"]),
        (39, "+390612345678", &["06 1234 5678", "+39 06 1234 5678"]),
        (961, "112", &["112"]),
        (961, "withheld", &["withheld"]),
    ] {
        let (own, other) = (pseudonyms(country, SECRET), pseudonyms(country, &SECRET.to_uppercase()));
        for spelling in spellings {
            let pseudonym = own.make(spelling);
            assert_eq!(
                (own.reveal(&pseudonym).as_deref(), other.reveal(&pseudonym)),
                (Some(number), None),
                "{spelling}"
            );
            assert_eq!(
                (&pseudonym, citypro_model::contract::pseudonym_key(&pseudonym)),
                (&own.make(number), Some("phones"))
            );
        }
    }
    assert_ne!(pseudonyms(961, SECRET).make("03123456"), pseudonyms(961, SECRET).make("03123457"));
    assert!(PseudonymKeys::default().add("phones", "sesame").unwrap_err().to_string().contains("at least 32"));
}

#[tokio::test]
async fn the_plain_value_reaches_neither_the_cache_nor_a_rule_and_a_key_cannot_change_under_its_rows() {
    let mut site = Site::new(PHONES, HTTP).with_rule("all", "SELECT note FROM calls");
    assert!(format!("{:#}", site.open().err().unwrap()).contains("no key `phones`"));
    site.settings.feeds[0].keys = keys(SECRET);
    site.start();
    site.post("1,2025-03-01T10:00:00Z,50,03123456\n").await;
    let pseudonym = pseudonyms(961, SECRET).make("+9613123456");
    settles_at([json!({ "note": pseudonym })], async || site.city.results()).await;
    settles_at([pseudonym.as_str()], async || site.city.column("note")).await;
    site.kill();
    assert!(any_file_holds(&site.data(), &pseudonym) && !any_file_holds(&site.data(), "3123456"));
    site.settings.feeds[0].keys = keys(&SECRET.to_uppercase());
    assert!(format!("{:#}", site.open().err().unwrap()).contains("key `phones` has another secret"));
}

#[tokio::test]
async fn places_and_times_are_coarsened_to_their_cell() {
    let site = Site::new("fields = [{ name = 'at', type = 'timestamp', coarsen = '15m' }, { name = 'place', type = 'point', coarsen = '500m' }]", HTTP).started();
    let rows = "at,place\n2025-03-01T10:00:01Z,POINT (35.5001 33.9001)\n2025-03-01T10:14:59Z,POINT (35.5002 33.9002)\n2025-03-01T10:15:00Z,POINT (35.51 33.9001)\n2025-03-01T10:15:00Z,\n";
    reply(site.request().body(rows)).await;
    settles_at(["10:00", "10:00", "10:15", "10:15"].map(|time| format!("2025-03-01T{time}:00Z")), async || {
        site.city.column("at")
    })
    .await;
    let places = site.city.column("place");
    assert!(places[0] == places[1] && places[0] != places[2] && places[3].is_null(), "{places:?}");
    let [lon, lat] = [0, 1].map(|axis| places[0]["coordinates"][axis].as_f64().unwrap());
    assert!((lon - 35.5001).abs() * 92_300.0 <= 250.0 && (lat - 33.9001).abs() * 111_195.0 <= 250.0 && lat != 33.9001);
}

#[tokio::test]
async fn an_encrypted_edge_keeps_no_row_in_the_clear_and_opens_only_with_its_key() {
    let sql = "SELECT note, COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end, note";
    for secret in [None, Some(SECRET)] {
        let mut site = Site::new("", HTTP).with_rule("count", sql).with_rule("all", "SELECT note FROM calls");
        site.settings.cipher = Cipher::new(secret);
        site.start();
        site.post("1,2025-03-01T10:00:00Z,50,accepted-secret\n2,never,50,refused-secret\n").await;
        let has_state = || {
            site.city
                .last_heartbeat
                .lock()
                .unwrap()
                .iter()
                .flat_map(|beat| &beat.rules)
                .any(|rule| rule.health.state_bytes > 0)
        };
        eventually("the rule has checkpointed", async || has_state()).await;
        site.kill();
        for (folder, text) in [
            ("cache/citypro.feed.calls", "accepted-secret"),
            ("cache/citypro.alerts", "accepted-secret"),
            ("feeds", "refused-secret"),
            ("", "-secret"),
        ] {
            assert_eq!(any_file_holds(&site.data().join(folder), text), secret.is_none(), "{folder}");
        }
        assert!(
            kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap()[0]
                .row
                .contains("refused-secret")
        );

        site.settings.cipher = Cipher::new(Some("another"));
        assert!(site.open().err().unwrap().to_string().contains("another `cache_key`"));
        site.settings.cipher = Cipher::new(secret);
        site.start();
        site.post(&lines([3], "10:05:00")).await;
        eventually("its state was restored", async || {
            site.city.results().contains(&json!({ "note": "accepted-secret", "calls": 1 }))
        })
        .await;
    }
}

#[tokio::test]
async fn retention_reaches_unsent_and_refused_rows() {
    let site = Site::new("retention = '2s'", HTTP);
    site.city.is_down.store(true, SeqCst);
    let site = site.started();
    site.post("1,2025-03-01T10:00:00Z,50,accepted-secret\n2,never,50,refused-secret\n").await;
    assert!(any_file_holds(&site.data(), "refused-secret"));
    site.machine.set_clock("12:00:03");
    eventually("no copy is left", async || !any_file_holds(&site.data(), "-secret")).await;
    site.city.is_down.store(false, SeqCst);
    site.has_problem("Row 0 was lost to damage or expiry").await;
}

#[tokio::test]
async fn the_edges_log_says_what_it_was_asked_and_gave_and_shows_tampering() {
    let mut site = Site::new("", HTTP).with_rule("all", "SELECT id FROM calls").started();
    site.post(&lines(1..=3, "10:00:00")).await;
    site.city.gets_ids(1..=3).await;
    settles_at((0, 3), async || (site.progress().backlog, site.city.results().len())).await;
    site.city.rules.lock().unwrap().clear();
    site.restart();
    let (journal, path) = (Journal::in_folder(&site.data()), site.data().join("log.v1.jsonl"));
    let has = |wanted: [&str; 3]| {
        journal.read().unwrap().iter().any(|entry| [&entry.action, &entry.subject, &entry.detail] == wanted)
    };
    let expected = [["run rule", "all", "SELECT id FROM calls"], ["send", "calls", "3 rows"], ["stop rule", "all", ""]];
    settles_at([true; 3], async || expected.map(has)).await;

    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("{text}{{\"torn")).unwrap();
    journal.record("after", "a crash", &"long ".repeat(2000)).unwrap();
    journal.record("and", "after that", "").unwrap();
    assert!(has(["and", "after that", ""]));
    for tampered in [text.replacen("SELECT id", "SELECT 1", 1), text.split_once('\n').unwrap().1.to_owned()] {
        fs::write(&path, tampered).unwrap();
        assert!(journal.read().unwrap_err().to_string().contains("has been changed or removed"));
    }
}

#[tokio::test]
async fn a_summary_keeps_a_pseudonym_as_it_is_and_says_that_it_is_one() {
    let mut site = Site::new(PHONES, &format!("{HTTP}\nsend = {{ summary = 'callers.sql' }}"));
    let sql =
        "SELECT window_end, note FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end, note";
    fs::write(site.path("callers.sql"), sql).unwrap();
    site.settings.feeds[0].keys = keys(SECRET);
    let summary = citypro_edge::summary_contract(&site.path("callers.sql"), &contract(PHONES)).unwrap();
    assert_eq!(summary.fields[1].pseudonym.as_deref(), Some("phones"));
    site.start();
    site.post("1,2025-03-01T10:00:00Z,50,03123456\n2,2025-03-01T11:00:00Z,50,\n").await;
    let notes =
        async || Vec::from_iter(site.city.received("callers").rows.into_iter().map(|(row, _)| row["note"].clone()));
    settles_at([pseudonyms(961, SECRET).make("03123456")], notes).await;
}

#[tokio::test]
async fn refused_rows_of_a_feed_with_a_private_field_are_sealed_and_so_are_those_of_the_first_format() {
    let mut site = Site::new(PHONES, HTTP);
    site.settings.feeds[0].keys = keys(SECRET);
    let earlier = json!({ "received_at": "2025-03-01T09:00:00Z", "input": "", "line": 1, "field": null, "reason": "", "row": "03111111" });
    fs::create_dir_all(site.data().join("feeds/calls")).unwrap();
    fs::write(site.data().join("feeds/calls/refused.v1.jsonl"), format!("\n{earlier}")).unwrap();
    site.start();
    site.offer("1,never,50,03222222\n").await;
    site.kill();
    let kept = kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap();
    for (number, kept) in ["03111111", "03222222"].iter().zip(&kept) {
        assert!(kept.row.contains(number) && !any_file_holds(&site.data(), number), "{number}");
    }
    site.settings.feeds[0].keys = keys(&SECRET.to_uppercase());
    let with_another_key = kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap();
    assert_eq!((kept.len(), with_another_key.len()), (2, 0));
}

#[tokio::test]
async fn a_sort_that_outgrows_memory_spills_no_private_value() {
    let fields = PHONES.replace("}]", "}, { name = 'text', type = 'text' }]");
    let mut site = Site::new(&fields, "source = { type = 'file', path = '*.csv', settle = '0s' }");
    site.settings.feeds[0].keys = keys(SECRET);
    let text = noise(1, 40_000);
    let row = |second: u32| format!("2025-03-01T10:{:02}:{:02}Z,03123456,{text}\n", second / 60 % 60, second % 60);
    fs::write(site.path("large.csv"), String::from("at,note,text\n") + &String::from_iter((0..3000).rev().map(row)))
        .unwrap();
    // With no room in the cache, the sort's files stay until the test has read them.
    site.settings.feeds[0].cache_bytes = 256 << 10;
    site.city.is_down.store(true, SeqCst);
    site.start();
    let scratch = site.data().join("feeds/calls/scratch");
    site.has_problem("held back").await;
    assert!(any_file_holds(&scratch, "large.csv") && !any_file_holds(&scratch, "3123456"));
    site.city.is_down.store(false, SeqCst);
    settles_at((3000, 0), async || (site.progress().tally.accepted, site.progress().tally.late)).await;
}
