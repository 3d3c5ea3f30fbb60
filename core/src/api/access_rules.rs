//! Which roles may call which route. The OpenAPI description is the only statement of this, and is what is enforced.
//!
//! A route lists its roles as alternatives: `security(("token" = ["operator"]), ("token" = ["analyst"]))`.
//! `security(("token" = []))` admits whoever is signed in, and `security(())` anyone. Which agency's or which feed's
//! things a user may then touch is the route's own check.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use axum::http::Method;
use citypro_model::api::Role;
use serde::Deserialize;
use utoipa::openapi::OpenApi;

use crate::error::{Error, Result};

#[derive(Deserialize)]
struct Requirement {
    #[serde(default)]
    token: BTreeSet<Role>,
}

/// By method and path.
pub struct AccessRules(HashMap<(String, String), Vec<Requirement>>);

impl AccessRules {
    /// A rule that cannot be understood is left out, which closes its route.
    pub fn stated_in(description: &OpenApi) -> Self {
        type Paths = BTreeMap<String, BTreeMap<String, serde_json::Value>>;
        let paths: Paths =
            serde_json::to_value(&description.paths).and_then(serde_json::from_value).unwrap_or_default();
        let mut rules = HashMap::new();
        for (path, operations) in paths {
            for (method, operation) in operations {
                if let Ok(alternatives) = Vec::deserialize(&operation["security"]) {
                    rules.insert((method.to_uppercase(), path.clone()), alternatives);
                }
            }
        }
        Self(rules)
    }

    pub fn admit(&self, method: &Method, path: &str, roles: &BTreeSet<Role>) -> Result<()> {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        let alternatives = self.0.get(&(method.to_string(), path.to_owned())).ok_or_else(|| {
            Error::Forbidden(format!("{method} {path} states no `security` rule, so it is closed to everyone"))
        })?;
        if alternatives.iter().any(|needed| needed.token.is_subset(roles)) {
            return Ok(());
        }
        let names = alternatives.iter().flat_map(|needed| &needed.token).map(|role| format!("`{role}`"));
        Err(Error::Forbidden(format!("this needs the role {}", Vec::from_iter(names).join(" or "))))
    }
}
