//! Editing what others edit too: versions, earlier forms, and what depends on a thing.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Account, ApiToken, CitySettings, Group, NotificationRoute, QueryReply, Rule, SavedQuery};

/// How long the earlier forms of a table or a saved query are kept, and so how long a deletion can be undone.
pub const HISTORY_DAYS: i64 = 30;

/// Something that can be edited, with its version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Tagged<T> {
    #[serde(flatten)]
    pub item: T,
    /// Send it, with its quotes, as `If-Match`. A `PUT` or a `DELETE` is then a 412 if someone has changed the item since.
    pub etag: String,
}

pub trait Editable {
    fn name(&self) -> &str;

    /// Whose it is, where two people may each have one of that name in the same list.
    fn owner(&self) -> Option<&str> {
        None
    }

    /// What a `PUT` sets, as its body spells that. The version follows these, and no counts or health.
    fn settings(&self) -> Value;
}

impl Editable for Account {
    fn name(&self) -> &str {
        &self.username
    }

    fn settings(&self) -> Value {
        json!({
            "roles": self.roles,
            "agencies": self.agencies,
            "openid": self.openid.as_deref().unwrap_or_default(),
            "disabled": self.disabled,
            "require_second_factor": self.require_second_factor,
        })
    }
}

impl Editable for CitySettings {
    fn name(&self) -> &str {
        "settings"
    }

    fn settings(&self) -> Value {
        json!(self)
    }
}

impl Editable for Group {
    fn name(&self) -> &str {
        &self.name
    }

    fn settings(&self) -> Value {
        json!({ "members": self.members, "openid_group": self.openid_group })
    }
}

impl Editable for ApiToken {
    fn name(&self) -> &str {
        &self.name
    }

    fn settings(&self) -> Value {
        json!({ "roles": self.roles, "feeds": self.feeds, "expires_at": self.expires_at })
    }
}

impl Editable for NotificationRoute {
    fn name(&self) -> &str {
        &self.name
    }

    fn settings(&self) -> Value {
        json!(self.settings)
    }
}

impl Editable for Rule {
    fn name(&self) -> &str {
        &self.name
    }

    fn settings(&self) -> Value {
        json!(self.settings)
    }
}

impl Editable for SavedQuery {
    fn name(&self) -> &str {
        &self.name
    }

    fn owner(&self) -> Option<&str> {
        Some(&self.owner)
    }

    fn settings(&self) -> Value {
        json!({ "sql": self.sql, "description": self.description, "shared": self.shared })
    }
}

/// An item of `GET /tables/{name}/history`, latest first: rows that the table held before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TableRevision {
    pub number: u32,
    pub rows: u64,
    /// Who replaced these rows, or deleted the table.
    pub replaced_by: String,
    pub replaced_at: DateTime<Utc>,
}

/// `POST /tables/{name}/preview`: what a `PUT` of the same file would do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TablePreview {
    /// The first ten rows.
    pub first: QueryReply,
    pub rows: u64,
    /// Absent if there is no table of this name.
    pub replaces: Option<Tagged<TableSize>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TableSize {
    pub rows: u64,
}

/// What reads a table or a saved query.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Dependents {
    /// A table cannot be deleted while a rule uses it.
    pub rules: Vec<String>,
    pub queries: Vec<String>,
    /// How many more rules and queries there are, which you may not see.
    pub others: u64,
}
