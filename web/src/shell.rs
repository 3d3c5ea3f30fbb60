//! The frame around every page, and the address of each.

use citypro_model::api::Role;
use leptos::prelude::*;
use leptos::task::spawn_local;
use leptos_router::components::{Outlet, ParentRoute, Redirect, Route, Router, Routes};
use leptos_router::hooks::{use_location, use_navigate};
use leptos_router::{NavigateOptions, path};

use crate::account::AccountPage;
use crate::administration::{AdministrationPage, Agencies, Groups, Users};
use crate::agency::{AgencyPage, Approvals, ConnectorPage, Grants};
use crate::alerts::{AlertPanel, Alerts, HandoverPage, SilencesPage, UrgentBanner};
use crate::audit::{AuditLog, AuditPage, AuditReport};
use crate::city::City;
use crate::cluster::ClusterPage;
use crate::edges::Edges;
use crate::feeds::{FeedPage, FeedSummary, FeedsPage};
use crate::notifications::NotificationsPage;
use crate::query::{CatalogPage, Draft, QueryPage, TablePage};
use crate::readings::{AllReaders, Readers};
use crate::reports::ReportsPage;
use crate::room::{ControlRoom, NearbyPanel, SearchPanel};
use crate::rules::{RuleAlertsPage, RulePage, RulesPage, ZonesPage};
use crate::session::CurrentSession;
use crate::setup::SetupPage;
use crate::ui::{Badge, Empty, Icon, claim_drafts, clear_drafts};
use crate::{api, browser, wording};

/// The navigation: each page's address, its label, and the roles that it is for. People start on their first.
const PAGES: &[(&str, &str, &[Role])] = &[
    ("/", "Control room", &[Role::Operator]),
    ("/query", "Query", &[Role::Analyst]),
    ("/agency", "Agency", &[Role::AgencyAdministrator]),
    ("/feeds", "Feeds", &[Role::Operator, Role::Analyst, Role::AgencyAdministrator, Role::Administrator]),
    ("/rules", "Rules", &[Role::Operator, Role::Analyst, Role::AgencyAdministrator]),
    ("/admin", "Admin", &[Role::Administrator]),
    ("/notifications", "Notifications", &[Role::Administrator]),
    ("/audit", "Audit", &[Role::Auditor]),
    ("/cluster", "Cluster", &[Role::Analyst, Role::Administrator]),
];

fn pages_for(session: CurrentSession) -> impl Iterator<Item = (&'static str, &'static str)> {
    let is_theirs = move |roles: &[Role]| roles.iter().any(|&role| session.has(role));
    PAGES.iter().filter(move |(.., roles)| is_theirs(roles)).map(|&(href, label, _)| (href, label))
}

#[component]
pub fn Shell() -> impl IntoView {
    let session = expect_context::<CurrentSession>();
    claim_drafts(&untrack(|| session.username()).unwrap_or_default());
    let (city, alerts) = (City::start(session), Alerts::start(session));
    provide_context(city);
    provide_context(alerts);
    provide_context(Draft::default());
    Effect::new(move || match alerts.summary.read().as_ref().map(|summary| summary.waiting) {
        Some(open @ 1..) => document().set_title(&format!("({open}) CityPro")),
        _ => document().set_title("CityPro"),
    });
    on_cleanup(|| document().set_title("CityPro"));
    let nowhere =
        || view! { <main class="page"><Empty title="There is no such page" hint="Choose one above." /></main> };
    view! {
        <Router>
            <div class="shell">
                <TopBar />
                <Outage />
                <Landing />
                <UrgentBanner />
                <Routes fallback=nowhere>
                    <ParentRoute path=path!("") view=Home>
                        <Route path=path!("") view=|| () />
                        <Route path=path!("alerts/:id") view=AlertPanel />
                        <Route path=path!("nearby") view=NearbyPanel />
                        <Route path=path!("search") view=SearchPanel />
                    </ParentRoute>
                    <Route path=path!("handover") view=HandoverPage />
                    <Route path=path!("silences") view=SilencesPage />
                    <Route path=path!("notifications") view=NotificationsPage />
                    <Route path=path!("cluster") view=ClusterPage />
                    <Route path=path!("feeds") view=FeedsPage />
                    <Route path=path!("feeds/:name") view=FeedPage />
                    <Route path=path!("account") view=AccountPage />
                    <AnalystRoutes />
                    <OversightRoutes />
                </Routes>
            </div>
        </Router>
    }
}

#[component(transparent)]
fn AnalystRoutes() -> impl leptos_router::MatchNestedRoutes + Clone {
    view! {
        <ParentRoute path=path!("") view=Outlet>
            <Route path=path!("query/:name?") view=QueryPage />
            <Route path=path!("catalog") view=CatalogPage />
            <Route path=path!("catalog/:name") view=TablePage />
            <Route path=path!("reports") view=ReportsPage />
            <Route path=path!("rules") view=RulesPage />
            <Route path=path!("rules/:name") view=RulePage />
            <Route path=path!("rules/:name/alerts") view=RuleAlertsPage />
            <Route path=path!("new-rule") view=RulePage />
            <Route path=path!("zones") view=ZonesPage />
        </ParentRoute>
    }
    .into_inner()
}

#[component(transparent)]
fn OversightRoutes() -> impl leptos_router::MatchNestedRoutes + Clone {
    view! {
        <ParentRoute path=path!("") view=Outlet>
            <Route path=path!("setup") view=SetupPage />
            <Route path=path!("connect") view=ConnectorPage />
            <ParentRoute path=path!("agency") view=AgencyPage>
                <Route path=path!("") view=Approvals />
                <Route path=path!("grants") view=Grants />
                <Route path=path!("readers") view=Readers />
                <Route path=path!("edges") view=Edges />
            </ParentRoute>
            <ParentRoute path=path!("admin") view=AdministrationPage>
                <Route path=path!("") view=Users />
                <Route path=path!("groups") view=Groups />
                <Route path=path!("agencies") view=Agencies />
                <Route path=path!("edges") view=Edges />
            </ParentRoute>
            <ParentRoute path=path!("audit") view=AuditPage>
                <Route path=path!("") view=AuditLog />
                <Route path=path!("readers") view=AllReaders />
                <Route path=path!("report") view=AuditReport />
            </ParentRoute>
        </ParentRoute>
    }
    .into_inner()
}

#[component]
fn Home() -> impl IntoView {
    match pages_for(expect_context()).next() {
        Some(("/", _)) => view! { <ControlRoom /> }.into_any(),
        Some((path, _)) => {
            view! { <Redirect path options=NavigateOptions { replace: true, ..Default::default() } /> }.into_any()
        }
        None => {
            let hint = "An administrator can give you a role.";
            view! { <main class="page"><Empty title="There is nothing for you here yet" hint /></main> }.into_any()
        }
    }
}

/// Takes the administrator of an empty city to its guide, once, unless they came for a page of their choice.
#[component]
fn Landing() -> impl IntoView {
    let (city, session) = (expect_context::<City>(), expect_context::<CurrentSession>());
    let (path, navigate) = (use_location().pathname, use_navigate());
    if !session.has(Role::Administrator) || path.get_untracked() != "/" {
        return;
    }
    let is_known = Memo::new(move |_| city.info.read().is_some());
    Effect::new(move || {
        let is_at_home = || pages_for(session).next().is_some_and(|(home, _)| *path.read() == home);
        if is_known.get() && untrack(|| is_at_home() && city.has_no_feeds() && !city.has_ground()) {
            untrack(|| navigate("/setup", NavigateOptions { replace: true, ..Default::default() }));
        }
    });
}

#[component]
fn TopBar() -> impl IntoView {
    let (city, session) = (expect_context::<City>(), expect_context::<CurrentSession>());
    let identity = Memo::new(move |_| city.info.read().as_ref().map(|info| (info.name.clone(), info.simulated)));
    let path = use_location().pathname;
    let link = move |(href, label): (&'static str, &'static str)| {
        let is_current = move || match path.read().split('/').nth(1).unwrap_or_default() {
            "alerts" | "handover" | "nearby" | "search" | "silences" => href == "/",
            "catalog" | "reports" => href == "/query",
            "new-rule" | "zones" => href == "/rules",
            "setup" => href == "/admin",
            "connect" => href == "/agency",
            section => href.split('/').nth(1) == Some(section),
        };
        view! { <a href=href aria-current=move || is_current().then_some("page")>{label}</a> }
    };
    // On a phone, not all of the pages are in sight.
    Effect::new(move || path.with(|_| request_animation_frame(browser::reveal_current_page)));
    let sign_out = move |_| {
        spawn_local(async move {
            match api::with_timeout(api::sign_out()).await {
                Err(error) if !error.is_signed_out() => city.outage.set(Some(error)),
                _ => {
                    clear_drafts();
                    session.forget();
                }
            }
        });
    };
    view! {
        <header class="top-bar">
            <a class="brand" href="/"><Icon name="logo" />"CityPro"</a>
            {move || identity.get().map(|(name, simulated)| view! {
                <h1><bdi>{name}</bdi>{simulated.then(|| view! { <Badge tone="accent" text="Simulated" /> })}</h1>
            })}
            <nav aria-label="Pages">{pages_for(session).map(link).collect_view()}</nav>
            {pages_for(session).any(|(href, _)| href == "/feeds").then(|| view! { <FeedSummary /> })}
            <time class="clock">
                {move || identity.read().is_some().then(|| city.format(city.now.get(), "%H:%M:%S %Z"))}
            </time>
            <div class="account">
                <a class="user" href="/account" title="Your account"><bdi>{move || session.username()}</bdi></a>
                <button class="icon-button" aria-label="Switch theme" title="Switch theme"
                    on:click=|_| browser::switch_theme()>
                    <Icon name="theme" />
                </button>
                <button class="icon-button" aria-label="Sign out" title="Sign out" on:click=sign_out>
                    <Icon name="sign-out" />
                </button>
            </div>
        </header>
    }
}

#[component]
fn Outage() -> impl IntoView {
    let city = expect_context::<City>();
    let message = Memo::new(move |_| {
        let since = city
            .info
            .read()
            .as_ref()
            .map(|info| format!(" What you see is as of {}.", city.format(info.now, "%H:%M:%S")));
        city.outage
            .get()
            .map(|error| format!("{}{} Trying again…", wording::plain(&error.to_string()), since.unwrap_or_default()))
    });
    move || message.get().map(|message| view! { <p class="outage" role="alert"><Icon name="warning" />{message}</p> })
}
