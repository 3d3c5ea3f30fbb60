//! The reports that follow from an alert.

use citypro_model::api::{Alert, Report};
use leptos::prelude::*;

use super::{Choices, path};
use crate::api;
use crate::reports::ReportButton;
use crate::ui::{Fetched, Loaded};

#[component]
pub fn Reports(alert: Memo<Alert>) -> impl IntoView {
    let (choices, Alert { id, rule, .. }) = (expect_context::<Choices>(), alert.get_untracked());
    let has_reports = Memo::new(move |_| {
        choices
            .rules
            .value
            .read()
            .iter()
            .flatten()
            .any(|listed| listed.name == rule && !listed.settings.reports.is_empty())
    });
    let id = StoredValue::new(id);
    let buttons = move |reports: Vec<Report>| {
        let none =
            reports.is_empty().then(|| view! { <p class="hint">"None of this rule's reports is open to you now."</p> });
        view! { <div class="row">{none}{reports.into_iter().map(|report| view! { <ReportButton report alert=Some(id.get_value()) /> }).collect_view()}</div> }
    };
    move || {
        has_reports.get().then(|| {
            let reports = Fetched::new(move || api::list(format!("{}/reports", path(&id.read_value())), ()));
            view! { <section><h3>"Ask for a report"</h3><Loaded from=reports children=buttons /></section> }
        })
    }
}
