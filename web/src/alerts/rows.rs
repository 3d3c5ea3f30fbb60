//! An alert as a line of a list.

use citypro_model::api::{Alert, AlertStatus, Confirmation};
use leptos::prelude::*;

use super::{href, is_new};
use crate::city::City;
use crate::room::View;
use crate::ui::{Badge, SeverityMark};
use crate::wording;

/// Its height depends only on its title, so that no change to it moves the lines below.
#[component]
pub fn AlertLine(alert: Alert) -> impl IntoView {
    let city = expect_context::<City>();
    let (time, severity, title, marks) = (alert.time, alert.severity, alert.title.clone(), marks(&alert));
    let facts = [
        (alert.count > 1).then(|| format!("{} matches", wording::count(alert.count))),
        alert.outcome.map(|outcome| wording::outcome(outcome).to_owned()),
        alert.owner.clone(),
        alert.incident.map(|number| format!("Incident {number}")),
    ];
    let facts = facts.into_iter().flatten().map(|fact| view! { " · "<bdi>{fact}</bdi> }).collect_view();
    let is_new = Memo::new(move |_| !alert.escalated && is_new(&alert, city.now.get()));
    view! {
        <SeverityMark severity />
        <bdi class="title">{title}</bdi>
        <span class="about">
            <span>{wording::severity(severity)}" · "{move || city.when(time)}{facts}</span>
            {marks}
            {move || is_new.get().then(|| view! { <Badge tone="accent" text="New" /> })}
        </span>
    }
}

/// What is unusual about it.
pub fn marks(alert: &Alert) -> impl IntoView + use<> {
    let marks = [
        (alert.escalated && alert.status == AlertStatus::Open, "critical", "Escalated"),
        (alert.awaits_acceptance, "warning", "Not accepted yet"),
        (alert.confirmation == Some(Confirmation::Unconfirmed), "warning", "Unconfirmed"),
        (alert.confirmation == Some(Confirmation::Withdrawn), "plain", "Withdrawn"),
        (alert.silence.is_some(), "plain", "Silenced"),
        (alert.late && !alert.historic, "plain", "Raised late"),
        (alert.historic, "plain", "From history"),
    ];
    marks.into_iter().filter(|(holds, ..)| *holds).map(|(_, tone, text)| view! { <Badge tone text /> }).collect_view()
}

#[component]
pub fn AlertLinks(alerts: Vec<Alert>) -> impl IntoView {
    let view = expect_context::<View>();
    let link = move |alert: Alert| {
        let linked = alert.clone();
        view! { <li><a class="alert-line" href=move || href(view, &linked)><AlertLine alert /></a></li> }
    };
    view! { <ol class="alert-links">{alerts.into_iter().map(link).collect_view()}</ol> }
}
