//! Whose each reference table is, and who may read one's own.

use citypro_model::api::{Kind, ReferenceTable, Tagged, table_grant};
use leptos::prelude::*;

use crate::city::City;
use crate::grants::{GrantRow, group_names};
use crate::session::CurrentSession;
use crate::ui::{Fetched, Loaded, Name, Table};
use crate::wording;

#[component]
pub fn Sharing(tables: Fetched<Vec<Tagged<ReferenceTable>>>) -> impl IntoView {
    let (username, groups) = (untrack(|| expect_context::<CurrentSession>().username()), group_names());
    let city = expect_context::<City>();
    let list = move |all: Vec<Tagged<ReferenceTable>>| {
        let all = all.into_iter().map(|table| table.item).filter(|table| !table.deleted);
        let (own, others): (Vec<_>, Vec<_>) = all.partition(|table| Some(&table.owner) == username.as_ref());
        let row = move |ReferenceTable { name, .. }| view! { <GrantRow name=table_grant(&name) groups><Name kind=Kind::Table id=name /></GrantRow> };
        let closed = Vec::from_iter(
            others
                .iter()
                .filter(|table| !table.readable)
                .map(|table| format!("{} ({})", city.name_of(Kind::Table, &table.name), table.owner)),
        );
        view! {
            {(!own.is_empty()).then(|| view! {
                <Table headings=["Your table", "Who else may read it", "#Grant it to"]>{own.into_iter().map(row).collect_view()}</Table>
            })}
            {(!closed.is_empty()).then(|| view! { <p class="hint">"Ask their owners for: "{wording::list(closed)}</p> })}
        }
    };
    view! { <Loaded from=tables children=list /> }
}
