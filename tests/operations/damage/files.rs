//! Finding a damaged file, saying so, and mending it.

use std::fs;

use citypro_testing::{eventually, settles_at};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{Town, alerted, cut, discard, flip, question, store};

const SUM: &str = "SELECT SUM(id) FROM calls";

#[tokio::test(flavor = "multi_thread")]
async fn none_of_twenty_bit_flips_changes_an_answer_and_doctor_finds_them_all() {
    const ROWS_PER_DAY: u32 = 1_500;
    let (town, mut random) = (Town::new(), StdRng::seed_from_u64(1));
    let (up, api) = town.start().await;
    let mut sums = Vec::new();
    for day in 1..=20 {
        let ids = Vec::from_iter((0..ROWS_PER_DAY).map(|_| u64::from(random.random::<u32>())));
        // Text that does not compress, so that a file has several blocks.
        let row = |id: &u64| {
            let who = String::from_iter((0..4).map(|_| format!("{:032x}", random.random::<u128>())));
            format!("{id},2025-03-{day:02}T10:00:00Z,{who},\n")
        };
        up.post_rows("calls", format!("id,at,who,place\n{}", String::from_iter(ids.iter().map(row)))).await;
        sums.push(ids.iter().sum::<u64>());
    }
    settles_at(20 * ROWS_PER_DAY, async || api.feed("calls").await["stored"].take()).await;

    let (files, mut flipped) = (town.files_of("calls").await, Vec::new());
    for (day, sum) in (1..=20).zip(sums) {
        let sql = format!("SELECT SUM(id), SUM(LENGTH(who)) FROM calls WHERE at = '2025-03-{day:02}T10:00:00Z'");
        assert_eq!(api.query(&sql).await, json!([[sum, 128 * ROWS_PER_DAY]]));
        let file = files.iter().find(|file| file.contains(&format!("2025-03-{day:02}"))).unwrap();
        let bytes = fs::metadata(town.stored(file)).unwrap().len() as usize;
        flip(&town.stored(file), random.random_range(0..bytes * 8));
        let error = api.fail(503, "POST", "query", question(&sql)).await;
        assert!(error.contains(file), "{error}");
        flipped.push(file);
    }
    let (status, report) = town.run("doctor");
    assert!(status == 1 && flipped.iter().all(|file| report.contains(*file)), "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flipped_cut_or_missing_file_is_named_everywhere_until_a_good_copy_is_back() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let file = town.store_two_days(&up, &api).await;
    town.succeed("backup copy");
    let has_metrics = async |files: u32, rows: u32| {
        let (_, metrics) = up.page("/metrics").await;
        metrics.contains(&format!("citypro_core_damaged_files{{feed=\"calls\"}} {files}\n"))
            && metrics.contains(&format!("citypro_core_damaged_rows{{feed=\"calls\"}} {rows}\n"))
    };
    let readers = [
        ("POST", "query", question(SUM)),
        ("POST", "trials", question("SELECT id FROM calls")),
        ("GET", "feeds/calls/events?purpose=test", Value::Null),
    ];
    for (first_reader, cause) in ["does not match its checksums", "should have", "is missing"].into_iter().enumerate() {
        assert!(has_metrics(0, 0).await);
        match first_reader {
            0 => flip(&town.stored(&file), 100),
            1 => cut(&town.stored(&file), |bytes| bytes / 2),
            _ => fs::remove_file(town.stored(&file)).unwrap(),
        }
        for (method, route, body) in readers.iter().cycle().skip(first_reader).take(readers.len()) {
            let error = api.fail(503, method, route, body.clone()).await;
            for words in [file.as_str(), cause, "3 rows of `calls`", "from 2025-03-01 10:00:00 UTC", "backup"] {
                assert!(error.contains(words), "{route}: {error}");
            }
        }
        assert_eq!(api.query(&format!("{SUM} WHERE at >= '2025-03-02'")).await, json!([[7]]));
        settles_at(json!([[file, 3]]), async || alerted(&api).await).await;
        assert!(api.feed("calls").await["problems"][0].as_str().unwrap().contains(&file));
        assert_eq!(api.feed("visits").await["problems"], json!([]));
        assert!(has_metrics(1, 3).await);
        town.fail("doctor", &file);

        fs::copy(town.path("copy/events").join(&file), town.stored(&file)).unwrap();
        settles_at(json!([]), async || alerted(&api).await).await;
        assert_eq!(api.query(SUM).await, json!([[10]]));
        assert_eq!(api.feed("calls").await["problems"], json!([]));
    }
    town.succeed("doctor");
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_that_nobody_reads_is_found_and_its_rows_can_be_given_up() {
    let town = Town::new();
    let (up, api) = town.start().await;
    store(&up, &api, "calls", 0..3, 1).await;
    let file = town.files_of("calls").await.remove(0);
    assert_eq!(discard(&api, &file).await.0, 409);
    drop(up);
    fs::remove_file(town.stored(&file)).unwrap();
    let (_up, api) = town.start().await;
    settles_at(json!([[file, 3]]), async || alerted(&api).await).await;

    assert_eq!(discard(&api, &file).await, (200, json!({ "feed": "calls", "rows": 3 })));
    assert_eq!(discard(&api, &file).await.0, 404);
    assert_eq!(api.query("SELECT COUNT(*) FROM calls").await, json!([[0]]));
    let feed = api.feed("calls").await;
    assert_eq!([&feed["stored"], &feed["missing"]], [0, 3]);
    assert!(feed["problems"][0].as_str().unwrap().starts_with("3 rows of calls are missing"));
    town.fail("doctor", "given up with a damaged file");
    let entry = api.items("audit?action=discard file").await.remove(0);
    assert_eq!(
        json!([entry["subject"], entry["purpose"]]),
        json!([format!("3 rows of calls, in {file}"), "no backup has it"])
    );
    settles_at(json!([]), async || alerted(&api).await).await;

    let loss = api.items("alerts?rule=platform.rows_missing").await.remove(0);
    assert_eq!(json!([loss["status"], loss["data"]["rows"]]), json!(["open", 3]));
    api.post(&format!("alerts/{}/resolve", loss["id"].as_str().unwrap()), json!({ "outcome": "real" })).await;
    let feed = api.feed("calls").await;
    assert_eq!(json!([feed["missing"], feed["problems"]]), json!([3, []]));
    town.succeed("doctor");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_damaged_file_has_the_others_checked() {
    let town = Town::new();
    let (up, api) = town.start().await;
    town.store_two_days(&up, &api).await;
    let (database, files) = (town.database().await, town.files_of("calls").await);
    let unchecked = || sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM event_files WHERE checked_at = 0");
    settles_at(0, async || unchecked().fetch_one(database.pool()).await.unwrap()).await;
    files.iter().for_each(|file| flip(&town.stored(file), 100));
    api.fail(503, "POST", "query", question(&format!("{SUM} WHERE at < '2025-03-02'"))).await;
    settles_at(2, async || alerted(&api).await.as_array().unwrap().len()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_with_no_checksums_gets_them_unless_it_cannot_be_read() {
    let town = Town::new();
    let (up, api) = town.start().await;
    town.store_two_days(&up, &api).await;
    drop(up);
    let (database, files) = (town.database().await, town.files_of("calls").await);
    sqlx::query("UPDATE event_files SET checksums = NULL, checked_at = 0").execute(database.pool()).await.unwrap();
    // The header of its first page.
    let mut bytes = fs::read(town.stored(&files[1])).unwrap();
    bytes[4..20].fill(0xff);
    fs::write(town.stored(&files[1]), bytes).unwrap();

    let (_up, api) = town.start().await;
    let first_day = format!("{SUM} WHERE at < '2025-03-02'");
    assert_eq!(api.query(&first_day).await, json!([[3]]));
    settles_at(json!([[files[1], 2]]), async || alerted(&api).await).await;
    let summed = || sqlx::query_scalar::<_, String>("SELECT path FROM event_files WHERE checksums IS NOT NULL");
    settles_at([files[0].clone()], async || summed().fetch_all(database.pool()).await.unwrap()).await;
    flip(&town.stored(&files[0]), 200);
    assert!(api.fail(503, "POST", "query", question(&first_day)).await.contains(&files[0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn storage_that_is_away_is_not_taken_for_damage() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let file = town.store_two_days(&up, &api).await;
    // As a disk that is no longer mounted leaves it.
    fs::rename(town.stored(""), town.path("away")).unwrap();
    fs::create_dir(town.stored("")).unwrap();
    assert_eq!(discard(&api, &file).await.0, 500);
    settles_at("failing", async || api.feed("calls").await["state"].take()).await;
    api.fail(503, "POST", "query", question(SUM)).await;
    up.post_rows("calls", "id,at,who,place\n5,2025-03-03T10:00:00Z,,\n".into()).await;
    settles_at(json!([6, 0]), async || {
        let feed = api.feed("calls").await;
        json!([feed["tally"]["accepted"], feed["backlog"]])
    })
    .await;
    town.fail("backup copy", "the storage shows none of the repository");
    town.fail("doctor", "Rows of calls cannot be stored");

    // It fails unless the folder is still empty.
    fs::rename(town.path("away"), town.stored("")).unwrap();
    eventually("it answers", async || api.call("POST", "query", question(SUM)).await.1["rows"] == json!([[15]])).await;
    settles_at(json!([]), async || api.feed("visits").await["problems"].take()).await;
    assert_eq!(api.items("alerts?rule=platform.file_damaged").await.len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_leaves_a_damaged_file_out_and_says_so_as_does_its_restore() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let file = town.store_two_days(&up, &api).await;
    town.succeed("backup earlier");
    flip(&town.stored(&file), 100);
    town.fail("backup later", &file);
    assert!(!town.path("later/events").join(&file).exists());
    settles_at(json!([[file, 3]]), async || alerted(&api).await).await;
    drop(up);

    fs::remove_dir_all(town.path("citypro-data")).unwrap();
    let (status, said) = town.run("restore later");
    assert!(status == 0 && said.contains(&file), "{said}");
    let (_up, api) = town.start().await;
    assert!(api.fail(503, "POST", "query", question(SUM)).await.contains(&file));
    fs::create_dir_all(town.stored(&file).parent().unwrap()).unwrap();
    fs::copy(town.path("earlier/events").join(&file), town.stored(&file)).unwrap();
    eventually("it answers", async || api.call("POST", "query", question(SUM)).await.1["rows"] == json!([[10]])).await;
}
