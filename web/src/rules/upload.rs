//! A file on its way to being a table: its rows are shown, and it is named, before anything is saved.

use citypro_model::api::{Kind, TablePreview};
use citypro_model::search::fold;
use gloo_net::http::Method;
use gloo_timers::future::sleep;
use leptos::prelude::*;

use super::tables::path;
use crate::api::{self, ApiError};
use crate::city::City;
use crate::ui::{Fetched, Notice, PAUSE_IN_TYPING, Problem, RowTable, StopButton, Task, TextField};
use crate::wording;

#[derive(Clone, Default)]
pub struct Upload {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// `Watch list (1).csv` suggests `watch_list`, since a browser numbers each further copy of a download.
pub fn suggested_name(file: &str) -> String {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let is_copy = |rest: &str| rest.strip_suffix(')').is_some_and(|number| number.parse::<u32>().is_ok());
    let stem = fold(stem.rsplit_once('(').filter(|(_, rest)| is_copy(rest)).map_or(stem, |(stem, _)| stem));
    let name =
        Vec::from_iter(stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())).join("_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name
    } else {
        format!("list_{name}").trim_end_matches('_').into()
    }
}

/// `on_saved` is given the table's name and its new `etag`.
#[component]
pub fn UploadForm(upload: Upload, on_saved: UnsyncCallback<(String, Option<String>)>) -> impl IntoView {
    let (name, bytes, task) = (RwSignal::new(upload.name), StoredValue::new(upload.bytes), Task::default());
    let city = expect_context::<City>();
    let preview = Fetched::new(move || {
        let name = name.get().trim().to_owned();
        async move {
            sleep(PAUSE_IN_TYPING).await;
            if name.is_empty() {
                return Ok(None);
            }
            let request =
                api::change(Method::POST, &format!("{}/preview", path(&untrack(|| city.id_of(Kind::Table, &name)))));
            api::send_file::<TablePreview>(request, &bytes.get_value()).await.map(|(preview, _)| Some((name, preview)))
        }
    });
    // Only what was read under the name that is typed now may be saved.
    let current = Memo::new(move |_| {
        let shown = preview.value.get().flatten().filter(|(of, _)| of == name.read().trim());
        shown.filter(|_| preview.problem.read().is_none())
    });
    let save = move |_| {
        let Some((name, TablePreview { replaces, .. })) = current.get() else { return };
        let request = api::change_from(
            replaces.as_ref().map(|table| &*table.etag),
            Method::PUT,
            &path(&city.id_of(Kind::Table, &name)),
        );
        let saving = async move {
            let saved = api::send_file(request, &bytes.get_value()).await;
            if saved.as_ref().is_err_and(ApiError::is_outdated) {
                preview.reload();
            }
            saved
        };
        task.upload(saving, move |((), etag)| on_saved.run((name, etag)));
    };
    let shown = move || {
        let (name, TablePreview { first, rows, replaces }) = current.get()?;
        let replaced = replaces.map(|table| {
            let text = format!(
                "There is a table {name} already, with {}. Saving replaces them all.",
                wording::amount(table.item.rows, "row")
            );
            view! { <Notice tone="warning">{text}</Notice> }
        });
        let count = match first.rows.len() as u64 {
            shown if shown < rows => {
                format!("The new table has {}, of which these are the first.", wording::amount(rows, "row"))
            }
            _ => format!("The new table has {}.", wording::amount(rows, "row")),
        };
        Some(view! { {replaced}<p>{count}</p><RowTable reply=first /> })
    };
    let replaces = move || current.read().as_ref().is_some_and(|(_, preview)| preview.replaces.is_some());
    view! {
        <TextField label="Its name in SQL" value=name hint="Latin letters, digits and underscores." />
        <Problem text=preview.problem />
        {shown}
        <Problem text=task.problem />
        <div class="row end">
            <StopButton task />
            <button class="button primary" disabled=move || task.is_busy.get() || current.read().is_none() on:click=save>
                {move || if replaces() { "Replace the table" } else { "Add the table" }}
            </button>
        </div>
    }
}
