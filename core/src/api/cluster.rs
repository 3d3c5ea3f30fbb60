//! The CEP cluster.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Cluster, ClusterFilter, ForcedMove, PolicyChoice, Role};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Parameters};
use super::services::Routes;
use crate::cluster::{ClusterOrder, cluster_status};
use crate::error::Result;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(drain, resume))
        .routes(routes!(force_move))
        .routes(routes!(choose_policy))
        .routes(routes!(get_cluster))
}

/// The workers, and the rules on them whose feeds are all granted to you. An administrator sees every rule's name and cost
#[utoipa::path(get, path = "/cluster", tag = "cluster",
    security(("token" = ["administrator"]), ("token" = ["operator"]), ("token" = ["analyst"])),
    params(ClusterFilter), responses((status = OK, body = Cluster)))]
async fn get_cluster(
    State(store): State<Store>,
    user: User,
    Parameters(filter): Parameters<ClusterFilter>,
) -> Result<Json<Cluster>> {
    cluster_status(&store, &filter, |feeds| user.has(Role::Administrator) || user.may_read_all(feeds)).await.map(Json)
}

/// Move every rule off a worker, so that it can be stopped. A 409 says that no other could take them
#[utoipa::path(put, path = "/cluster/workers/{name}/drain", tag = "cluster", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn drain(State(store): State<Store>, user: User, Path(worker): Path<String>) -> Result<StatusCode> {
    obey(&store, &user, ClusterOrder::Drain(worker)).await
}

/// Let a drained worker take rules again, as restarting it would
#[utoipa::path(delete, path = "/cluster/workers/{name}/drain", tag = "cluster", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn resume(State(store): State<Store>, user: User, Path(worker): Path<String>) -> Result<StatusCode> {
    obey(&store, &user, ClusterOrder::Resume(worker)).await
}

/// Move a rule, with its state. Balancing then leaves it alone for an hour
#[utoipa::path(post, path = "/cluster/moves", tag = "cluster", security(("token" = ["administrator"])),
    request_body = ForcedMove, responses((status = NO_CONTENT)))]
async fn force_move(State(store): State<Store>, user: User, Body(wanted): Body<ForcedMove>) -> Result<StatusCode> {
    obey(&store, &user, ClusterOrder::Move(wanted)).await
}

/// Choose how rules are placed from now on
#[utoipa::path(put, path = "/cluster/policy", tag = "cluster", security(("token" = ["administrator"])),
    request_body = PolicyChoice, responses((status = NO_CONTENT)))]
async fn choose_policy(State(store): State<Store>, user: User, Body(choice): Body<PolicyChoice>) -> Result<StatusCode> {
    obey(&store, &user, ClusterOrder::Policy(choice.policy)).await
}

async fn obey(store: &Store, user: &User, order: ClusterOrder) -> Result<StatusCode> {
    order.give(store, &user.name).await.map(|()| StatusCode::NO_CONTENT)
}
