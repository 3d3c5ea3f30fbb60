//! For an agency's administrators: what waits for them, who may read, who has, and their edges.

mod approvals;
mod connector;
mod contract;
mod differences;
mod grants;

use leptos::prelude::*;
use leptos_router::components::Outlet;

pub use self::approvals::Approvals;
pub use self::connector::ConnectorPage;
pub use self::grants::Grants;
use crate::session::CurrentSession;
use crate::ui::{Empty, LinkTabs, Page};
use crate::wording;

#[component]
pub fn AgencyPage() -> impl IntoView {
    let agencies =
        Vec::from_iter(expect_context::<CurrentSession>().agencies().iter().map(|agency| wording::name(agency)));
    if agencies.is_empty() {
        let hint = "An administrator can appoint you to one. If that was just done, reload this page.";
        return view! { <main class="page"><Empty title="You administer no agency" hint /></main> }.into_any();
    }
    let links = [
        ("/agency", "Approvals"),
        ("/agency/grants", "Grants"),
        ("/agency/readers", "Who asked"),
        ("/agency/edges", "Edges"),
    ];
    view! {
        <Page title="Agency" hint=format!("You decide what leaves {}, and who reads it.", agencies.join(", "))
            actions=|| view! { <a class="button primary" href="/connect">"Connect a feed"</a> }>
            <LinkTabs label="The agency's pages" links />
            <Outlet />
        </Page>
    }
    .into_any()
}
