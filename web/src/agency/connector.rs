//! From a sample file to a live feed.

use citypro_model::api::{Feed, FeedState, Kind, MAX_SAMPLE_BYTES, NewEdge, NewFeed, Preview, Sample};
use citypro_model::{Contract, RawJson};
use gloo_timers::future::sleep;
use leptos::prelude::*;
use serde::de::IgnoredAny;

use super::contract::ContractForm;
use crate::api::{self, ApiError, Reply};
use crate::city::City;
use crate::invitation::{EdgeCommand, Invitation};
use crate::session::CurrentSession;
use crate::setup::BackToGuide;
use crate::ui::{
    ChosenFile, Dialog, Fetched, FileDrop, Form, FormDraft, Loading, Message, Notice, PAUSE_IN_TYPING, Page, Problem,
    RowTable, Section, SelectField, StopButton, Task, TextField, cells,
};
use crate::wording;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Sample,
    Review,
    Run,
}

fn sample(file: &ChosenFile, contract: Option<String>) -> Sample {
    Sample { name: file.name.clone(), content: file.content.clone(), contract }
}

#[component]
pub fn ConnectorPage() -> impl IntoView {
    // A sample's rows may be about people, so they stay in memory.
    let (review, run, task) = (FormDraft::new("contract"), FormDraft::stored("connect"), Task::default());
    let (file, contract) = (review.field("file", None::<ChosenFile>), review.field("contract", None::<Contract>));
    let (feed, invitation) = (run.field("feed", String::new()), run.field("invitation", None::<Invitation>));
    let step = Memo::new(move |_| match (invitation.read().is_some(), file.read().is_some()) {
        (true, _) => Step::Run,
        (false, true) => Step::Review,
        (false, false) => Step::Sample,
    });
    let infer = move |chosen: ChosenFile| {
        task.ask(
            api::post("samples", sample(&chosen, None)),
            move |Preview { contract: text, problem, .. }| match text.and_then(|text| Contract::parse(&text).ok()) {
                Some(inferred) => {
                    contract.set(Some(inferred));
                    file.set(Some(chosen));
                }
                None => task.problem.set(problem.as_deref().map(wording::sentence)),
            },
        );
    };
    let on_registered = UnsyncCallback::new(move |(name, made)| {
        feed.set(name);
        invitation.set(Some(made));
        review.discard();
    });
    let marks = move || {
        let steps =
            [(Step::Sample, "Give a sample"), (Step::Review, "Review the contract"), (Step::Run, "Run the edge")];
        steps.map(|(own, name)| view! { <li aria-current=(own == step.get()).then_some("step")>{name}</li> })
    };
    let shown = move || {
        match step.get() {
        Step::Sample => view! {
            <FileDrop label="Drop a sample file here, or choose one" hint="CSV, JSON, Excel, Parquet or Avro, as your system exports it." most_bytes=MAX_SAMPLE_BYTES on_file=infer />
            <Show when=move || task.is_busy.get()><Loading /><div class="row end"><StopButton task /></div></Show>
            <Problem text=task.problem />
            <p class="hint">"The city's server reads the sample, and keeps nothing of it. If its rows must not leave your agency even so, make some up."</p>
        }
        .into_any(),
        Step::Review => view! {
            {file.get_untracked().zip(contract.get_untracked()).map(|(file, first)| view! { <Review file first contract on_registered /> })}
            <p><button class="link" on:click=move |_| review.discard()>"Start again with another sample"</button></p>
        }
        .into_any(),
        Step::Run => view! {
            <Run feed=feed.get_untracked() invitation draft=run />
            <p><button class="link" on:click=move |_| run.discard()>"Connect another feed"</button></p>
        }
        .into_any(),
    }
    };
    view! { <Page title="Connect a feed" hint="Only the fields in its contract will ever leave your agency."><ol class="steps">{marks}</ol>{shown}</Page> }
}

/// Gives the feed's name, and what its edge needs.
async fn register(agency: String, contract: String) -> Reply<(String, Invitation)> {
    let feed = Contract::parse_feed(&contract)
        .map_err(|cause| ApiError::Refused { status: 400, reason: cause.to_string() })?
        .feed;
    let IgnoredAny = api::post("feeds", NewFeed { agency: agency.clone(), contract }).await?;
    let name = format!("{agency}-{feed}").chars().take(64).collect();
    Ok((feed, Invitation::make(NewEdge { name, agency }).await?))
}

/// Starts from `first`, and keeps each edit in `contract`.
#[component]
fn Review(
    file: ChosenFile,
    first: Contract,
    contract: RwSignal<Option<Contract>>,
    on_registered: UnsyncCallback<(String, Invitation)>,
) -> impl IntoView {
    let (city, agencies) = (expect_context::<City>(), Vec::from_iter(expect_context::<CurrentSession>().agencies()));
    let (agency, task) = (RwSignal::new(agencies.first().cloned().unwrap_or_default()), Task::default());
    let text = Memo::new(move |last: Option<&String>| {
        contract.read().as_ref().map(Contract::to_toml).or(last.cloned()).unwrap_or_default()
    });
    let (loaded, is_cut) = (RwSignal::new(first), file.is_cut);
    let preview = Fetched::<Preview>::new(move || {
        let sample = sample(&file, Some(text.get()));
        async move {
            sleep(PAUSE_IN_TYPING).await;
            api::post("samples", sample).await
        }
    });
    let (is_editing, typed, editing) = (RwSignal::new(false), RwSignal::new(String::new()), Task::default());
    let apply = move || match Contract::parse(&typed.read()) {
        Ok(parsed) => {
            contract.set(Some(parsed.clone()));
            loaded.set(parsed);
            editing.problem.set(None);
            is_editing.set(false);
        }
        Err(cause) => editing.problem.set(Some(wording::sentence(&cause.to_string()))),
    };
    // Text that was typed and not applied is still there, unless the contract has changed since.
    let typed_over = StoredValue::new(String::new());
    let edit = move |_| {
        if *typed_over.read_value() != *text.read() {
            typed_over.set_value(text.get());
            typed.set(text.get());
        }
        is_editing.set(true);
    };
    // A feed that has no edge yet is one whose registration was left half done.
    let submit = move || match Contract::parse(&text.read())
        .is_ok_and(|own| city.feeds.read().iter().any(|feed| feed.name == own.feed && !feed.edges.is_empty()))
    {
        true => task.problem.set(Some("A feed of that name is connected already. Choose another name.".into())),
        false => task.run(register(agency.get(), text.get()), move |registered| on_registered.run(registered)),
    };
    let options = Vec::from_iter(agencies.iter().map(|id| (id.clone(), untrack(|| city.title_of(Kind::Agency, id)))));
    view! {
        <div class="columns halves">
            <Section title="Contract" actions=move || view! { <button class="button small" on:click=edit>"Edit as text"</button> }>
                <Form task submit="Register it" on_submit=submit>
                    {(options.len() > 1).then(|| view! { <SelectField label="Agency" value=agency options /> })}
                    {move || view! { <ContractForm loaded=loaded.get() contract /> }}
                </Form>
            </Section>
            <Section title="What the city would get">
                <Problem text=preview.problem />
                {move || preview.value.get().map_or(view! { <Loading /> }.into_any(), |preview| view! { <Rows preview is_cut /> }.into_any())}
            </Section>
        </div>
        <Dialog title="The contract" is_open=is_editing>
            <Form task=editing submit="Apply" on_submit=apply><div class="typed"><TextField label="TOML" value=typed rows=18 /></div></Form>
        </Dialog>
    }
}

#[component]
fn Rows(preview: Preview, is_cut: bool) -> impl IntoView {
    let Preview { contract, mut first, accepted, refused, refusals, problem } = preview;
    let fields = contract
        .and_then(|text| Contract::parse(&text).ok())
        .map(|contract| contract.provided().fields)
        .unwrap_or_default();
    // Only the edge holds the keys, so these say what a value will become.
    let stand_ins = Vec::from_iter(fields.iter().map(|field| {
        field
            .pseudonym
            .as_ref()
            .map(|_| "a pseudonym".to_owned())
            .or(field.coarsen.as_ref().map(|size| format!("to the nearest {size}")))
    }));
    for row in &mut first.rows {
        let masked = cells(row).into_iter().zip(&stand_ins).map(|(cell, stand_in)| {
            stand_in.as_ref().map_or(cell.text().to_owned(), |text| serde_json::json!(format!("({text})")).to_string())
        });
        *row = RawJson::parse(format!("[{}]", Vec::from_iter(masked).join(","))).unwrap_or(row.clone());
    }
    let scope = if is_cut { "the sample's first part" } else { "the sample" };
    let counts = format!(
        "Of {scope}, {} would be accepted and {} refused.",
        wording::amount(accepted, "row"),
        wording::count(refused)
    );
    let tone = if refused > 0 { "warning" } else { "good" };
    view! {
        <Problem text=problem.as_deref().map(wording::sentence) />
        {(accepted + refused > 0).then(|| view! {
            <Notice tone><p>{counts}</p>{refusals.into_iter().map(|reason| view! { <p dir="auto"><Message text=reason /></p> }).collect_view()}</Notice>
            <RowTable reply=first />
        })}
    }
}

/// For a POSIX shell.
fn in_quotes(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[component]
fn Run(feed: String, invitation: RwSignal<Option<Invitation>>, draft: FormDraft) -> impl IntoView {
    let (city, is_posted) = (expect_context::<City>(), draft.field("is_posted", false));
    let (folder, address) =
        (draft.field("folder", "exports".to_owned()), draft.field("address", "127.0.0.1:7401".to_owned()));
    let start = format!("--feed {feed}");
    let flags = Signal::derive(move || match is_posted.get() {
        true => format!("{start} --http {}", in_quotes(address.read().trim())),
        false => format!("{start} --files {}", in_quotes(folder.read().trim())),
    });
    let progress = Memo::new(move |_| {
        city.feeds.read().iter().find(|own| own.name == feed && own.state != FeedState::Waiting).cloned()
    });
    // Once the edge has called in, the token is spent.
    Effect::new(move || progress.read().iter().for_each(|_| draft.forget()));
    let state = move || match progress.get() {
        None => view! { <Notice tone="plain">"Waiting for the edge to call in…"</Notice> }.into_any(),
        Some(Feed { name, state, tally, stored, problems, .. }) => {
            let counts = format!(
                "{} accepted, {} refused, {} stored.",
                wording::amount(tally.accepted, "row"),
                wording::count(tally.refused),
                wording::count(stored)
            );
            let (tone, text) = match state {
                FeedState::Unreachable => ("critical", "The edge has stopped calling in."),
                FeedState::Failing => ("critical", "The edge is connected, but rows are not getting through."),
                _ if tally.received == 0 => ("accent", "The edge is connected, and has had no rows yet."),
                _ => ("good", "It is alive."),
            };
            view! {
                <Notice tone><strong>{text}</strong>" "{counts}</Notice>
                {problems.into_iter().map(|problem| view! { <Problem text=Some(problem) /> }).collect_view()}
                <div class="row end"><BackToGuide /><a class="button" href=format!("/feeds/{}", api::segment(&name))>"See its health"</a><a class="button primary" href="/agency/grants">"Choose who may read it"</a></div>
            }
            .into_any()
        }
    };
    let sources = vec![(false, "As files in a folder".to_owned()), (true, "Posted over HTTP".to_owned())];
    view! {
        <Section title="Run this on a machine of your agency's">
            <div class="columns">
                <SelectField label="Rows come" value=is_posted options=sources />
                {move || match is_posted.get() {
                    true => view! { <TextField label="Address to listen on" value=address /> },
                    false => view! { <TextField label="Folder" value=folder /> },
                }}
            </div>
            <Show when=move || progress.read().is_none()><EdgeCommand invitation verb="join" flags /></Show>
            <p class="hint">"The command writes the edge's files where it is run; edit them to read from a database, Kafka or MQTT instead."</p>
            {state}
        </Section>
    }
}
