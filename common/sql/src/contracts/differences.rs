//! Every difference between two contracts, in plain words.

use std::collections::BTreeSet;

use citypro_model::Contract;
use citypro_model::api::Effect::{Changes, Destroys, LetsOut, Narrows};
use citypro_model::api::{Difference, Effect, HISTORY_DAYS};
use citypro_model::contract::Field;
use serde_json::Value;

use super::added_conditions;

/// Settings that only turn rows away, so that a change to one may let others out.
const CHECKS: [&str; 8] = ["allowed", "min", "max", "pattern", "required", "on_error", "nulls", "clock_skew"];

#[derive(Default)]
struct Differences {
    found: Vec<Difference>,
    /// How many rows the city has stored, if it has anything of the feed's to lose.
    stored: Option<u64>,
}

/// The gravest first. `stored` is how many rows the city holds, or nothing if it has no rows or alerts of the feed.
pub fn differences(old: &Contract, new: &Contract, stored: Option<u64>) -> Vec<Difference> {
    let mut all = Differences { stored, ..Differences::default() };
    all.of_retention(old, new);
    all.of_filter(old, new);
    for field in &new.fields {
        match old.fields.iter().find(|own| own.name == field.name) {
            Some(before) => all.of_field(before, field, new.identifies_rows(&field.name)),
            None => all.add(LetsOut, format!("The new field `{}` leaves the agency, {}.", field.name, form(field))),
        }
    }
    for field in old.fields.iter().filter(|field| new.field_index(&field.name).is_none()) {
        let kept = format!(" Its stored values are deleted in {HISTORY_DAYS} days, unless it is added again.");
        let kept = if stored.is_some() { kept.as_str() } else { "" };
        all.add(Narrows, format!("The field `{}` no longer leaves the agency.{kept}", field.name));
    }
    let shared = |own: &Contract, other: &Contract| {
        Vec::from_iter(
            own.fields.iter().map(|field| field.name.clone()).filter(|name| other.field_index(name).is_some()),
        )
    };
    if shared(old, new) != shared(new, old) {
        all.add(Changes, "The fields are in another order, and the first point among them places a row.".into());
    }
    let settings = [old, new].map(|contract| serde_json::to_value(contract).unwrap_or_default());
    all.of_settings("", settings, &["fields", "filter", "retention"]);
    all.found.sort_by_key(|difference| difference.effect);
    all.found
}

fn form(field: &Field) -> String {
    match (&field.pseudonym, &field.coarsen) {
        (Some(key), _) => format!("as a pseudonym under the key `{key}`"),
        (_, Some(size)) => format!("coarsened to {size}"),
        _ => "exactly as it is".into(),
    }
}

impl Differences {
    fn add(&mut self, effect: Effect, text: String) {
        self.found.push(Difference { effect, text });
    }

    /// `loss` says what becomes of what is stored.
    fn narrow(&mut self, text: String, loss: &str) {
        match self.stored {
            Some(rows) => self.add(
                Destroys,
                format!("{text} {loss} The city holds {rows} {} now.", if rows == 1 { "row" } else { "rows" }),
            ),
            None => self.add(Narrows, text),
        }
    }

    fn of_retention(&mut self, old: &Contract, new: &Contract) {
        let [before, after] = [old, new].map(|own| own.retention.map_or("good".into(), |span| span.to_string()));
        let text = format!("Rows are kept for {after}, where they were kept for {before}.");
        if new.retention.is_some_and(|new| old.retention.is_none_or(|old| new < old)) {
            self.narrow(
                text,
                "Every stored row that is older is deleted at once and for good, with what alerts show of it.",
            );
        } else if new.retention != old.retention {
            self.add(LetsOut, text);
        }
    }

    fn of_filter(&mut self, old: &Contract, new: &Contract) {
        let [before, after] = [old, new].map(|own| own.filter.as_deref().unwrap_or_default());
        match added_conditions(old, new) {
            _ if old.filter == new.filter => {}
            Some(added) if added.is_empty() => self.add(Changes, format!("The filter is written anew, as `{after}`.")),
            Some(added) => {
                let stay = "The others stay at the agency, and no rule sees them.";
                self.add(Narrows, format!("Only rows for which `{}` holds leave. {stay}", added.join(" AND ")));
            }
            None if after.is_empty() => self.add(LetsOut, format!("The filter `{before}` goes, so every row leaves.")),
            None => self.add(LetsOut, format!("The filter `{before}` becomes `{after}`, so other rows may leave.")),
        }
    }

    fn of_field(&mut self, old: &Field, new: &Field, identifies_rows: bool) {
        let text = format!("The field `{}` leaves {}, where it left {}.", new.name, form(new), form(old));
        if new.hides_more_than(old) && identifies_rows {
            self.add(Narrows, format!("{text} Stored rows keep theirs, since it tells them apart."));
        } else if new.hides_more_than(old) {
            let how = if new.pseudonym.is_some() { "emptied" } else { "coarsened too" };
            self.narrow(
                text,
                &format!("Its stored values are {how}, for good, and alerts that show it lose their values."),
            );
        } else if (&old.pseudonym, old.coarseness()) != (&new.pseudonym, new.coarseness()) {
            self.add(LetsOut, text);
        } else if old.coarsen != new.coarsen {
            self.add(Changes, text);
        }
        let settings = [old, new].map(|field| serde_json::to_value(field).unwrap_or_default());
        self.of_settings(&format!(" of the field `{}`", new.name), settings, &["pseudonym", "coarsen"]);
    }

    /// It goes by what the contract spells out, so a setting that is added later cannot be missed.
    fn of_settings(&mut self, owner: &str, [old, new]: [Value; 2], said: &[&str]) {
        let names =
            BTreeSet::from_iter([&old, &new].into_iter().filter_map(Value::as_object).flat_map(|own| own.keys()));
        for name in names.into_iter().filter(|name| old[name] != new[name] && !said.contains(&name.as_str())) {
            let [before, after] =
                [&old[name], &new[name]].map(|own| if own.is_null() { "not set".into() } else { own.to_string() });
            let text = format!("`{name}`{owner} is {after}, where it was {before}");
            match name.as_str() {
                "from" | "sql" => self.add(LetsOut, format!("{text}, so other values leave under that name.")),
                name if CHECKS.contains(&name) => {
                    self.add(LetsOut, format!("{text}, which changes what is turned away."))
                }
                _ => self.add(Changes, format!("{text}.")),
            }
        }
    }
}
