//! An edge's one-time token, and the command that uses it.

use chrono::{DateTime, Utc};
use citypro_model::api::{EnrolmentToken, NewEdge};
use leptos::prelude::*;
use serde::{Deserialize, Serialize};

use crate::api::{self, Reply};
use crate::city::City;
use crate::ui::{CopyBox, Notice, Problem, Task};

/// The core shows the token only once.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    edge: NewEdge,
    token: String,
    expires_at: DateTime<Utc>,
}

impl Invitation {
    pub async fn make(edge: NewEdge) -> Reply<Self> {
        let EnrolmentToken { token, expires_at } = api::post("edges", &edge).await?;
        Ok(Self { edge, token, expires_at })
    }
}

/// `citypro edge VERB URL TOKEN`, and then `flags`. Once the token has expired, it offers a new one instead.
#[component]
pub fn EdgeCommand(
    invitation: RwSignal<Option<Invitation>>,
    verb: &'static str,
    #[prop(optional, into)] flags: Signal<String>,
) -> impl IntoView {
    let (city, task) = (expect_context::<City>(), Task::default());
    let has_expired = Memo::new(move |_| invitation.read().iter().any(|own| own.expires_at <= city.now.get()));
    move || {
        let Invitation { edge, token, expires_at } = invitation.get()?;
        let end = city.date_and_time(expires_at);
        if has_expired.get() {
            let renew = move |_| task.run(Invitation::make(edge.clone()), move |new| invitation.set(Some(new)));
            return Some(
                view! {
                    <Notice tone="warning">
                        "The command's token expired on "{end}". "
                        <button class="link" disabled=task.is_busy on:click=renew>"Make a new token"</button>
                    </Notice>
                    <Problem text=task.problem />
                }
                .into_any(),
            );
        }
        let start = format!("citypro edge {verb} {} {token}", window().location().origin().unwrap_or_default());
        let text = Signal::derive(move || format!("{start} {}", flags.read()).trim_end().to_owned());
        Some(view! { <CopyBox text /><p class="hint">"The token works once, until "{end}"."</p> }.into_any())
    }
}
