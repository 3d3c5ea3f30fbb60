//! A query's answer, as a table, a chart or a map.

use citypro_model::api::{Explanation, Kind, QueryFormat, QueryReply, QueryRequest, Read};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::charting::drawing;
use crate::city::City;
use crate::ui::{
    Chart, Empty, Message, Notice, Problem, RowTable, Section, ShapeMap, Shortfalls, StopButton, Table, Tabs, Task,
    cells,
};
use crate::{api, wording};

const MOST_SHAPES: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Table,
    Chart,
    Map,
}

#[component]
pub fn AnswerView(request: QueryRequest, reply: QueryReply, seconds: f64) -> impl IntoView {
    let (city, form, task) = (expect_context::<City>(), RwSignal::new(Form::Table), Task::default());
    let (rows, notices, has_places) = (reply.rows.len(), reply.notices.clone(), place_column(&reply).is_some());
    // The notices are on the screen, and the file's name says so too.
    let request = StoredValue::new(QueryRequest { allow_incomplete: reply.truncated, ..request });
    let formats = [
        (QueryFormat::Csv, "CSV"),
        (QueryFormat::Xlsx, "Excel"),
        (QueryFormat::Geojson, "GeoJSON"),
        (QueryFormat::Parquet, "Parquet"),
    ];
    let exports = formats.into_iter().filter(|(format, _)| has_places || *format != QueryFormat::Geojson).map(
        |(format, label)| {
            let export =
                move |_| task.ask(api::download("query", QueryRequest { format, ..request.get_value() }), drop);
            view! { <button class="button small" disabled=task.is_busy on:click=export>{label}</button> }
        },
    );
    let exports = exports.collect_view();
    let instead = |title, hint| view! { <div class="card"><Empty title hint /></div> }.into_any();
    let only = |most: usize, what: &'static str| view! { <Notice tone="plain">{format!("Only the first {} rows are {what}.", wording::count(most as u64))}</Notice> };
    let shown = move || {
        match form.get() {
        Form::Table => view! { <RowTable reply=reply.clone() /> }.into_any(),
        Form::Chart => match drawing(&reply, city.zone_name()) {
            Ok((drawing, omissions)) => {
                let omissions = omissions.into_iter().map(|text| view! { <Notice tone="warning">{text}</Notice> }).collect_view();
                view! { {omissions}<div class="card section"><Chart label="The answer, as a chart" drawing /></div> }.into_any()
            }
            Err(hint) => instead("Nothing to chart", hint),
        },
        Form::Map => match shapes(&reply) {
            Some(geojson) => view! { {(rows > MOST_SHAPES).then(|| only(MOST_SHAPES, "on the map"))}<ShapeMap label="The answer, on a map" geojson /> }.into_any(),
            None => instead("Nothing to map", "Select a point or a shape, or make one with ST_Point(lon, lat)."),
        },
    }
    };
    view! {
        <section class="stack answer" aria-label="Answer">
            <div class="heading">
                <div class="row">
                    <Tabs label="Show it as" chosen=form options=[(Form::Table, "Table"), (Form::Chart, "Chart"), (Form::Map, "Map")] />
                    <span class="hint" role="status">{format!("{} in {seconds:.1} s", wording::amount(rows as u64, "row"))}</span>
                </div>
                <div class="row" role="group" aria-label="Export"><span class="hint">"Export"</span>{exports}<StopButton task /></div>
            </div>
            <Shortfalls notices />
            <Problem text=task.problem />
            {shown}
        </section>
    }
}

fn place_column(reply: &QueryReply) -> Option<usize> {
    reply.columns.iter().position(|column| matches!(column.kind.as_str(), "point" | "shape"))
}

fn shapes(reply: &QueryReply) -> Option<Value> {
    let column = place_column(reply)?;
    let geometries =
        reply.rows.iter().take(MOST_SHAPES).filter_map(|row| cells(row).get(column)?.text().parse::<Value>().ok());
    let features = geometries
        .filter(Value::is_object)
        .map(|geometry| json!({ "type": "Feature", "geometry": geometry, "properties": {} }));
    Some(json!({ "type": "FeatureCollection", "features": Value::from_iter(features) }))
}

#[component]
pub fn ExplanationView(explanation: Explanation) -> impl IntoView {
    let city = expect_context::<City>();
    let read = move |Read { table, edge, work }| {
        let place = edge.map_or("The core".to_owned(), |edge| format!("The {} edge", city.name_of(Kind::Edge, &edge)));
        view! { <tr><th scope="row"><code>{city.data_name(&table)}</code></th><td>{place}</td><td class="wrap"><bdi><Message text=work /></bdi></td></tr> }
    };
    view! {
        <Table headings=["Table", "Read by", "What it gives"]>{explanation.reads.into_iter().map(read).collect_view()}</Table>
        <Section title="What the core then does"><pre class="code" tabindex="0">{explanation.plan}</pre></Section>
    }
}
