//! Writing one rule.

use std::collections::BTreeSet;

use citypro_model::api::{
    Approval, CatalogTable, Kind, Mistake, Report, ReportLink, Rule, RuleCheck, RuleDraft, RuleEdit, RuleSettings,
    RuleStart, Severity, TableKind, Tagged,
};
use citypro_model::time::{InvalidSpan, Span};
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos_router::hooks::{use_navigate, use_params_map};
use serde_json::Value;

use super::history::History;
use super::templates::{self, TEMPLATES};
use super::trial::TrialSection;
use super::{Outcomes, outcomes, path};
use crate::api::{self, ApiError};
use crate::city::City;
use crate::query::{readable_tables, with_present_names};
use crate::ui::{
    CheckField, ChoicesField, ConfirmButton, ConflictNotice, Dialog, DraftNotice, Edit, Fetched, FormDraft, Loaded,
    Message, Notice, PAUSE_IN_TYPING, Page, Problem, Section, SelectField, SqlEditor, StopButton, Task, TextField,
};
use crate::wording;

/// A rule's settings, as the form holds them.
#[derive(Clone, Copy, Default)]
pub struct Fields {
    pub sql: RwSignal<String>,
    title: RwSignal<String>,
    description: RwSignal<String>,
    severity: RwSignal<Severity>,
    severity_column: RwSignal<Option<String>>,
    pub key: RwSignal<BTreeSet<String>>,
    from_earliest: RwSignal<bool>,
    go_on_after: RwSignal<String>,
    reports: RwSignal<BTreeSet<String>>,
    /// As they were loaded, for what the form does not show.
    loaded: StoredValue<Option<RuleSettings>>,
}

impl Fields {
    pub fn load(self, settings: RuleSettings) {
        self.loaded.set_value(Some(settings.clone()));
        self.sql.set(settings.sql);
        self.title.set(settings.title.unwrap_or_default());
        self.description.set(settings.description);
        self.severity.set(settings.severity);
        self.severity_column.set(settings.severity_column);
        self.key.set(settings.key.into_iter().collect());
        self.from_earliest.set(settings.start == RuleStart::Earliest);
        self.go_on_after.set(settings.go_on_after.map(String::from).unwrap_or_default());
        self.reports.set(settings.reports.into_iter().map(|link| link.report).collect());
    }

    fn keep_in(self, draft: FormDraft) {
        draft.keep("sql", self.sql);
        draft.keep("title", self.title);
        draft.keep("description", self.description);
        draft.keep("severity", self.severity);
        draft.keep("severity_column", self.severity_column);
        draft.keep("key", self.key);
        draft.keep("from_earliest", self.from_earliest);
        draft.keep("go_on_after", self.go_on_after);
        draft.keep("reports", self.reports);
    }

    fn settings(self) -> Result<RuleSettings, InvalidSpan> {
        let stated = |text: RwSignal<String>| Some(text.get().trim().to_owned()).filter(|text| !text.is_empty());
        let (earlier_key, links) =
            self.loaded.get_value().map(|loaded| (loaded.key, loaded.reports)).unwrap_or_default();
        let link = |report: String| {
            links
                .iter()
                .find(|link| link.report == report)
                .cloned()
                .unwrap_or(ReportLink { report, parameters: Default::default() })
        };
        let mut key = Vec::from_iter(self.key.get());
        key.sort_by_key(|column| earlier_key.iter().position(|earlier| earlier == column));
        Ok(RuleSettings {
            sql: self.sql.get(),
            title: stated(self.title),
            description: self.description.get(),
            severity: self.severity.get(),
            severity_column: self.severity_column.get(),
            start: if self.from_earliest.get() { RuleStart::Earliest } else { RuleStart::Latest },
            go_on_after: stated(self.go_on_after).map(Span::try_from).transpose()?,
            engine: self.loaded.get_value().and_then(|loaded| loaded.engine),
            state_budget_mib: self.loaded.get_value().and_then(|loaded| loaded.state_budget_mib),
            reports: self.reports.get().into_iter().map(link).collect(),
            key,
        })
    }
}

#[component]
pub fn RulePage() -> impl IntoView {
    let parameters = use_params_map();
    move || {
        match parameters.read().get("name") {
        None => view! { <Page title="New rule" hint="Each row of its result raises an alert."><RuleEditor rule=None /></Page> }.into_any(),
        Some(name) => {
            let own_path = path(&name);
            let rule = Fetched::<Tagged<Rule>>::new(move || api::get(own_path.clone(), ()));
            let trend = format!("/{}/alerts", path(&name));
            view! {
                <Page title=wording::name(&name) hint="Each row of its result raises an alert."
                    actions=move || view! { <a class="button" href=trend>"Its alerts over time"</a> }>
                    <Loaded from=rule let:rule><RuleEditor rule=Some(rule) /></Loaded>
                </Page>
            }
            .into_any()
        }
    }
    }
}

#[component]
fn RuleEditor(rule: Option<Tagged<Rule>>) -> impl IntoView {
    let (edit, rule) = (Edit::new("rule", "rules", rule.as_ref()), rule.map(|tagged| tagged.item));
    let (fields, existing) = (Fields::default(), rule.as_ref().map(|rule| rule.name.clone()));
    rule.into_iter().for_each(|rule| fields.load(rule.settings));
    let (_, tables) = readable_tables();
    let draft = FormDraft::stored(format!("rule/{}", existing.as_deref().unwrap_or_default()));
    fields.keep_in(draft);
    provide_context(draft);
    let (city, tables) = (expect_context::<City>(), with_present_names(tables));
    let tables = Signal::derive(move || {
        Vec::from_iter(
            tables.get().into_iter().filter(|table| matches!(table.kind, TableKind::Feed | TableKind::Table)),
        )
    });
    let check = Fetched::new(move || {
        let draft = RuleDraft { sql: fields.sql.get() };
        async move {
            sleep(PAUSE_IN_TYPING).await;
            if draft.sql.trim().is_empty() { Ok(RuleCheck::default()) } else { api::post("rule-checks", draft).await }
        }
    });
    let mistake = Signal::derive(move || check.value.read().as_ref()?.mistake.clone());
    // While the text is wrong, the last columns that it gave stay on offer.
    let columns = Memo::new(move |earlier: Option<&Vec<String>>| {
        check
            .value
            .get()
            .filter(|check| check.mistake.is_none())
            .map(|check| check.columns)
            .or(earlier.cloned())
            .unwrap_or_default()
    });
    let verdict = move || match check.value.get()? {
        RuleCheck { mistake: Some(Mistake { line, column, message, suggestion }), .. } => {
            let place = if line > 0 { format!("Line {line}, column {column}: {message}") } else { message };
            Some(view! { <Problem text=Some(format!("{} {}", wording::sentence(&place), suggestion.as_deref().map(wording::sentence).unwrap_or_default())) /> }.into_any())
        }
        RuleCheck { feeds, .. } if feeds.is_empty() => None,
        RuleCheck { warnings, .. } if !warnings.is_empty() => {
            let text = format!("It is valid, but {}.", warnings.join("; and "));
            Some(view! { <Notice tone="warning"><Message text /></Notice> }.into_any())
        }
        RuleCheck { feeds, keeps, .. } => {
            let text = format!(
                "It is valid. It reads {}, and keeps {}.",
                Vec::from_iter(feeds.iter().map(|feed| city.data_name(feed))).join(" and "),
                keeps.unwrap_or("no state".into())
            );
            Some(view! { <Notice tone="good"><Message text /></Notice> }.into_any())
        }
    };
    let tried = Trigger::new();
    let past = existing.clone().map(|rule| view! { <History rule fields /> });
    view! {
        <div class="workbench wide">
            <div class="stack">
                <DraftNotice draft />
                {existing.is_none().then(|| view! { <Templates tables fields /> })}
                <SqlEditor label="The rule's SQL" hint="Choose a template, or write SELECT … FROM a feed" text=fields.sql tables mistake on_run=move || tried.notify() />
                <Problem text=check.problem />
                {verdict}
                <TrialSection fields tried />
                {past}
            </div>
            <Settings fields existing columns edit />
        </div>
    }
}

#[component]
fn Templates(tables: Signal<Vec<CatalogTable>>, fields: Fields) -> impl IntoView {
    let feeds =
        Memo::new(move |_| Vec::from_iter(tables.get().into_iter().filter(|table| table.kind == TableKind::Feed)));
    let (feed, template) = (RwSignal::new(0), RwSignal::new(None::<&'static str>));
    let filled = Memo::new(move |_| {
        let zones =
            tables.get_untracked().into_iter().find(|table| table.fields.iter().any(|field| field.kind == "shape"));
        Some(templates::fill(template.get()?, feeds.read().get(feed.get())?, zones.as_ref()))
    });
    // A template replaces only its own text unasked.
    let (applied, offered) = (StoredValue::new(String::new()), RwSignal::new(None::<String>));
    let apply = move |sql: String| {
        applied.set_value(sql.clone());
        fields.sql.set(sql);
        offered.set(None);
    };
    Effect::new(move || {
        let is_typed = fields.sql.with_untracked(|sql| !sql.trim().is_empty() && *sql != *applied.read_value());
        match filled.get() {
            Some(sql) if !is_typed => apply(sql),
            other => offered.set(other),
        }
    });
    let offer = move |sql: String| {
        view! { <Notice tone="plain">"Your SQL is kept. "<button class="link" on:click=move |_| apply(sql.clone())>"Replace it with the template"</button></Notice> }
    };
    let kinds = [(None, "A blank page".to_owned())]
        .into_iter()
        .chain(TEMPLATES.map(|(name, sql)| (Some(sql), name.to_owned())));
    let names = Signal::derive(move || feeds.get().into_iter().map(|feed| feed.name).enumerate().collect::<Vec<_>>());
    view! { <div class="columns"><SelectField label="Start from" value=template options=Vec::from_iter(kinds) /><SelectField label="On the feed" value=feed options=names /></div>{move || offered.get().map(offer)} }
}

#[component]
fn Settings(fields: Fields, existing: Option<String>, columns: Memo<Vec<String>>, edit: Edit) -> impl IntoView {
    let (name, task, navigate) =
        (RwSignal::new(existing.clone().unwrap_or_default()), Task::default(), StoredValue::new_local(use_navigate()));
    let (waiting, loss, is_confirming) =
        (RwSignal::new(None::<Approval>), RwSignal::new(String::new()), RwSignal::new(false));
    let (city, draft) = (expect_context::<City>(), expect_context::<FormDraft>());
    draft.keep("name", name);
    Effect::new(move || waiting.read().iter().for_each(|_| draft.forget()));
    let leave = move || {
        draft.forget();
        navigate.read_value()("/rules", Default::default());
    };
    let save = move |reset_state: bool| {
        let settings = match fields.settings() {
            Ok(settings) => settings,
            Err(cause) => return task.problem.set(Some(wording::sentence(&cause.to_string()))),
        };
        let putting = edit.put::<Rule, Value>(name.read().trim().to_owned(), RuleEdit { reset_state }, settings);
        let putting = async move {
            match putting.await {
                Err(ApiError::Refused { status: 409, reason }) if reason.contains("reset_state") => Ok(Err(reason)),
                other => other.map(Ok),
            }
        };
        is_confirming.set(false);
        task.run(putting, move |reply| match reply.map(|saved| saved.map(serde_json::from_value::<Approval>)) {
            Ok(Some(Ok(approval))) => waiting.set(Some(approval)),
            Ok(Some(Err(_))) => leave(),
            Ok(None) => {}
            Err(reason) => {
                loss.set(wording::sentence(reason.rsplit_once(". ").map_or(&reason, |(loss, _)| loss)));
                is_confirming.set(true);
            }
        });
    };
    let (rules, is_new) = (Fetched::new(api::rules), existing.is_none());
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        match is_new && rules.value.read().iter().flatten().any(|rule| rule.name == name.read().trim()) {
            true => task.problem.set(Some("There is a rule of that name already.".into())),
            false => save(false),
        }
    };
    // A choice that the SQL no longer gives stays in sight, so that it can be taken back.
    let key_options = Signal::derive(move || {
        let stale = fields.key.get().into_iter().filter(|chosen| !columns.read().contains(chosen));
        Vec::from_iter(columns.get().into_iter().chain(stale).map(|column| (column.clone(), column)))
    });
    let severity_columns = Signal::derive(move || {
        let stale = fields.severity_column.get().filter(|chosen| !columns.read().contains(chosen));
        Vec::from_iter(
            [(None, "None".to_owned())]
                .into_iter()
                .chain(columns.get().into_iter().chain(stale).map(|column| (Some(column.clone()), column))),
        )
    });
    let reports = Fetched::<Vec<Report>>::new(|| api::list("reports", ()));
    let report_options = Signal::derive(move || {
        Vec::from_iter(reports.value.get().into_iter().flatten().map(|report| (report.name, report.title)))
    });
    let severities = Vec::from(Severity::ALL.map(|severity| (severity, wording::severity(severity).to_owned())));
    let of_existing = existing.map(|rule| {
        let question = format!("{rule} will stop, and lose its state and its history. Its alerts stay.");
        let delete = move || task.run(edit.delete(), move |()| leave());
        view! { <div class="heading"><Outcomes rule among=outcomes() /><ConfirmButton label="Delete" question on_confirm=delete /></div> }
    });
    view! {
        <Section title="Its alerts">
            <form class="stack" on:submit=submit>
                {is_new.then(|| view! { <TextField label="Name" value=name required=true placeholder="call_surge" /> })}
                <TextField label="Title" value=fields.title hint="{column} stands for that column of the result." />
                <TextField label="Description" value=fields.description rows=2 />
                <div class="columns narrow">
                    <SelectField label="Severity" value=fields.severity options=severities />
                    <SelectField label="Or from a column" value=fields.severity_column options=severity_columns />
                </div>
                <Show when=move || !key_options.read().is_empty()>
                    <ChoicesField label="Results that agree in these join one alert" value=fields.key options=key_options />
                </Show>
                <Show when=move || !report_options.read().is_empty()>
                    <ChoicesField label="Reports that follow from it" value=fields.reports options=report_options />
                </Show>
                <TextField label="Go on without an unreachable agency after" value=fields.go_on_after placeholder="2m, unless its silence could fire the rule" />
                <Show when=move || is_new>
                    <CheckField label="Start from the earliest row that is held" value=fields.from_earliest />
                </Show>
                <Problem text=task.problem />
                <ConflictNotice edit save=move || save(false) />
                {move || waiting.get().map(|Approval { awaited, reason, .. }| view! {
                    <Notice tone="accent">
                        <Message text=format!("It waits for the approval of {}, since {reason}. ", wording::list(awaited.iter().map(|agency| city.name_of(Kind::Agency, agency)))) />
                        <a class="link" href="/rules">"Follow it, or withdraw it"</a>
                    </Notice>
                })}
                <button class="button primary" type="submit" disabled=task.is_busy>{if is_new { "Turn it on" } else { "Save" }}</button>
                <StopButton task />
            </form>
            {of_existing}
            <Dialog title="This resets its state" is_open=is_confirming>
                <p><Message text=loss.get_untracked() /></p>
                <div class="row end">
                    <button class="button" on:click=move |_| is_confirming.set(false)>"Cancel"</button>
                    <button class="button danger" on:click=move |_| save(true)>"Save and reset"</button>
                </div>
            </Dialog>
        </Section>
    }
}
