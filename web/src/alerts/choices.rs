//! The rules, zones and severities that a filter, a silence or a route can name.

use citypro_model::api::{PLATFORM_RULES, Rule, Severity, Zone};
use leptos::prelude::*;

use crate::city::City;
use crate::ui::Fetched;
use crate::{api, wording};

/// For a [`SelectField`](crate::ui::SelectField). The first stands for any.
type Options<T> = Signal<Vec<(Option<T>, String)>>;

#[derive(Clone, Copy)]
pub struct Choices {
    pub rules: Fetched<Vec<Rule>>,
    pub zones: Fetched<Vec<Zone>>,
}

fn or_any<T>(any: &str, options: impl Iterator<Item = (T, String)>) -> Vec<(Option<T>, String)> {
    std::iter::once((None, any.to_owned())).chain(options.map(|(value, label)| (Some(value), label))).collect()
}

impl Choices {
    pub fn load() -> Self {
        let rules = Fetched::new(|| api::list("rules", ())).every(std::time::Duration::from_secs(30));
        let city = expect_context::<City>();
        let layers = Memo::new(move |_| city.info.read().as_ref().map(|info| info.layers.clone()).unwrap_or_default());
        Self { rules, zones: Fetched::new(move || layers.with(|_| api::list("zones", ()))) }
    }

    pub fn rule_options(self) -> Options<String> {
        let names =
            Memo::new(move |_| Vec::from_iter(self.rules.value.read().iter().flatten().map(|rule| rule.name.clone())));
        Signal::derive(move || {
            let names = names.get().into_iter().chain(PLATFORM_RULES.map(str::to_owned));
            or_any("Any rule", names.map(|name| (name.clone(), wording::rule(&name))))
        })
    }

    pub fn zone_options(self) -> Options<String> {
        Signal::derive(move || {
            or_any(
                "Anywhere",
                self.zones.value.read().iter().flatten().map(|zone| (zone.name.clone(), zone.name.clone())),
            )
        })
    }

    pub fn severity_options() -> Options<Severity> {
        let options = [(Severity::Warning, "Warning or worse".to_owned()), (Severity::Critical, "Critical".to_owned())];
        or_any("Any severity", options.into_iter()).into()
    }
}
