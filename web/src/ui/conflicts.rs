//! Saving what others edit too. Nothing is replaced unseen, and a conflict keeps what was typed.

use citypro_model::api::{Editable, Tagged};
use gloo_net::http::Method;
use leptos::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Notice, Table};
use crate::api::{self, Reply};
use crate::session::CurrentSession;
use crate::wording;

const NOW: &str = "Now";
const AFTER: &str = "After your save";

type Settings = Map<String, Value>;

fn settings_of(value: Value) -> Settings {
    if let Value::Object(settings) = value { settings } else { Settings::new() }
}

#[derive(Clone)]
struct Version {
    name: String,
    etag: String,
    settings: Settings,
}

impl Version {
    fn of<T: Editable>(Tagged { item, etag }: &Tagged<T>) -> Self {
        Self { name: item.name().to_owned(), etag: etag.clone(), settings: settings_of(item.settings()) }
    }
}

#[derive(Clone)]
struct Conflict {
    name: String,
    /// What the form began from, unless it is adding.
    opened: Option<Version>,
    /// Absent if it has been deleted.
    theirs: Option<Version>,
    typed: Settings,
}

/// Each setting that the user has left as it was opened follows `theirs`.
fn merge(mut typed: Settings, opened: Option<&Version>, theirs: Option<&Version>) -> Settings {
    let Some((opened, theirs)) = opened.zip(theirs) else { return typed };
    for name in opened.settings.keys().chain(theirs.settings.keys()) {
        if typed.get(name) == opened.settings.get(name) {
            match theirs.settings.get(name) {
                Some(value) => typed.insert(name.clone(), value.clone()),
                None => typed.remove(name),
            };
        }
    }
    typed
}

/// One form's adding or changing of an item of a collection.
#[derive(Clone, Copy)]
pub struct Edit {
    noun: &'static str,
    collection: &'static str,
    is_listed: bool,
    opened: StoredValue<Option<Version>>,
    conflict: RwSignal<Option<Conflict>>,
    /// The last conflict that the user has seen, and chosen to save over.
    accepted: StoredValue<Option<Conflict>>,
    session: CurrentSession,
}

impl Edit {
    pub fn new<T: Editable>(noun: &'static str, collection: &'static str, opened: Option<&Tagged<T>>) -> Self {
        let (opened, (conflict, accepted)) = (StoredValue::new(opened.map(Version::of)), Default::default());
        Self { noun, collection, is_listed: true, opened, conflict, accepted, session: expect_context() }
    }

    /// For what is in no list, and is read where it is put.
    pub fn unlisted(self) -> Self {
        Self { is_listed: false, ..self }
    }

    /// What the form was opened on, unless someone has changed it since.
    pub async fn delete(self) -> Reply<()> {
        let Some(Version { name, etag, .. }) = self.opened.get_value() else { return Ok(()) };
        api::delete_version(format!("{}/{}", self.collection, api::segment(&name)), etag).await
    }

    /// Gives nothing if it has met a conflict, which [`ConflictNotice`] then shows. `T` is the collection's item.
    pub async fn put<T: Editable + DeserializeOwned, R: DeserializeOwned>(
        self,
        name: String,
        parameters: impl Serialize,
        body: impl Serialize,
    ) -> Reply<Option<R>> {
        self.conflict.set(None);
        let username = untrack(|| self.session.username());
        let opened = self.opened.get_value().filter(|opened| opened.name == name);
        let accepted = self.accepted.get_value().filter(|accepted| accepted.name == name);
        let (expected, typed) = (accepted.map_or(opened.clone(), |accepted| accepted.theirs), settings_of(json!(body)));

        let path = api::with_query(&format!("{}/{}", self.collection, api::segment(&name)), parameters);
        let request = api::change_from(expected.as_ref().map(|version| &*version.etag), Method::PUT, &path);
        match api::send_json(request, merge(typed.clone(), opened.as_ref(), expected.as_ref())).await {
            Err(error) if error.is_outdated() => {
                let all: Vec<Tagged<T>> = match self.is_listed {
                    true => api::list(self.collection, ()).await?,
                    false => vec![api::get(&path, ()).await?],
                };
                let is_own = |item: &T| item.owner().is_none() || item.owner() == username.as_deref();
                let theirs = all.iter().find(|own| own.item.name() == name && is_own(&own.item)).map(Version::of);
                self.conflict.try_set(Some(Conflict { name, opened, theirs, typed }));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

fn spelt(value: &Value) -> String {
    match value {
        Value::Null => "–".into(),
        Value::Bool(is_on) => if *is_on { "Yes" } else { "No" }.into(),
        Value::String(text) if text.is_empty() => "–".into(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Array(items) => wording::list(items.iter().map(spelt)),
        Value::Object(members) => wording::list(members.values().map(spelt)),
    }
}

/// What someone else has changed, and whatever the save would change.
fn differences(Conflict { opened, theirs, typed, .. }: &Conflict) -> Option<impl IntoView + use<>> {
    let (now, after) = (&theirs.as_ref()?.settings, merge(typed.clone(), opened.as_ref(), theirs.as_ref()));
    let row = |(name, now): (&String, &Value)| {
        let (after, was) = (after.get(name)?, opened.as_ref().and_then(|opened| opened.settings.get(name)));
        let is_theirs = was.is_some_and(|was| was != now);
        let note = is_theirs.then(|| if after == now { "Their change stays" } else { "Yours replaces their change" });
        let (name, is_code) = (if name == "sql" { "SQL".into() } else { wording::name(name) }, name == "sql");
        let cells = [(NOW, now), (AFTER, after)].map(|(label, value)| view! { <td class="wrap compared" class:code=is_code data-label=label><bdi>{spelt(value)}</bdi></td> });
        (is_theirs || after != now)
            .then(|| view! { <tr><th scope="row" class="wrap">{name}{note.map(|note| view! { <small>{note}</small> })}</th>{cells}</tr> })
    };
    let rows = Vec::from_iter(now.iter().filter_map(row));
    (!rows.is_empty()).then(|| view! { <Table headings=["Setting", NOW, AFTER]>{rows}</Table> })
}

/// `save` is the form's own, which is called again once the user has chosen to go ahead.
#[component]
pub fn ConflictNotice(edit: Edit, #[prop(into)] save: UnsyncCallback<()>) -> impl IntoView {
    move || {
        let conflict = edit.conflict.get()?;
        let (noun, name) = (edit.noun, conflict.name.clone());
        let (text, action) = match (&conflict.opened, &conflict.theirs) {
            (_, None) => (format!("Someone has deleted the {noun} {name}."), "Add it again"),
            (None, _) => {
                (format!("There is a {noun} {name} already. Choose another name, or replace it."), "Replace it")
            }
            _ => (format!("Someone has changed the {noun} {name} since you opened it."), "Save my changes on top"),
        };
        let differences = differences(&conflict);
        let accept = move |_| {
            edit.accepted.set_value(Some(conflict.clone()));
            save.run(());
        };
        Some(view! {
            <Notice tone="warning">
                <div class="stack conflict">
                    <p dir="auto"><strong>"Not saved. "</strong>{text}</p>
                    {differences}
                    <p><button class="button small" type="button" on:click=accept>{action}</button></p>
                </div>
            </Notice>
        })
    }
}
