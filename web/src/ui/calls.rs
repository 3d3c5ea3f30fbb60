//! The state of a call to the API: under way, answered or failed.

use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::{spawn_local, spawn_local_scoped_with_cancellation};

use super::{Loading, Problem};
use crate::api::{self, ApiError, Reply};
use crate::city::City;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// For a file on its way up, and for a question, which the core has its own limit on.
const LONG_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Most calls are over before a way to stop them could be read.
const SLOW_AFTER: Duration = Duration::from_secs(2);
const MAY_BE_DONE: &str = "It may have been done even so. Look before you try again.";

/// How long a field is left alone before what is in it is sent to be checked.
pub const PAUSE_IN_TYPING: Duration = Duration::from_millis(350);

/// Something that a page reads. The last answer stays while the next is awaited, and through an outage. A read that
/// fails for now is tried again.
pub struct Fetched<T: 'static> {
    /// `None` until the first answer.
    pub value: RwSignal<Option<T>>,
    pub problem: RwSignal<Option<String>>,
    pub is_reading: RwSignal<bool>,
    /// It is kept up to date, so one unanswered read must not hold up the next for long.
    is_live: StoredValue<bool>,
    /// Something changed during the read that is under way.
    is_stale: StoredValue<bool>,
    again: Trigger,
}

impl<T> Copy for Fetched<T> {}

impl<T> Clone for Fetched<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: PartialEq + Send + Sync> Fetched<T> {
    /// Reads now, and again whenever a signal changes that `read` used before it gave its future.
    pub fn new<F: Future<Output = Reply<T>> + 'static>(read: impl Fn() -> F + 'static) -> Self {
        let (value, problem, is_reading, is_live, is_stale) = Default::default();
        let fetched = Self { value, problem, is_reading, is_live, is_stale, again: Trigger::new() };
        let retry_after = StoredValue::new(FIRST_RETRY);
        let revoked = use_context::<City>().map(|city| city.revoked);
        Effect::new(move || {
            fetched.again.track();
            revoked.inspect(Trigger::track);
            let reading = read();
            is_reading.set(true);
            is_stale.set_value(false);
            spawn_local_scoped_with_cancellation(async move {
                let answer = if is_live.get_value() { api::with_timeout(reading).await } else { reading.await };
                is_reading.set(false);
                let is_transient = answer.as_ref().is_err_and(ApiError::is_transient);
                problem.set(answer.as_ref().err().map(ToString::to_string));
                // An answer that says nothing new must not redraw what someone is using.
                let is_settled = answer.as_ref().map_or_else(ApiError::is_out_of_bounds, |_| true);
                if is_settled && answer.as_ref().ok() != value.read_untracked().as_ref() {
                    value.set(answer.ok());
                }
                let wait = retry_after.get_value();
                retry_after.set_value(if is_transient { LONGEST_RETRY.min(2 * wait) } else { FIRST_RETRY });
                if is_stale.get_value() {
                    fetched.reload();
                } else if is_transient {
                    sleep(wait).await;
                    fetched.reload();
                }
            });
        });
        fetched
    }

    /// Also reads at this interval.
    pub fn every(self, interval: Duration) -> Self {
        self.is_live.set_value(true);
        spawn_local_scoped_with_cancellation(async move {
            loop {
                sleep(interval).await;
                if !self.is_reading.get_untracked() {
                    self.reload();
                }
            }
        });
        self
    }

    /// Also reads when `changes` fires. A read that is under way is finished first, so a flood cannot starve it.
    pub fn following(self, changes: Trigger) -> Self {
        self.is_live.set_value(true);
        let on_change = move |_: &(), _: Option<&()>, _: Option<()>| match self.is_reading.get_untracked() {
            true => self.is_stale.set_value(true),
            false => self.reload(),
        };
        Effect::watch(move || changes.track(), on_change, false);
        self
    }

    pub fn reload(self) {
        self.again.notify();
    }
}

/// Shows `children` once there is an answer: `<Loaded from=users let:users>…</Loaded>`.
#[component]
pub fn Loaded<T, V>(from: Fetched<T>, children: impl Fn(T) -> V + Send + 'static) -> impl IntoView
where
    T: Clone + Send + Sync + 'static,
    V: IntoView + 'static,
{
    // A time that was drawn before the city's zone was known would stay in UTC.
    let city = use_context::<City>();
    let has_zone = move || city.is_none_or(|city| city.settled_zone.read().is_some());
    let is_loading = move || (from.value.read().is_none() || !has_zone()) && from.problem.read().is_none();
    view! {
        <Problem text=from.problem />
        <Show when=is_loading><Loading /></Show>
        {move || from.value.get().filter(|_| has_zone()).map(|value| untrack(|| children(value)))}
    }
}

/// Something that a person asks for. No call is awaited for ever.
#[derive(Clone, Copy, Default)]
pub struct Task {
    pub is_busy: RwSignal<bool>,
    pub problem: RwSignal<Option<String>>,
    /// The kind of the call that is under way, once it has been so for a while.
    slow: RwSignal<Option<Call>>,
    stop: StoredValue<Option<oneshot::Sender<()>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Change,
    Upload,
    Question,
}

impl Task {
    /// A change. It is finished even if its page is left meanwhile, but `then` is called only if it is not.
    pub fn run<T>(self, call: impl Future<Output = Reply<T>> + 'static, then: impl FnOnce(T) + 'static) {
        self.start(Call::Change, call, then);
    }

    /// As [`Self::run`], with time for a large file.
    pub fn upload<T>(self, call: impl Future<Output = Reply<T>> + 'static, then: impl FnOnce(T) + 'static) {
        self.start(Call::Upload, call, then);
    }

    /// A question, which may take long. Leaving its page, or asking another, cancels it.
    pub fn ask<T>(self, call: impl Future<Output = Reply<T>> + 'static, then: impl FnOnce(T) + 'static) {
        self.start(Call::Question, call, then);
    }

    /// Ends the call that is under way, if there is one.
    pub fn cancel(self) {
        if let Some(stop) = self.stop.try_update_value(Option::take).flatten() {
            _ = stop.send(());
            self.rest();
        }
    }

    fn rest(self) {
        self.is_busy.set(false);
        self.slow.set(None);
    }

    fn start<T>(self, kind: Call, call: impl Future<Output = Reply<T>> + 'static, then: impl FnOnce(T) + 'static) {
        let (stop, stopped) = oneshot::channel();
        self.stop.set_value(Some(stop));
        self.is_busy.set(true);
        self.problem.set(None);
        let stopped = async move {
            if stopped.await.is_err() && kind != Call::Question {
                std::future::pending::<()>().await;
            }
        };
        let timeout = async move {
            sleep(SLOW_AFTER).await;
            self.slow.try_set(Some(kind));
            sleep(if kind == Call::Change { CHANGE_TIMEOUT } else { LONG_TIMEOUT }).await;
            let advice = if kind == Call::Question { "Try again." } else { MAY_BE_DONE };
            format!("The server has not answered in time. {advice}")
        };
        spawn_local(async move {
            let answer = futures::select_biased! {
                () = stopped.fuse() => return,
                answer = call.fuse() => answer.map_err(|error| error.to_string()),
                problem = timeout.fuse() => Err(problem),
            };
            if self.is_busy.is_disposed() {
                return;
            }
            self.rest();
            match answer {
                Ok(value) => then(value),
                Err(problem) => self.problem.set(Some(problem)),
            }
        });
    }
}

/// It appears once `task` is slow.
#[component]
pub fn StopButton(task: Task) -> impl IntoView {
    move || {
        let is_question = task.slow.get()? == Call::Question;
        let stop = move |_| {
            task.cancel();
            task.problem.set((!is_question).then(|| format!("You have stopped waiting. {MAY_BE_DONE}")));
        };
        Some(
            view! { <button class="button" type="button" on:click=stop>{if is_question { "Cancel" } else { "Stop waiting" }}</button> },
        )
    }
}
