//! For an agency's administrators: what waits for them, who may read, who has, and their edges.

mod approvals;
mod connector;
mod contract;
mod differences;
mod grants;

use citypro_model::api::Kind;
use leptos::prelude::*;
use leptos_router::components::Outlet;

pub use self::approvals::Approvals;
pub use self::connector::ConnectorPage;
pub use self::grants::Grants;
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Empty, LinkTabs, Page};
use crate::wording;

#[component]
pub fn AgencyPage() -> impl IntoView {
    let (city, agencies) = (expect_context::<City>(), expect_context::<CurrentSession>().agencies());
    if agencies.is_empty() {
        let hint = "An administrator can appoint you to one. If that was just done, reload this page.";
        return view! { <main class="page"><Empty title="You administer no agency" hint /></main> }.into_any();
    }
    let hint = Signal::derive(move || {
        let names = wording::list(agencies.iter().map(|agency| city.title_of(Kind::Agency, agency)));
        format!("You decide what leaves {names}, and who reads it.")
    });
    let links = [
        ("/agency", "Approvals"),
        ("/agency/grants", "Grants"),
        ("/agency/readers", "Who asked"),
        ("/agency/edges", "Edges"),
    ];
    view! {
        <Page title="Agency" hint
            actions=|| view! { <a class="button primary" href="/connect">"Connect a feed"</a> }>
            <LinkTabs label="The agency's pages" links />
            <Outlet />
        </Page>
    }
    .into_any()
}
