//! Accesses to data. Whatever gives data away does so through a [`DataAccess`], which logs what came of it first.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use citypro_model::api::AccessOutcome;
use citypro_store::Store;
use sqlx::AnyConnection;

use super::entry::{self, Disclosure};
use crate::error::{Error, Result};
use crate::user::{Credential, User};

/// A screen that refreshes itself is one look for this long.
const ONE_LOOK: Duration = Duration::from_secs(5 * 60);
const MAX_PURPOSE_BYTES: usize = 2000;

/// The purpose that was stated, or else the one that the circumstances supply. With neither, there is no look.
pub fn purpose(stated: Option<&str>, supplied: Option<&str>) -> Result<String> {
    match stated.map(str::trim).filter(|stated| !stated.is_empty()).or(supplied) {
        Some(purpose) if purpose.len() <= MAX_PURPOSE_BYTES => Ok(purpose.to_owned()),
        Some(_) => Err(Error::invalid(format!("`purpose` is over the limit of {MAX_PURPOSE_BYTES} bytes"))),
        None => Err(Error::invalid("this needs a `purpose`: say why you need the data, for the audit log")),
    }
}

/// The feeds, datasets and tables that a look turns out to be at.
#[derive(Debug, Clone, Default)]
pub struct FeedsSeen {
    names: Arc<Mutex<BTreeSet<String>>>,
    may_be_quoted: Arc<AtomicBool>,
}

impl FeedsSeen {
    pub fn add(&self, feeds: impl IntoIterator<Item = impl ToString>) {
        self.lock().extend(feeds.into_iter().map(|feed| feed.to_string()));
    }

    /// The look has failed with an error that may quote their values, which then count as given.
    pub fn note_quoted(&self) {
        self.may_be_quoted.store(true, Ordering::Relaxed);
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.lock().iter().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the log has lately been told of each screen.
#[derive(Clone, Default)]
struct RecentViews(Arc<Mutex<HashMap<View, Logged>>>);

/// Who looks, at what, why, and with what outcome.
type View = (Credential, String, String, AccessOutcome);

struct Logged {
    since: Instant,
    feeds: BTreeSet<String>,
    most_rows: usize,
}

impl RecentViews {
    fn lock(&self) -> MutexGuard<'_, HashMap<View, Logged>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A screen that has come to show another feed, or over twice the rows, is logged again.
    fn covers(&self, view: &View, shown: &Disclosure) -> bool {
        let mut views = self.lock();
        views.retain(|_, logged| logged.since.elapsed() < ONE_LOOK);
        views.get(view).is_some_and(|logged| {
            shown.rows <= 2 * logged.most_rows && shown.feeds.iter().all(|feed| logged.feeds.contains(feed))
        })
    }

    fn note(&self, view: View, shown: Disclosure) {
        let mut views = self.lock();
        let logged =
            views.entry(view).or_insert(Logged { since: Instant::now(), feeds: BTreeSet::new(), most_rows: 0 });
        logged.feeds.extend(shown.feeds);
        logged.most_rows = logged.most_rows.max(shown.rows);
    }
}

#[derive(Clone)]
#[must_use = "nothing is logged until it has an outcome"]
pub struct DataAccess {
    store: Store,
    actor: String,
    action: &'static str,
    subject: String,
    purpose: String,
    pub feeds: FeedsSeen,
    /// Set for a screen that refreshes itself.
    screen: Option<(RecentViews, Credential)>,
}

/// Begins accesses.
pub struct AccessLog {
    store: Store,
    recent_views: RecentViews,
}

impl AccessLog {
    pub fn new(store: Store) -> Self {
        Self { store, recent_views: RecentViews::default() }
    }

    /// One that is logged each time it is made.
    pub fn access(&self, actor: &str, action: &'static str, subject: &str, purpose: &str) -> DataAccess {
        DataAccess {
            store: self.store.clone(),
            actor: actor.to_owned(),
            action,
            subject: subject.to_owned(),
            purpose: purpose.to_owned(),
            feeds: FeedsSeen::default(),
            screen: None,
        }
    }

    /// One that a screen makes again and again.
    pub fn view(&self, user: &User, subject: &str, purpose: &str) -> DataAccess {
        let screen = Some((self.recent_views.clone(), user.credential.clone()));
        DataAccess { screen, ..self.access(&user.name, "view", subject, purpose) }
    }
}

impl DataAccess {
    pub fn at(self, feeds: impl IntoIterator<Item = impl ToString>) -> Self {
        self.feeds.add(feeds);
        self
    }

    /// A page after the first shows other rows, and so is no refresh.
    pub fn paged_by(self, cursor: Option<&str>) -> Self {
        if cursor.is_some() { self.each_time() } else { self }
    }

    /// For one that shows other rows each time, though its subject reads the same.
    pub fn each_time(self) -> Self {
        Self { screen: None, ..self }
    }

    /// Gives what `answer` gives, once the log has it. `answer` also says how many rows that is.
    pub async fn disclose<T>(&self, answer: impl Future<Output = Result<(T, usize)>>) -> Result<T> {
        let mut unfinished = Unfinished(Some(self));
        let answer = answer.await;
        let (outcome, rows) = match &answer {
            Ok((_, rows)) => (AccessOutcome::Given, *rows),
            Err(Error::Forbidden(_) | Error::TooOften(_)) => (AccessOutcome::Refused, 0),
            Err(_) if self.feeds.may_be_quoted.load(Ordering::Relaxed) => (AccessOutcome::Given, 1),
            Err(_) => (AccessOutcome::Failed, 0),
        };
        unfinished.0 = None;
        self.record(outcome, rows).await?;
        answer.map(|(answer, _)| answer)
    }

    /// As [`Self::disclose`], for rows that are at hand.
    pub async fn give<T>(&self, rows: usize, answer: T) -> Result<T> {
        self.record(AccessOutcome::Given, rows).await?;
        Ok(answer)
    }

    /// For a refusal that does not say that it is one, such as that there is no such alert.
    pub async fn refuse(&self, error: Error) -> Error {
        self.record(AccessOutcome::Refused, 0).await.map_or_else(Error::from, |()| error)
    }

    /// For a look that is part of a change. The data must not be given unless `transaction` commits.
    pub async fn record_in(
        &self,
        transaction: &mut AnyConnection,
        outcome: AccessOutcome,
        rows: usize,
    ) -> sqlx::Result<()> {
        self.append(transaction, &Disclosure { feeds: self.feeds.to_vec(), outcome, rows }).await
    }

    pub async fn record(&self, outcome: AccessOutcome, rows: usize) -> sqlx::Result<()> {
        let shown = Disclosure { feeds: self.feeds.to_vec(), outcome, rows };
        let view = |credential: &Credential| (credential.clone(), self.subject.clone(), self.purpose.clone(), outcome);
        if self.screen.as_ref().is_some_and(|(recent, credential)| recent.covers(&view(credential), &shown)) {
            return Ok(());
        }
        let mut transaction = self.store.write().await?;
        self.append(&mut transaction, &shown).await?;
        transaction.commit().await?;
        if let Some((recent, credential)) = &self.screen {
            recent.note(view(credential), shown);
        }
        Ok(())
    }

    async fn append(&self, transaction: &mut AnyConnection, shown: &Disclosure) -> sqlx::Result<()> {
        entry::append(transaction, &self.actor, self.action, &self.subject, Some(&self.purpose), Some(shown)).await
    }
}

/// Logs a question whose asker went away. A screen drops its requests all the time, so those are left out.
struct Unfinished<'a>(Option<&'a DataAccess>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let access = self.0.filter(|access| access.screen.is_none()).cloned();
        if let Some((access, runtime)) = access.zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move { access.record(AccessOutcome::Cancelled, 0).await });
        }
    }
}
