//! The router's state, from which each handler takes the services that it uses.

use std::sync::Arc;

use axum::extract::FromRef;
use citypro_store::Store;
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;

use crate::alerts::Alerts;
use crate::audit::AccessLog;
use crate::city::LiveCity;
use crate::erasure::Eraser;
use crate::identity::Authenticator;
use crate::link::Link;
use crate::map::EventMap;
use crate::notifications::Notifier;
use crate::query::Queries;
use crate::registry::Registry;
use crate::repository::Repository;
use crate::restrictions::RestrictionKeeper;

pub type Routes = OpenApiRouter<Services>;

#[derive(Clone, FromRef)]
pub struct Services {
    pub store: Store,
    pub city: Arc<LiveCity>,
    pub access_log: Arc<AccessLog>,
    pub authenticator: Arc<Authenticator>,
    pub registry: Arc<Registry>,
    pub repository: Arc<Repository>,
    pub alerts: Arc<Alerts>,
    pub queries: Arc<Queries>,
    pub event_map: Arc<EventMap>,
    pub notifier: Arc<Notifier>,
    pub eraser: Arc<Eraser>,
    pub link: Arc<Link>,
    pub restrictions: Arc<RestrictionKeeper>,
    pub stop: CancellationToken,
}
