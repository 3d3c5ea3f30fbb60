//! What the law leaves out: what is sent, files that have gone or changed, erasures, and orders from the core.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use citypro_crypto::spellings::Spellings;
use citypro_edge::{DatasetSettings, Journal, Order, Request, Target, kept_refusals};
use citypro_model::api::LoadState::{Loaded, Reloading, Withdrawing, Withdrawn};
use citypro_model::api::{LoadAction, LoadOrder, OrderOutcome};
use citypro_model::dataset::{DatasetSource, Policy};
use citypro_model::link::{Cut, ErasureOrder};
use citypro_model::selection::Selection;
use citypro_model::source::Sending;
use citypro_model::time::Span;
use citypro_testing::{any_file_holds, eventually, settles_at};
use redb::TableDefinition;

use super::{DROP, NO_KEY, REFUSE, Row, UPDATE, csv, file, watching};
use crate::harness::{HEADER, Site, contract};
use crate::questions::ask;

const OLDER: [Row; 3] = [(1, 0, 50), (2, 0, 50), (3, 0, 50)];
const NEWER: [Row; 3] = [(2, 0, 50), (3, 0, 70), (4, 0, 50)];

async fn with_both(contract: &str) -> Site {
    let site = watching(contract).started();
    site.load("older.csv", &csv(&OLDER)).await;
    site.load("newer.csv", &csv(&NEWER)).await;
    site
}

fn refused(site: &Site) -> Vec<String> {
    let kept = kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap();
    kept.into_iter().map(|kept| kept.row).collect()
}

async fn order_from_core(site: &Site, action: LoadAction, load: Option<u64>) -> OrderOutcome {
    let id = format!("order{}", site.city.order_outcomes.lock().unwrap().len());
    let (edge, by, at) = ("agency".into(), "chief".into(), chrono::Utc::now());
    let order = LoadOrder { id: id.clone(), edge, action, load, file: None, by, at, outcome: None };
    site.city.load_orders.lock().unwrap().push(order);
    let outcome = || site.city.order_outcomes.lock().unwrap().get(&id).cloned();
    eventually("the core has an outcome", async || outcome().is_some()).await;
    outcome().unwrap()
}

#[tokio::test]
async fn rows_that_another_file_holds_stay_and_are_not_sent_again() {
    for contract in [REFUSE, DROP, UPDATE] {
        let site = with_both(contract).await;
        let message = site.succeed(Request::Withdraw(file(&site, "older.csv"))).await;
        site.ends_with(&NEWER).await;
        assert!(message.starts_with("older.csv is withdrawn; other files keep 1 row"), "{message}");
        assert_eq!(site.progress().tally.accepted, 6, "five versions and the last file, under {contract}");
    }
}

#[tokio::test]
async fn reloading_the_older_file_leaves_the_newer_ones_corrections() {
    let site = with_both(UPDATE).await;
    let message = site.succeed(Request::Reload(file(&site, "older.csv"))).await;
    site.ends_with(&[(1, 0, 50), (2, 0, 50), (3, 0, 70), (4, 0, 50)]).await;
    assert_eq!(message, "older.csv has been read again: 0 rows sent, 2 unchanged");
}

#[tokio::test]
async fn a_reloaded_file_keeps_its_rows_when_its_copy_has_gone_and_a_later_one_is_withdrawn() {
    let site = watching(UPDATE).started();
    site.load("older.csv", &csv(&OLDER)).await;
    site.load("newer.csv", &csv(&[(2, 0, 50), (4, 0, 50)])).await;
    site.succeed(Request::Reload(file(&site, "older.csv"))).await;
    fs::remove_file(site.path("in/older.csv")).unwrap();
    fs::remove_dir_all(site.data().join("feeds/calls/loads")).unwrap();
    site.succeed(Request::Withdraw(file(&site, "newer.csv"))).await;
    site.ends_with(&OLDER).await;
}

#[tokio::test]
async fn a_withdrawn_file_is_not_read_again_under_any_name_until_it_is_reloaded() {
    let mut site = with_both(NO_KEY).await;
    site.succeed(Request::Withdraw(file(&site, "older.csv"))).await;
    site.put("older.csv", &csv(&OLDER));
    site.put("copy.csv", &csv(&OLDER));
    site.restart();
    site.ends_with(&NEWER).await;
    assert_eq!(site.states().await, [Withdrawn, Loaded, Loaded]);

    fs::rename(site.path("in/older.csv"), site.path("elsewhere.csv")).unwrap();
    fs::remove_file(site.path("in/copy.csv")).unwrap();
    let outcome = site.order(Request::Reload(Target::Number(1))).await;
    assert_eq!(outcome.message, "older.csv has been moved away or changed; put it back as it was");
    site.succeed(Request::Reload(Target::File(site.path("elsewhere.csv")))).await;
    settles_at(7, async || site.rows().len()).await;
}

#[tokio::test]
async fn an_export_that_was_replaced_in_place_is_still_a_load_of_its_own() {
    let site = watching(UPDATE).started();
    site.load("export.csv", &csv(&OLDER)).await;
    site.load("export.csv", &csv(&NEWER)).await;
    site.succeed(Request::Withdraw(file(&site, "export.csv"))).await;
    site.has_rows(&OLDER).await;
    assert!(!site.order(Request::Reload(Target::Number(1))).await.succeeded);
    site.succeed(Request::Withdraw(Target::Number(1))).await;
    site.has_rows(&[]).await;
    site.succeed(Request::Reload(Target::Number(1))).await;
    site.ends_with(&OLDER).await;
}

#[tokio::test]
async fn lines_that_a_file_gained_later_outrank_a_file_that_came_between() {
    let site = watching(UPDATE).started();
    site.load("a.csv", &csv(&[(1, 0, 10), (2, 0, 10)])).await;
    site.load("b.csv", &csv(&[(1, 0, 20), (2, 0, 20)])).await;
    site.put("a.csv", &csv(&[(1, 0, 10), (2, 0, 10), (2, 0, 30)]));
    site.has_rows(&[(1, 0, 20), (2, 0, 30)]).await;
    site.succeed(Request::Reload(file(&site, "b.csv"))).await;
    site.succeed(Request::Reload(file(&site, "a.csv"))).await;
    site.ends_with(&[(1, 0, 20), (2, 0, 30)]).await;
}

#[tokio::test]
async fn a_copy_that_is_gone_or_damaged_is_made_again_and_with_no_file_the_withdrawal_is_declined() {
    let site = with_both(DROP).await;
    fs::remove_dir_all(site.data().join("feeds/calls/loads")).unwrap();
    fs::rename(site.path("in/newer.csv"), site.path("newer.csv")).unwrap();
    let outcome = site.order(Request::Withdraw(file(&site, "older.csv"))).await;
    assert!(!outcome.succeeded && outcome.message.contains("newer.csv may hold rows of older.csv"), "{outcome:?}");
    assert_eq!(site.states().await, [Loaded, Loaded]);

    fs::rename(site.path("newer.csv"), site.path("in/newer.csv")).unwrap();
    fs::remove_file(site.path("in/older.csv")).unwrap();
    site.succeed(Request::Reload(file(&site, "newer.csv"))).await;
    for copy in fs::read_dir(site.data().join("feeds/calls/loads")).unwrap() {
        fs::write(copy.unwrap().path(), "damaged").unwrap();
    }
    site.succeed(Request::Withdraw(file(&site, "older.csv"))).await;
    site.ends_with(&NEWER).await;
}

#[tokio::test]
async fn files_that_the_first_release_read_can_be_withdrawn() {
    let mut site = with_both(DROP).await;
    site.has_rows(&[(1, 0, 50), (2, 0, 50), (3, 0, 50), (4, 0, 50)]).await;
    site.kill();
    site.open().unwrap().resend_refused("calls").await.unwrap();
    fs::remove_dir_all(site.data().join("feeds/calls/loads")).unwrap();
    let index = redb::Database::open(site.data().join("feeds/calls/ledger.v1.redb")).unwrap();
    let change = index.begin_write().unwrap();
    let positions = TableDefinition::<&str, &str>::new("positions");
    change.open_table(positions).unwrap().retain(|name, _| name.starts_with("file/")).unwrap();
    change.commit().unwrap();
    drop(index);
    site.start();
    site.succeed(Request::Withdraw(file(&site, "older.csv"))).await;
    site.ends_with(&NEWER).await;
}

#[tokio::test]
async fn a_loads_refused_rows_go_with_it_and_so_do_those_that_were_resent() {
    let mut site = watching(DROP).started();
    site.load("a.csv", &format!("{}2,2025-03-01T10:00:00Z,unknown,\n3,never,50,\n", csv(&[(1, 0, 50)]))).await;
    site.load("b.csv", &format!("{HEADER}4,never,50,\n")).await;
    site.kill();
    let fields = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' },
        { name = 'speed', type = 'int', nulls = ['unknown'] }, { name = 'note', type = 'text' }]";
    site.settings.feeds[0].contract = contract(&format!("{DROP}\n{fields}"));
    site.start();
    assert!(site.succeed(Request::Resend).await.starts_with("1 accepted (0 of them late), 2 still refused"));
    site.has_rows(&[(1, 0, 50), (2, 0, -1)]).await;
    assert_eq!(refused(&site).len(), 2);
    site.succeed(Request::Withdraw(file(&site, "a.csv"))).await;
    site.ends_with(&[]).await;
    assert_eq!(refused(&site), ["4,never,50,"]);
}

#[tokio::test]
async fn an_erased_subject_does_not_come_back_though_the_edge_was_away_when_they_were_erased() {
    const SUBJECT: &str = "Jane Roe";
    for contract in [NO_KEY, DROP, UPDATE] {
        let mut site = watching(contract).started();
        let of_subject = |speed| format!("7,2025-03-01T10:00:00Z,{speed},{SUBJECT}\n8,never,0,{SUBJECT}\n");
        site.load("a.csv", &(csv(&[(1, 0, 50)]) + &of_subject(10))).await;
        site.load("b.csv", &(csv(&[(2, 0, 50)]) + &of_subject(20))).await;
        eventually("all is sent", async || site.progress().backlog == 0).await;
        let before = site.progress().accepted;
        site.kill();
        let (id, feed, field) = ("first".into(), "calls".into(), "note".into());
        let (spellings, cut) = (Spellings::new([7; 32], SUBJECT, SUBJECT).0, Cut { before, ..Cut::default() });
        site.city.erasures.lock().unwrap().push(ErasureOrder { id, feed, field, spellings, cut });
        site.city.messages.lock().unwrap().clear();

        let reload = Order::local(Request::Reload(file(&site, "b.csv")), "a clerk").unwrap();
        site.open().unwrap().carry_out("calls", &reload).await.unwrap();
        site.start();
        site.succeed(Request::Withdraw(file(&site, "a.csv"))).await;
        site.restart();
        site.succeed(Request::Reload(file(&site, "a.csv"))).await;
        site.put("last.csv", &csv(&[(999, 0, 0)]));
        eventually("the last file has arrived", async || site.rows().contains(&(999, 0, 0))).await;
        assert!(site.rows().contains(&(1, 0, 50)) && !site.rows().iter().any(|row| row.0 == 7), "{contract}");
        assert!(!any_file_holds(&site.data().join("feeds"), SUBJECT), "{contract}");

        site.kill();
        site.settings.feeds[0].contract.fields.retain(|field| field.name != "note");
        site.start();
        let outcome = site.order(Request::Reload(file(&site, "a.csv"))).await;
        assert!(outcome.message.starts_with("rows were erased by their `note`"), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_reload_that_a_kill_cuts_short_is_finished_and_not_reported_as_declined() {
    let mut site = with_both(DROP).await;
    site.succeed(Request::Withdraw(Target::Number(1))).await;
    fs::remove_file(site.path("in/older.csv")).unwrap();
    site.city.is_down.store(true, SeqCst);
    let order = site.post_order(Request::Reload(Target::Number(1)));
    settles_at([Reloading, Loaded], async || site.states().await).await;
    site.restart();
    site.city.is_down.store(false, SeqCst);
    assert!(site.outcome_of(&order).await.succeeded);
    site.ends_with(&[&OLDER[..], &NEWER[2..]].concat()).await;
}

#[tokio::test]
async fn a_change_waits_for_the_core_while_new_files_are_read() {
    let site = with_both(NO_KEY).await;
    site.city.is_down.store(true, SeqCst);
    let order = site.post_order(Request::Withdraw(file(&site, "older.csv")));
    settles_at([Withdrawing, Loaded], async || site.states().await).await;
    site.load("third.csv", &csv(&[(5, 0, 50)])).await;
    site.city.is_down.store(false, SeqCst);
    assert!(site.outcome_of(&order).await.succeeded);
    site.ends_with(&[&NEWER[..], &[(5, 0, 50)]].concat()).await;
}

#[tokio::test]
async fn the_core_is_told_of_loads_by_name_alone_and_its_orders_are_carried_out_and_logged() {
    let site = with_both(REFUSE).await;
    assert!(order_from_core(&site, LoadAction::Withdraw, Some(1)).await.succeeded);
    let told = site.city.loads.lock().unwrap()["calls"].clone();
    let loads = Vec::from_iter(told.loads.iter().map(|load| (&*load.file, load.rows, load.state)));
    assert_eq!((loads, told.refused_rows), (vec![("newer.csv", 3, Loaded), ("older.csv", 3, Withdrawn)], 1));
    assert_eq!(order_from_core(&site, LoadAction::Reload, Some(9)).await.message, "`calls` has no load 9");
    let log = Journal::in_folder(&site.data()).read().unwrap();
    let entry = log.iter().find(|entry| entry.action == "withdraw load").unwrap();
    assert_eq!(entry.detail, "by \"chief\" through the core: older.csv is withdrawn");
    settles_at(0, async || site.queue().list().unwrap().len()).await;
}

#[tokio::test]
async fn the_core_cannot_order_out_what_came_while_the_rows_stayed_at_the_agency() {
    let mut site = watching(DROP);
    site.settings.feeds[0].send = Sending::Alerts;
    site.start();
    site.load("kept.csv", &format!("{}2,2025-03-01T13:00:00Z,50,\n", csv(&[(1, 0, 50)]))).await;
    site.kill();
    site.settings.feeds[0].send = Sending::Rows;
    site.machine.set_clock("14:00:00");
    site.start();
    assert!(!order_from_core(&site, LoadAction::Reload, Some(1)).await.succeeded);
    assert!(order_from_core(&site, LoadAction::Resend, None).await.message.starts_with("0 accepted"));
    site.ends_with(&[]).await;
}

#[tokio::test]
async fn a_dataset_of_cached_rows_follows_a_withdrawal() {
    let mut site = watching(UPDATE);
    site.settings.datasets = vec![DatasetSettings {
        contract: contract(UPDATE),
        description: String::new(),
        source: DatasetSource::Feed { keep: Span::seconds(3600) },
        policy: Policy::default(),
        folder: site.path(""),
        keys: Default::default(),
    }];
    site.start();
    site.load("older.csv", &csv(&OLDER)).await;
    site.load("newer.csv", &csv(&NEWER)).await;
    let ids = Selection { dataset: "calls".into(), columns: vec!["id".into()], ..Selection::default() };
    for (name, rows) in [("older.csv", NEWER.len()), ("newer.csv", 0)] {
        site.succeed(Request::Withdraw(file(&site, name))).await;
        assert_eq!(ask(&site, ids.clone()).await.0, rows);
    }
}

#[tokio::test]
async fn a_file_is_withdrawn_from_a_feed_that_has_ended() {
    let site = Site::new(DROP, "source = { type = 'file', path = 'in', complete = true }");
    fs::create_dir(site.path("in")).unwrap();
    site.put("1.csv", &csv(&OLDER));
    site.put("2.csv", &csv(&NEWER));
    let site = site.started();
    settles_at(i64::MAX, async || site.city.watermark()).await;
    site.succeed(Request::Withdraw(file(&site, "1.csv"))).await;
    site.has_rows(&NEWER).await;
    assert_eq!(site.city.watermark(), i64::MAX);
}

#[tokio::test]
async fn finishing_half_a_line_takes_no_row_from_another_file() {
    let site = watching(DROP).started();
    let half = format!("{}2,2025-03-01T10:00:00Z,5", csv(&[(1, 0, 50)]));
    site.load("a.csv", &half).await;
    site.load("b.csv", &csv(&[(3, 0, 50), (1, 0, 60)])).await;
    site.put("a.csv", &format!("{half}5,\n4,2025-03-01T10:00:00Z,50,\n"));
    site.has_rows(&[(1, 0, 50), (2, 0, 55), (3, 0, 50), (4, 0, 50)]).await;
    site.succeed(Request::Withdraw(file(&site, "a.csv"))).await;
    site.ends_with(&[(1, 0, 60), (3, 0, 50)]).await;
}

#[tokio::test]
async fn a_folder_that_is_made_after_the_start_is_awaited_aloud_and_then_read() {
    for path in ["in", "in/*.csv"] {
        let site = Site::new("", &format!("source = {{ type = 'file', path = '{path}' }}")).started();
        site.has_problem("does not exist yet").await;
        fs::create_dir(site.path("in")).unwrap();
        site.ends_with(&[]).await;
        assert!(site.progress().problems.is_empty());
    }
}
