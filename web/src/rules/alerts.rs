//! One rule's alerts over time.

use citypro_model::api::{Role, RulePoint, RuleTrend, TrendPeriod};
use leptos::prelude::*;
use leptos_router::hooks::use_params_map;

use super::path;
use crate::session::CurrentSession;
use crate::trends::{Trend, step_name};
use crate::ui::{Chart, Drawing, Empty, Page, Section};
use crate::{api, wording};

#[component]
pub fn RuleAlertsPage() -> impl IntoView {
    let (session, parameters) = (expect_context::<CurrentSession>(), use_params_map());
    move || {
        let name = parameters.read().get("name").unwrap_or_default();
        let (route, queue) = (path(&name), api::with_query("/", [("rule", &name)]));
        let queue = session.has(Role::Operator).then(|| view! { <a class="button" href=queue>"Its open alerts"</a> });
        let editor =
            session.has(Role::Analyst).then(|| view! { <a class="button" href=format!("/{route}")>"Edit"</a> });
        view! {
            <Page title=wording::name(&name) hint="The alerts that the rule has raised, by when it raised them." actions=move || (queue, editor)>
                <Trend route opens_on=TrendPeriod::Day children=|trend, zone| view! { <Plot trend zone /> } />
            </Page>
        }
    }
}

#[component]
fn Plot(trend: RuleTrend, zone: String) -> impl IntoView {
    let RuleTrend { step_seconds, points } = trend;
    let counts = |count: fn(&RulePoint) -> u64| Vec::from_iter(points.iter().map(count));
    let counts = [("Raised", counts(|own| own.raised)), ("Resolved as false", counts(|own| own.false_alarms))];
    let [raised, false_alarms] = counts.each_ref().map(|(_, counts)| counts.iter().sum::<u64>());
    if raised == 0 {
        return view! { <div class="card"><Empty title="No alerts in this period" hint="A longer one may have some." /></div> }.into_any();
    }
    let summary = format!(
        "Alerts {}. In all {}, {} of them resolved as false.",
        step_name(step_seconds),
        wording::amount(raised, "alert"),
        wording::count(false_alarms)
    );
    let series =
        counts.map(|(name, counts)| (name.to_owned(), counts.into_iter().map(|count| Some(count as f64)).collect()));
    // A series of zeros would only take half of each bar's width.
    let series = series.into_iter().take(if false_alarms > 0 { 2 } else { 1 }).collect();
    let drawing = Drawing { bars: true, ..Drawing::by_time(&zone, points.iter().map(|point| point.start), series) };
    view! { <Section title="Alerts"><p class="hint">{summary}</p><Chart label="Alerts over time" drawing /></Section> }
        .into_any()
}
