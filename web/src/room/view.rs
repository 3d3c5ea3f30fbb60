//! What the control room shows. All of it is in the address, so that any view can be reloaded or sent to a colleague.

use chrono::{DateTime, Utc};
use citypro_model::api::{AlertFilter, AlertQueue, Severity};
use leptos::prelude::*;
use leptos_router::NavigateOptions;
use leptos_router::hooks::{use_location, use_navigate};
use serde::{Deserialize, Serialize};

use crate::api;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub queue: Option<AlertQueue>,
    pub severity: Option<Severity>,
    pub rule: Option<String>,
    pub zone: Option<String>,
    pub owner: Option<String>,
    pub incident: Option<i64>,
    pub text: Option<String>,

    /// Where the map's period ends. Without it, the period follows the data.
    pub until: Option<DateTime<Utc>>,
    pub minutes: Option<u32>,
    pub drawing: Option<Drawing>,
    /// Layers that are turned off, with commas between.
    pub hidden: Option<String>,

    pub tab: Option<AlertTab>,
    pub find: Option<String>,
    pub lon: Option<f64>,
    pub lat: Option<f64>,
    pub metres: Option<u32>,
    /// The feed whose event was picked at `lon` and `lat`.
    pub feed: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drawing {
    Clusters,
    Heat,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertTab {
    Nearby,
    History,
}

impl Settings {
    /// Leaves out each value that is wrong or repeated, and keeps the others.
    fn parse(query: &str) -> Self {
        let (mut settings, mut kept) = (Self::default(), String::new());
        for pair in query.split('&') {
            let longer = format!("{kept}&{pair}");
            if let Ok(parsed) = serde_urlencoded::from_str(&longer) {
                (settings, kept) = (parsed, longer);
            }
        }
        settings
    }

    /// What both the queue and the map keep to.
    pub fn filter(&self) -> AlertFilter {
        let Self { severity, rule, zone, owner, incident, text, .. } = self.clone();
        AlertFilter { severity, rule, zone, owner, incident, text, ..AlertFilter::default() }
    }

    pub fn clear_filter(&mut self) {
        (self.severity, self.rule, self.zone, self.owner, self.incident, self.text) = Default::default();
    }

    pub fn hides(&self, layer: &str) -> bool {
        self.hidden_layers().any(|hidden| hidden == layer)
    }

    pub fn toggle(&mut self, layer: &str) {
        let others = self.hidden_layers().filter(|hidden| *hidden != layer);
        let hidden = Vec::from_iter(others.chain((!self.hides(layer)).then_some(layer))).join(",");
        self.hidden = Some(hidden).filter(|hidden| !hidden.is_empty());
    }

    fn hidden_layers(&self) -> impl Iterator<Item = &str> {
        self.hidden.iter().flat_map(|hidden| hidden.split(','))
    }
}

type Navigate = Box<dyn Fn(&str, NavigateOptions)>;

#[derive(Clone, Copy)]
pub struct View {
    settings: Memo<Settings>,
    pub path: Memo<String>,
    navigate: StoredValue<Navigate, LocalStorage>,
}

impl View {
    pub fn new() -> Self {
        let location = use_location();
        let settings = Memo::new(move |_| Settings::parse(location.search.read().trim_start_matches('?')));
        Self { settings, path: location.pathname, navigate: StoredValue::new_local(Box::new(use_navigate())) }
    }

    /// Follows one part of the settings, and stays quiet while only others change.
    pub fn watch<T: PartialEq + Send + Sync + 'static>(
        self,
        part: impl Fn(&Settings) -> T + Send + Sync + 'static,
    ) -> Memo<T> {
        Memo::new(move |_| part(&self.settings.read()))
    }

    /// One setting, for a form's field to show and change.
    pub fn bind<T: Clone + PartialEq + Send + Sync + 'static>(
        self,
        setting: fn(&mut Settings) -> &mut T,
    ) -> RwSignal<T> {
        let current = self.watch(move |settings| setting(&mut settings.clone()).clone());
        let field = RwSignal::new(current.get_untracked());
        Effect::new(move || field.set(current.get()));
        Effect::new(move || {
            let chosen = field.get();
            if chosen != current.get_untracked() {
                self.change(|settings| *setting(settings) = chosen);
            }
        });
        field
    }

    /// The address of another panel, over the same queue and map.
    pub fn href(self, path: &str, change: impl FnOnce(&mut Settings)) -> String {
        let mut settings =
            Settings { find: None, lon: None, lat: None, metres: None, feed: None, ..self.settings.get() };
        change(&mut settings);
        api::with_query(path, settings)
    }

    pub fn open(self, path: &str, change: impl FnOnce(&mut Settings)) {
        self.go(&untrack(|| self.href(path, change)), false);
    }

    /// Leaves no trace in the browser's history, so that Back undoes more than one drag of a slider.
    pub fn change(self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.settings.get_untracked();
        change(&mut settings);
        self.go(&api::with_query(&self.path.get_untracked(), settings), true);
    }

    fn go(self, href: &str, replace: bool) {
        untrack(|| {
            self.navigate.read_value()(
                href,
                NavigateOptions { replace, scroll: false, resolve: false, ..Default::default() },
            )
        });
    }
}
