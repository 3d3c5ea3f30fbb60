//! The control room: the queue, the map, and a panel for whatever is picked from either.

mod events;
mod keys;
mod nearby;
mod search;
mod view;

use leptos::prelude::*;
use leptos_router::components::Outlet;

pub use self::events::EventList;
pub use self::keys::{KeyHelp, on_key};
pub use self::nearby::NearbyPanel;
pub use self::search::{SearchBox, SearchPanel};
pub use self::view::{AlertTab, Drawing, Settings, View};
use crate::alerts::{Choices, Queue};
use crate::city::City;
use crate::map::{MapPane, Period};
use crate::ui::Icon;

#[component]
pub fn ControlRoom() -> impl IntoView {
    let view = View::new();
    provide_context(view);
    provide_context(Period::new(expect_context::<City>(), view));
    provide_context(Choices::load());
    view! { <main class="control-room"><Queue /><MapPane /><Outlet /></main> }
}

#[component]
pub fn Panel(label: &'static str, children: Children) -> impl IntoView {
    let view = expect_context::<View>();
    on_key(&["Escape"], move |_| view.open("/", |_| ()));
    view! {
        <aside class="panel" aria-label=label>
            <a class="icon-button close" href=move || view.href("/", |_| ()) aria-label="Close">
                <Icon name="close" />
            </a>
            {children()}
        </aside>
    }
}
