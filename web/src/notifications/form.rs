//! Adding or changing one route.

use citypro_model::api::{Account, Area, Destination, NotificationRoute, RouteSettings, Tagged};
use leptos::prelude::*;

use crate::alerts::Choices;
use crate::session::CurrentSession;
use crate::ui::{
    CheckField, ConflictNotice, DraftNotice, Edit, Fetched, Form, FormDraft, SelectField, Task, TextField,
};
use crate::{api, wording};

#[component]
pub fn RouteForm(
    route: Option<Tagged<NotificationRoute>>,
    on_saved: UnsyncCallback<NotificationRoute>,
) -> impl IntoView {
    let (task, zones) = (Task::default(), expect_context::<Choices>().zone_options());
    let edit = Edit::new("route", "notification-routes", route.as_ref());
    let (name, settings) = route.map(|route| (route.item.name, route.item.settings)).unzip();
    let draft = FormDraft::new(format!("route/{}", name.as_deref().unwrap_or_default()));
    let (is_new, name) = (name.is_none(), draft.field("name", name.unwrap_or_default()));
    let RouteSettings { to, reader, rules, severity, area, escalations_only } =
        settings.unwrap_or_else(|| RouteSettings {
            to: Destination::Webhook(String::new()),
            reader: untrack(|| expect_context::<CurrentSession>().username()).unwrap_or_default(),
            rules: Default::default(),
            severity: None,
            area: None,
            escalations_only: false,
        });
    let (is_mail, address) = match to {
        Destination::Webhook(url) => (false, url),
        Destination::Email(addresses) => (true, addresses.join(", ")),
    };
    let (is_mail, address) = (draft.field("is_mail", is_mail), draft.field("address", address));
    let circle = area
        .clone()
        .filter(|area| matches!(area, Area::Circle { .. }))
        .map(|area| (Some(area.clone()), wording::area(&area)));
    let areas = Signal::derive(move || {
        Vec::from_iter(zones.get().into_iter().map(|(zone, label)| (zone.map(Area::Zone), label)).chain(circle.clone()))
    });
    let (reader, rules) = (draft.field("reader", reader), draft.field("rules", Vec::from_iter(rules).join(", ")));
    let (severity, area, escalations_only) = (
        draft.field("severity", severity),
        draft.field("area", area),
        draft.field("escalations_only", escalations_only),
    );
    let users = Fetched::<Vec<Account>>::new(|| api::list("users", ()));
    let readers = Signal::derive(move || {
        Vec::from_iter(users.value.read().iter().flatten().map(|user| (user.username.clone(), user.username.clone())))
    });
    let submit = move || {
        let settings = RouteSettings {
            to: if is_mail.get() {
                Destination::Email(wording::items(&address.read()).collect())
            } else {
                Destination::Webhook(address.get())
            },
            reader: reader.get(),
            rules: wording::items(&rules.read()).collect(),
            severity: severity.get(),
            area: area.get(),
            escalations_only: escalations_only.get(),
        };
        let saving = edit.put::<NotificationRoute, _>(name.read().trim().to_owned(), (), settings);
        task.run(draft.saving(saving), move |saved| saved.into_iter().for_each(|route| on_saved.run(route)));
    };
    view! {
        <Form task submit="Save" on_submit=submit>
            <DraftNotice draft />
            <div class="columns">
                {is_new.then(|| view! { <TextField label="Name" value=name required=true /> })}
                <SelectField label="Send by" value=is_mail
                    options=vec![(false, "Webhook".to_owned()), (true, "E-mail".to_owned())] />
            </div>
            {move || match is_mail.get() {
                true => view! {
                    <TextField label="Addresses" value=address required=true hint="With commas between." />
                },
                false => view! {
                    <TextField label="URL" kind="url" value=address required=true placeholder="https://" />
                },
            }}
            <TextField label="Rules" value=rules placeholder="Every rule" hint="Their names, with commas between." />
            <div class="columns">
                <SelectField label="Severity" value=severity options=Choices::severity_options() />
                <SelectField label="Area" value=area options=areas />
            </div>
            <SelectField label="Only alerts that are granted to" value=reader options=readers />
            <CheckField label="Only when nobody has acknowledged in time" value=escalations_only />
            <ConflictNotice edit save=submit />
        </Form>
    }
}
