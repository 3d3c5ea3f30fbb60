//! What an edge does with questions that no honest core would put, and with a feed's rows that it keeps.

use citypro_edge::{DatasetSettings, Journal};
use citypro_model::dataset::{DatasetSource, Policy};
use citypro_model::question::{Ask, Asker, Content, Question, Refusal};
use citypro_model::selection::{Aggregate, Comparison, Condition, Function, Selection, Value};
use citypro_model::time::Span;
use citypro_testing::eventually;

use crate::harness::{HTTP, Site, lines, segments};

fn site() -> Site {
    let mut site = Site::new("", &format!("{HTTP}\ncache_mib = 1"));
    let feed = &site.settings.feeds[0];
    site.settings.datasets = vec![DatasetSettings {
        contract: feed.contract.clone(),
        description: String::new(),
        source: DatasetSource::Feed { keep: Span::seconds(3600) },
        policy: Policy { columns: Some(vec!["id".into(), "speed".into()]), ..Policy::default() },
        folder: feed.folder.clone(),
        keys: Default::default(),
    }];
    site.started()
}

fn ids() -> Selection {
    Selection { dataset: "calls".into(), columns: vec!["id".into()], ..Selection::default() }
}

/// How many rows came, and the last part.
pub async fn ask(site: &Site, selection: Selection) -> (usize, Content) {
    let (id, asker) = (
        citypro_testing::unique_name(),
        Asker { user: "x".into(), roles: [].into(), purpose: "y".into(), emergency: false },
    );
    site.city.answers.lock().unwrap().clear();
    site.city.questions.send_replace(vec![Question { id, asker, ask: Ask::Rows(selection), verdict: None }]);
    let last = || site.city.answers.lock().unwrap().last().map(|(part, _)| part.content.clone());
    eventually("it has answered", async || matches!(last(), Some(Content::End { .. } | Content::Refused(_)))).await;
    let rows = site
        .city
        .answers
        .lock()
        .unwrap()
        .iter()
        .filter_map(|(_, rows)| rows.as_ref())
        .map(|rows| rows.num_rows())
        .sum();
    (rows, last().unwrap())
}

#[tokio::test]
async fn a_hidden_column_cannot_be_read_tested_or_summed_up_and_names_are_never_sql() {
    let site = site();
    site.post(&lines(1..=3, "10:00:00")).await;
    assert_eq!(ask(&site, ids()).await, (3, Content::End { notices: Vec::new() }));
    let hidden = Condition::Not(Box::new(Condition::Any(vec![Condition::IsNull("note".into())])));
    let forbidden = [
        Selection { columns: vec!["note".into()], ..ids() },
        Selection { columns: vec!["id FROM calls; --".into()], ..ids() },
        Selection { conditions: vec![hidden], ..ids() },
        Selection {
            aggregates: Some(vec![Aggregate { function: Function::Max, column: Some("note".into()) }]),
            ..ids()
        },
    ];
    for selection in forbidden {
        assert!(matches!(ask(&site, selection).await, (0, Content::Refused(Refusal::Policy(_)))));
    }
    let mistyped = Condition::Compare("id".into(), Comparison::Equal, Value::Text("1 OR 1".into()));
    for selection in [Selection { conditions: vec![mistyped], ..ids() }, Selection { dataset: "users".into(), ..ids() }]
    {
        assert!(matches!(ask(&site, selection).await, (0, Content::Refused(Refusal::Invalid(_)))));
    }
    let entries = Journal::in_folder(&site.data()).read().unwrap();
    assert_eq!(entries.iter().filter(|entry| entry.action == "refuse").count(), 6);
}

#[tokio::test]
async fn kept_rows_give_way_to_new_ones_and_the_answer_says_so() {
    let site = site();
    let noise =
        |id: u64| (0..400).map(|part| blake3::hash(&(id * 400 + part).to_le_bytes()).to_string()).collect::<String>();
    for id in 0..60 {
        site.post(&format!("{id},2025-03-01T10:00:00Z,50,{}\n", noise(id))).await;
        let held = || segments(&site.data()).iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum::<u64>();
        eventually("the cache has room", async || held() < 600 << 10).await;
    }
    let (rows, Content::End { notices }) = ask(&site, ids()).await else { panic!("it was refused") };
    assert!(
        (10..60).contains(&rows) && notices[0].contains("room only for the rows received since"),
        "{rows}: {notices:?}"
    );
}
