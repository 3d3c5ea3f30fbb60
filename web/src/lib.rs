//! The dashboard. It runs in the browser, and knows the platform only through the public API.
//!
//! Modules are named by subject. One that keeps state has a small `Copy` store, which [`shell`] starts once someone has
//! signed in and hands down as context. Signing out drops every store, and the tasks that feed them.
#![cfg(target_arch = "wasm32")]

mod account;
mod administration;
mod agency;
mod alerts;
pub mod api;
mod audit;
mod browser;
mod city;
mod cluster;
mod edges;
mod feeds;
mod grants;
mod invitation;
mod life_cycle;
mod loads;
mod map;
mod notifications;
mod purpose;
mod query;
mod readings;
mod reports;
mod room;
mod rules;
mod second_factor;
mod session;
mod setup;
mod shell;
mod trends;
pub mod ui;
mod wording;

use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| leptos::logging::error!("{panic}")));
    if let Some(splash) = leptos::prelude::document().get_element_by_id("splash") {
        splash.remove();
    }
    leptos::mount::mount_to_body(session::RequireSession);
}
