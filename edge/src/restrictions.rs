//! The two things that the core may have an edge do unasked: narrow a contract, and erase a subject.
//!
//! Neither lets anything out, and each is written to the edge's own log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use citypro_crypto::spellings::{Spellings, redact};
use citypro_model::Contract;
use citypro_model::link::{ErasedRows, ErasureOrder};
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;
use citypro_sql::contracts::differences;

use crate::Edge;
use crate::feed::Problem;
use crate::state_store::StateStore;

const ERASURES_DONE: &str = "erasures done";
const ROWS_IN_A_HEARTBEAT: usize = 10_000;

/// What one heartbeat's reply asked for.
#[derive(Clone, Default, PartialEq)]
pub struct Orders {
    /// By feed.
    pub contracts: BTreeMap<String, String>,
    pub erasures: Vec<ErasureOrder>,
}

/// What the core is told of erasures.
#[derive(Default)]
pub struct Erasures {
    /// By feed. They are noted only once the core has all of `untold`, so that after a crash it orders them again.
    done: BTreeMap<String, BTreeSet<String>>,
    untold: VecDeque<ErasedRows>,
}

impl Erasures {
    pub fn restore(state_store: &StateStore) -> anyhow::Result<Self> {
        Ok(Self { done: state_store.get(ERASURES_DONE)?.unwrap_or_default(), untold: VecDeque::new() })
    }

    pub fn for_heartbeat(&self) -> (BTreeMap<String, BTreeSet<String>>, Option<ErasedRows>) {
        (self.done.clone(), self.untold.front().cloned())
    }
}

/// The core has taken a heartbeat that had some erased rows.
pub async fn note_told(edge: &Edge) -> anyhow::Result<()> {
    let mut done = None;
    edge.link_state.erasures.send_modify(|erasures| {
        erasures.untold.pop_front();
        done = erasures.untold.is_empty().then(|| erasures.done.clone());
    });
    let Some(done) = done else { return Ok(()) };
    edge.state_store.put(ERASURES_DONE, &done).await
}

/// Apart from the heartbeats, since an erasure reads a whole cache.
pub async fn keep_following(edge: &Edge) {
    let mut backoff = Backoff::new(format!("edge `{}` cannot carry out an erasure", edge.name()));
    let mut replies = edge.link_state.orders.subscribe();
    while replies.changed().await.is_ok() {
        let Orders { contracts, erasures } = replies.borrow_and_update().clone();
        for feed in &edge.feeds {
            let approved = contracts.get(feed.name()).and_then(|text| Contract::parse_feed(text).ok());
            let outcome = match approved.filter(|approved| feed.may_adopt(approved)) {
                Some(approved) => adopt(edge, approved).await,
                None => Ok(()),
            };
            let problem = outcome.err().map(|cause| {
                format!("Its edge cannot take the contract that was approved: {}.", crate::wording::of_settings(&cause))
            });
            feed.set_problem(Problem::NotAdopted, problem);
        }
        for order in erasures {
            if let Err(error) = erase(edge, order).await {
                backoff.after(error).await;
            }
        }
    }
}

async fn adopt(edge: &Edge, approved: Contract) -> anyhow::Result<()> {
    let (feed, journal) = (edge.feed(&approved.feed)?, edge.journal.clone());
    let changes = Vec::from_iter(differences(&feed.running(), &approved, None).into_iter().map(|change| change.text));
    feed.adopt(approved).await?;
    let name = feed.name().to_owned();
    tracing::info!("`{name}` now runs a narrower contract, which its agency approved in the dashboard");
    blocking(move || journal.record("narrow contract", &name, &changes.join(" "))).await
}

async fn erase(edge: &Edge, order: ErasureOrder) -> anyhow::Result<()> {
    if edge.link_state.erasures.borrow().done.get(&order.feed).is_some_and(|done| done.contains(&order.id)) {
        return Ok(());
    }
    let (feed, id) = (edge.feed(&order.feed)?, order.id.clone());
    let mut found = feed.erase(order.clone()).await?;
    // The core finds the others by itself, as they come.
    found.retain(|_| feed.is_withheld());
    let (journal, requests, state_store) =
        (edge.journal.clone(), edge.question_server.requests.clone(), edge.state_store.clone());
    blocking(move || {
        let ErasureOrder { id, feed, field, spellings, .. } = order;
        let spellings = Spellings(spellings);
        let without_subject = |text: &str| {
            let text = redact(text, &spellings.in_question(text, text.contains(&feed).then_some(&field)));
            redact(&text, &spellings.in_prose(&text))
        };
        requests.withdraw(|request| {
            [&request.question, &request.purpose].iter().any(|text| without_subject(text) != **text)
        })?;
        let redacted = journal.redact(without_subject)?;
        state_store.compact()?;
        journal.record("erase", &feed, &format!("erasure {id}, which redacted {redacted} entries here"))
    })
    .await?;
    let piece = |rows: &[(u64, u64)]| ErasedRows { feed: feed.name().into(), erasure: id.clone(), rows: rows.to_vec() };
    edge.link_state.erasures.send_modify(|erasures| {
        erasures.untold.extend(found.chunks(ROWS_IN_A_HEARTBEAT).chain(found.is_empty().then_some(&[][..])).map(piece));
        erasures.done.entry(feed.name().into()).or_default().insert(id.clone());
    });
    Ok(())
}
