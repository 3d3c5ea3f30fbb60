//! A contract's fields, for review. Each edit rewrites the contract, which is the one thing that is kept.

use citypro_model::Contract;
use citypro_model::contract::{Field, FieldType};
use leptos::prelude::*;

use crate::ui::{SelectField, Table, TextField};
use crate::wording;

const TYPES: [(FieldType, &str); 7] = [
    (FieldType::Text, "Text"),
    (FieldType::Int, "Whole number"),
    (FieldType::Float, "Number"),
    (FieldType::Decimal, "Exact decimal"),
    (FieldType::Bool, "Yes or no"),
    (FieldType::Timestamp, "Time"),
    (FieldType::Point, "Place"),
];

#[derive(Clone, Copy, PartialEq)]
enum Privacy {
    Open,
    Pseudonym,
    /// A pseudonym that is the same however the number is spelt.
    Phone,
    Coarse,
    LeftOut,
}

#[derive(Clone)]
struct FieldForm {
    loaded: Field,
    name: RwSignal<String>,
    kind: RwSignal<FieldType>,
    privacy: RwSignal<Privacy>,
}

impl FieldForm {
    fn new(field: Field) -> Self {
        let privacy = match (&field.pseudonym, &field.coarsen) {
            (Some(_), _) if field.phone_country.is_some() => Privacy::Phone,
            (Some(_), _) => Privacy::Pseudonym,
            (_, Some(_)) => Privacy::Coarse,
            _ => Privacy::Open,
        };
        Self {
            name: RwSignal::new(field.name.clone()),
            kind: RwSignal::new(field.kind),
            privacy: RwSignal::new(privacy),
            loaded: field,
        }
    }

    /// `key` names the secret of a new pseudonym.
    fn field(&self, key: &str, calling_code: &str) -> Option<Field> {
        let (name, kind, loaded) = (self.name.get().trim().to_owned(), self.kind.get(), self.loaded.clone());
        // A setting for one type makes no sense for another.
        let base = if kind == loaded.kind {
            loaded.clone()
        } else {
            Field { sql: loaded.sql.clone(), ..Field::new("", kind) }
        };
        let from = if name == loaded.name || loaded.sql.is_some() { loaded.from.clone() } else { loaded.columns() };
        let plain = Field { name, from, pseudonym: None, phone_country: None, coarsen: None, ..base.clone() };
        let size = if kind == FieldType::Point { "500m" } else { "1h" };
        match self.privacy.get() {
            Privacy::Open => Some(plain),
            Privacy::Pseudonym => Some(Field { pseudonym: base.pseudonym.or(Some(key.into())), ..plain }),
            Privacy::Phone => Some(Field {
                pseudonym: base.pseudonym.or(Some(key.into())),
                // No code is one that the contract refuses, and says what is wanted.
                phone_country: Some(calling_code.trim().trim_start_matches('+').parse().unwrap_or(0)),
                ..plain
            }),
            Privacy::Coarse => Some(Field { coarsen: base.coarsen.or(Some(size.into())), ..plain }),
            Privacy::LeftOut => None,
        }
    }
}

/// Starts from `loaded`, and writes each edit to `contract`.
#[component]
pub fn ContractForm(loaded: Contract, contract: RwSignal<Option<Contract>>) -> impl IntoView {
    let forms = StoredValue::new(Vec::from_iter(loaded.fields.iter().cloned().map(FieldForm::new)));
    let (feed, zone, time) = (
        RwSignal::new(loaded.feed.clone()),
        RwSignal::new(loaded.timezone().name().to_owned()),
        RwSignal::new(loaded.time_index()),
    );
    let stated_code = loaded.fields.iter().find_map(|field| field.phone_country).filter(|code| *code != 0);
    let calling_code = RwSignal::new(stated_code.map(|code| code.to_string()).unwrap_or_default());
    let has_phones = move || forms.read_value().iter().any(|form| form.privacy.get() == Privacy::Phone);
    let edited = move || {
        let (feed, forms) = (feed.get().trim().to_owned(), forms.read_value());
        let fields = Vec::from_iter(forms.iter().map(|form| form.field(&feed, &calling_code.read())));
        let renamed = |name: &String| Some(fields[loaded.field_index(name)?].as_ref()?.name.clone());
        Contract {
            time: time.get().and_then(|place| Some(fields[place].as_ref()?.name.clone())),
            // Part of a key would take different rows for repeats.
            key: loaded.key.iter().map(renamed).collect::<Option<_>>().unwrap_or_default(),
            incident: loaded.incident.as_ref().and_then(renamed),
            timezone: zone.read().parse().ok(),
            fields: fields.into_iter().flatten().collect(),
            feed,
            ..loaded.clone()
        }
    };
    Effect::watch(edited, move |edited, _, _| contract.set(Some(edited.clone())), false);
    let times = Signal::derive(move || {
        let forms =
            forms.get_value().into_iter().enumerate().filter(|(_, form)| form.kind.get() == FieldType::Timestamp);
        Vec::from_iter(
            [(None, "Choose one".to_owned())]
                .into_iter()
                .chain(forms.map(|(place, form)| (Some(place), form.name.get()))),
        )
    });
    let row = move |FieldForm { loaded, name, kind, privacy }| {
        let choices = Signal::derive(move || {
            let masks: &[_] = match kind.get() {
                FieldType::Text => {
                    &[(Privacy::Pseudonym, "Only as a pseudonym"), (Privacy::Phone, "As a phone number's pseudonym")]
                }
                FieldType::Point => &[(Privacy::Coarse, "Only to 500 m")],
                FieldType::Timestamp => &[(Privacy::Coarse, "Only to the hour")],
                _ => &[],
            };
            let choices = [&[(Privacy::Open, "As it is")], masks, &[(Privacy::LeftOut, "Never")]].concat();
            Vec::from_iter(choices.into_iter().map(|(privacy, text)| (privacy, text.to_owned())))
        });
        // A private field must never become an open one because its type changed.
        let keep_private = move |_: &FieldType, _: Option<&FieldType>, _: Option<()>| {
            if !choices.read_untracked().iter().any(|(choice, _)| *choice == privacy.get_untracked()) {
                privacy.set(Privacy::LeftOut);
            }
        };
        Effect::watch(move || kind.get(), keep_private, false);
        // Masking a place would hide nothing while its latitude and longitude left as fields of their own.
        let sources = loaded.columns();
        let hide_copies = move |own: &Privacy, _: Option<&Privacy>, _: Option<()>| {
            for other in forms.read_value().iter().filter(|_| *own != Privacy::Open) {
                let is_copy = other.loaded.columns().iter().any(|column| sources.contains(column));
                if is_copy && other.privacy.get_untracked() == Privacy::Open {
                    other.privacy.set(Privacy::LeftOut);
                }
            }
        };
        Effect::watch(move || privacy.get(), hide_copies, false);
        let columns = Vec::from_iter(loaded.columns().iter().map(ToString::to_string)).join(", ");
        view! {
            <tr class="unlabelled">
                <td title=format!("From {columns}")><TextField label=format!("Name of {}", loaded.name) value=name required=true /></td>
                <td><SelectField label=format!("Type of {}", loaded.name) value=kind options=Vec::from(TYPES.map(|(kind, text)| (kind, text.to_owned()))) /></td>
                <td><SelectField label=format!("How {} leaves", loaded.name) value=privacy options=choices /></td>
            </tr>
        }
    };
    view! {
        <div class="columns narrow">
            <TextField label="Feed" value=feed required=true />
            <SelectField label="Event time" value=time options=times />
            <SelectField label="Times are in" value=zone options=wording::time_zones() />
        </div>
        <div class="dense"><Table headings=["Field", "Type", "It leaves the agency"]>{forms.get_value().into_iter().map(row).collect_view()}</Table></div>
        <Show when=has_phones>
            <TextField label="Calling code of its phone numbers" value=calling_code required=true placeholder="Such as 1, or 44"
                hint="With it, 4155550100 and (415) 555-0100 get one pseudonym. It cannot be changed later." />
        </Show>
    }
}
