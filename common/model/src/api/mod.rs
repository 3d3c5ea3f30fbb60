//! The messages of the public HTTP API. Each names its route, under `/api/v1`.
//!
//! A program sends `Authorization: Bearer TOKEN`. A browser instead holds the HttpOnly cookie that signing in sets,
//! and must add [`CSRF_HEADER`] to every request but a `GET`. A failure is a 4xx or 5xx with an [`ErrorBody`].

mod alerts;
mod audit;
mod authoring;
mod catalog;
mod cluster;
mod editing;
mod handling;
mod life_cycle;
mod loads;
mod map;
mod notifications;
mod people;
mod privacy;
mod query;
mod registry;
mod reports;
mod trends;

use serde::{Deserialize, Serialize};

pub use self::alerts::*;
pub use self::audit::*;
pub use self::authoring::*;
pub use self::catalog::*;
pub use self::cluster::*;
pub use self::editing::*;
pub use self::handling::*;
pub use self::life_cycle::*;
pub use self::loads::*;
pub use self::map::*;
pub use self::notifications::*;
pub use self::people::*;
pub use self::privacy::*;
pub use self::query::*;
pub use self::registry::*;
pub use self::reports::*;
pub use self::trends::*;

/// Any value will do: another site's page cannot send a custom header.
pub const CSRF_HEADER: &str = "x-citypro-request";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ErrorBody {
    pub error: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct List<T> {
    pub items: Vec<T>,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Token {
    pub token: String,
}
