//! The city's side: the registry, the event repository, alerts, and the HTTP API over them.
//!
//! All that must survive is in the store or the repository's files. What is made from a topic commits together with
//! the position in that topic, so a restart neither loses nor doubles anything.
//!
//! Modules depend one way: the doors, then the work that spans subjects, the subjects, what they all need, and `db`.
//! Each service holds what it needs, and only `startup` knows them all.

mod alerts;
mod api;
mod atlas;
mod audit;
mod authoring;
mod city;
mod city_file;
mod cluster;
mod corrections;
mod damage;
mod db;
mod deletion;
mod erasure;
mod error;
mod faults;
mod federation;
mod identity;
mod ingest;
mod link;
mod loads;
mod map;
mod metrics;
mod monitor;
mod notifications;
mod outbound;
mod paging;
mod peers;
mod postgres;
mod precondition;
mod query;
mod registry;
mod replay;
mod reports;
mod repository;
mod restrictions;
mod retention;
mod schemas;
mod startup;
mod title;
mod tombstones;
mod topics;
mod trends;
mod user;

pub use crate::api::Asset;
pub use crate::atlas::MapLayer;
pub use crate::audit::{
    AuditCheckpoint, AuditFault, TransparencyReport, VerifiedAudit, record_alone as record_in_audit, verify_audit,
};
pub use crate::city::{City, CityFeed, CityOffers, CityQuery, CityTable, FileOrigin};
pub use crate::city_file::{
    Action, ExportedCity, Mode, Plan, Step, apply as apply_city_file, export as export_city, last_applied_file,
    restored_edges,
};
pub use crate::cluster::{ClusterOrder, cluster_status};
pub use crate::damage::DamagedFile;
pub use crate::db::event_files::{ListedFile, listed_event_files};
pub use crate::db::restrictions::note_backup_folder;
pub use crate::error::Error;
pub use crate::faults::{Fault, FaultKind, active_faults};
pub use crate::identity::OpenIdProvider;
pub use crate::notifications::{Channels, Mailer};
pub use crate::repository::{FileVerifier, Verification, holds_a_repository};
pub use crate::restrictions::{RESTORED_BY, RESTRICTIONS_FILE, SealedRestrictions};
pub use crate::startup::{Core, StartError};
pub use crate::topics::start_over_on_lost_topics;
