//! Pages, and what divides them.

use leptos::prelude::*;
use leptos_router::hooks::use_location;

/// `actions` stand beside the title: `actions=move || view! { <button …> }`.
#[component]
pub fn Page(
    #[prop(into)] title: Signal<String>,
    #[prop(into)] hint: Signal<String>,
    #[prop(optional, into)] actions: ViewFnOnce,
    children: Children,
) -> impl IntoView {
    view! {
        <main class="page" tabindex="0">
            <header class="heading">
                <div><h2><bdi>{title}</bdi></h2><p class="hint">{hint}</p></div>
                <div class="row">{actions.run()}</div>
            </header>
            {children()}
        </main>
    }
}

/// A card with a heading.
#[component]
pub fn Section(
    #[prop(into)] title: String,
    #[prop(optional, into)] actions: ViewFnOnce,
    children: Children,
) -> impl IntoView {
    view! {
        <section class="card section stack">
            <header class="heading"><h3><bdi>{title}</bdi></h3><div class="row">{actions.run()}</div></header>
            {children()}
        </section>
    }
}

/// `children` are its `<tr>`s. A heading that starts with `#` is of numbers, whose cells take the class `number`.
#[component]
pub fn Table<S: AsRef<str>>(headings: impl IntoIterator<Item = S>, children: Children) -> impl IntoView {
    let headings = headings.into_iter().map(|heading| {
        let (text, is_number) =
            heading.as_ref().strip_prefix('#').map_or((heading.as_ref(), false), |text| (text, true));
        view! { <th scope="col" class:number=is_number>{text.to_owned()}</th> }
    });
    let headings = headings.collect_view();
    view! {
        <div class="card table" tabindex="0">
            <table><thead><tr>{headings}</tr></thead><tbody>{children()}</tbody></table>
        </div>
    }
}

/// One of a few ways to see the same thing. Views that deserve an address take [`LinkTabs`].
#[component]
pub fn Tabs<T: Copy + PartialEq + Send + Sync + 'static>(
    label: &'static str,
    chosen: RwSignal<T>,
    options: impl IntoIterator<Item = (T, &'static str)>,
) -> impl IntoView {
    let tabs = options.into_iter().map(|(own, text)| {
        let is_chosen = move || (chosen.get() == own).to_string();
        view! { <button type="button" aria-pressed=is_chosen on:click=move |_| chosen.set(own)>{text}</button> }
    });
    let tabs = tabs.collect_view();
    view! { <div class="tabs" role="group" aria-label=label>{tabs}</div> }
}

/// `links` are paths with their labels.
#[component]
pub fn LinkTabs<S: Into<String>>(
    label: &'static str,
    links: impl IntoIterator<Item = (S, &'static str)>,
) -> impl IntoView {
    let path = use_location().pathname;
    let links = Vec::from_iter(links.into_iter().map(|(href, text)| (href.into(), text)));
    let hrefs = StoredValue::new(Vec::<String>::from_iter(links.iter().map(|(href, _)| String::clone(href))));
    // The longest address that the page's own starts with.
    let is_current = move |href: &String| {
        hrefs.read_value().iter().filter(|href| path.read().starts_with(*href)).max_by_key(|href| href.len())
            == Some(href)
    };
    let tabs = links.into_iter().map(|(href, text)| {
        view! { <a href=href.clone() aria-current=move || is_current(&href).then_some("page")>{text}</a> }
    });
    let tabs = tabs.collect_view();
    view! { <nav class="tabs" aria-label=label>{tabs}</nav> }
}
