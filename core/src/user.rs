//! Whoever made a request, with their rights as they stand.

use std::collections::BTreeSet;
use std::fmt::Debug;

use citypro_model::api::{Account, Role, table_grant};
use citypro_model::name;

use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub credential: Credential,
    pub roles: BTreeSet<Role>,
    agencies: BTreeSet<String>,
    feeds: BTreeSet<String>,
    pub has_second_factor: bool,
    pub must_set_up_second_factor: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Credential {
    Session { id: String },
    ApiToken { hash: String },
}

/// For asking what someone may do who is not the one making the request.
impl From<Account> for User {
    fn from(account: Account) -> Self {
        Self {
            name: account.username,
            credential: Credential::Session { id: String::new() },
            roles: if account.disabled { BTreeSet::new() } else { account.roles },
            agencies: account.agencies,
            feeds: &account.feeds | &account.tables,
            has_second_factor: account.has_second_factor,
            must_set_up_second_factor: false,
        }
    }
}

impl User {
    pub fn signed_in(account: Account, credential: Credential, must_set_up_second_factor: bool) -> Self {
        Self { credential, must_set_up_second_factor, ..Self::from(account) }
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn require(&self, role: Role) -> Result<()> {
        allow(self.has(role), || format!("this needs the role `{role}`"))
    }

    pub fn administers(&self, agency: &str) -> bool {
        self.has(Role::AgencyAdministrator) && self.agencies.contains(agency)
    }

    pub fn agencies(&self) -> BTreeSet<String> {
        self.agencies.iter().filter(|agency| self.administers(agency)).cloned().collect()
    }

    pub fn require_agency(&self, agency: &str) -> Result<()> {
        allow(self.administers(agency), || format!("this needs an administrator of the agency {agency:?}"))
    }

    /// Whether the user holds a role that grants are for.
    pub fn works_with_data(&self) -> bool {
        self.has(Role::Operator) || self.has(Role::Analyst)
    }

    pub fn may_read(&self, feed: &str) -> bool {
        self.works_with_data() && self.feeds.contains(feed)
    }

    pub fn may_read_all(&self, feeds: &[String]) -> bool {
        self.works_with_data() && feeds.iter().all(|feed| self.may_read(feed))
    }

    /// Feeds, datasets as `AGENCY.NAME`, and tables as `public.NAME`.
    pub fn readable(&self) -> impl Iterator<Item = &String> {
        self.feeds.iter().filter(|_| self.works_with_data())
    }

    pub fn readable_feeds(&self) -> impl Iterator<Item = &String> {
        self.readable().filter(|granted| name::check("a feed", granted).is_ok())
    }

    pub fn require_feed(&self, feed: &str) -> Result<()> {
        allow(self.may_read(feed), || match feed.strip_prefix(&table_grant("")) {
            Some(table) => format!("the table `{table}` is not granted to you; ask its owner"),
            None => format!("the feed `{feed}` is not granted to you; ask its agency"),
        })
    }

    /// For what an API token must not do, since it could widen or outlive itself.
    pub fn require_session(&self) -> Result<&str> {
        match &self.credential {
            Credential::Session { id } => Ok(id),
            Credential::ApiToken { .. } => Err(Error::Forbidden("an API token cannot do this; sign in".into())),
        }
    }
}

pub fn allow(is_allowed: bool, reason: impl FnOnce() -> String) -> Result<()> {
    if is_allowed { Ok(()) } else { Err(Error::Forbidden(reason())) }
}
