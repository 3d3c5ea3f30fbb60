//! Whether a dataset's policy allows a request. These are pure functions.

use std::collections::VecDeque;

use citypro_model::dataset::{Policy, Rate};
use citypro_model::question::{Asker, Refusal};
use citypro_model::selection::Selection;
use citypro_model::time::MICROS_PER_SECOND;

pub fn admit_asker(policy: &Policy, asker: &Asker) -> Result<(), Refusal> {
    if let Some(roles) = policy.roles.as_ref().filter(|roles| !roles.iter().any(|role| asker.roles.contains(role))) {
        let roles = Vec::from_iter(roles.iter().map(|role| format!("`{role}`")));
        return Err(Refusal::Policy(format!("it needs the role {}", roles.join(" or "))));
    }
    let stated = asker.purpose.trim().to_lowercase();
    let covers = |allowed: &String| {
        stated.strip_prefix(&allowed.trim().to_lowercase()).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    };
    match &policy.purposes {
        _ if stated.is_empty() => Err(Refusal::Policy("it needs a purpose".into())),
        Some(purposes) if !purposes.iter().any(covers) => {
            Err(Refusal::Policy(format!("the purpose must start with one of these: {}", purposes.join("; "))))
        }
        _ => Ok(()),
    }
}

/// `exposed` are the dataset's columns that the policy lets out. One that is hidden cannot be tested either, and
/// gets the same answer as one that does not exist.
pub fn admit_selection(policy: &Policy, exposed: &[&str], selection: &Selection) -> Result<(), Refusal> {
    if let Some(column) = selection.columns_read().into_iter().find(|column| !exposed.contains(column)) {
        return Err(Refusal::Policy(format!("it does not offer the column {column:?}")));
    }
    let Some(required) = &policy.required_filter else { return Ok(()) };
    let advice = match selection.values_named(&required.columns) {
        Some(named) if named <= required.max_values.get() as usize => return Ok(()),
        Some(named) => format!("and this names {named}"),
        None => "so name what you want with = or IN, or by a join".to_owned(),
    };
    Err(Refusal::Policy(format!("it can be asked only {}, {advice}", required.describe())))
}

/// When each recent request was admitted.
#[derive(Debug, Default)]
pub struct RateLimiter(VecDeque<i64>);

impl RateLimiter {
    pub fn admit(&mut self, Rate { requests, per }: Rate, now: i64) -> Result<(), Refusal> {
        // A clock that has been put back must not shut everyone out until it catches up.
        self.0.retain(|at| *at <= now && now.saturating_sub(*at) < per.micros());
        match self.0.front().filter(|_| self.0.len() >= requests.get() as usize) {
            Some(oldest) => {
                let seconds = (per.micros() - (now - oldest)) / MICROS_PER_SECOND + 1;
                Err(Refusal::TooOften(format!("it takes {requests} requests in {per}; ask again in {seconds} s")))
            }
            None => {
                self.0.push_back(now);
                Ok(())
            }
        }
    }
}
