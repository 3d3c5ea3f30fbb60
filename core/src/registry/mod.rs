//! Agencies, edges, feeds, reference tables and rules.

mod adoption;
pub mod agencies;
pub mod approvals;
mod assessment;
pub mod authority;
pub mod awaited;
mod change;
pub mod duplicates;
pub mod edges;
pub mod feed_health;
pub mod feeds;
pub mod names;
pub mod offers;
mod planning;
mod plans;
pub mod removals;
mod requests;
mod rule_checks;
pub mod rule_health;
pub mod rules;
mod service;
mod sites;
pub mod table_edits;
pub mod table_owners;
pub mod table_types;
pub mod tables;
mod takeover;

pub use self::approvals::Consent;
pub use self::change::RegistryChange;
pub use self::edges::REVOKED;
pub use self::planning::{Effects, Renewal, outline_migrated_versions};
pub use self::plans::{first_unplanned, rules_reading};
pub use self::requests::check_migrated;
pub use self::rule_health::RuleCondition;
pub use self::service::Registry;
pub use self::table_owners::give_owners;
