//! The CEP cluster, as people see and steer it. The core only reads and writes its tables; the workers do the rest.

mod orders;
mod status;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Cluster, ClusterFilter, ForcedMove, PolicyChoice, Role};
use utoipa_axum::routes;

pub use self::orders::ClusterOrder;
pub use self::status::cluster_status;
use crate::Core;
use crate::error::ApiResult;
use crate::http::{Body, Parameters, Routes};
use crate::identity::User;

pub fn routes() -> Routes {
    let steering =
        Routes::new().routes(routes!(drain, resume)).routes(routes!(force_move)).routes(routes!(choose_policy));
    steering.routes(routes!(get_cluster))
}

async fn obey(core: &Core, user: &User, order: ClusterOrder) -> ApiResult<StatusCode> {
    order.give(&core.store, &user.name).await.map(|()| StatusCode::NO_CONTENT)
}

/// The workers, and the rules on them whose feeds are all granted to you. An administrator sees every rule's name and cost
#[utoipa::path(get, path = "/cluster", tag = "cluster",
    security(("token" = ["administrator"]), ("token" = ["operator"]), ("token" = ["analyst"])),
    params(ClusterFilter), responses((status = OK, body = Cluster)))]
async fn get_cluster(
    State(core): State<Arc<Core>>,
    user: User,
    Parameters(filter): Parameters<ClusterFilter>,
) -> ApiResult<Json<Cluster>> {
    cluster_status(&core.store, &filter, |feeds| user.has(Role::Administrator) || user.may_read_all(feeds))
        .await
        .map(Json)
}

/// Move every rule off a worker, so that it can be stopped. A 409 says that no other could take them
#[utoipa::path(put, path = "/cluster/workers/{name}/drain", tag = "cluster", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn drain(State(core): State<Arc<Core>>, user: User, Path(worker): Path<String>) -> ApiResult<StatusCode> {
    obey(&core, &user, ClusterOrder::Drain(worker)).await
}

/// Let a drained worker take rules again, as restarting it would
#[utoipa::path(delete, path = "/cluster/workers/{name}/drain", tag = "cluster", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn resume(State(core): State<Arc<Core>>, user: User, Path(worker): Path<String>) -> ApiResult<StatusCode> {
    obey(&core, &user, ClusterOrder::Resume(worker)).await
}

/// Move a rule, with its state. Balancing then leaves it alone for an hour
#[utoipa::path(post, path = "/cluster/moves", tag = "cluster", security(("token" = ["administrator"])),
    request_body = ForcedMove, responses((status = NO_CONTENT)))]
async fn force_move(
    State(core): State<Arc<Core>>,
    user: User,
    Body(wanted): Body<ForcedMove>,
) -> ApiResult<StatusCode> {
    obey(&core, &user, ClusterOrder::Move(wanted)).await
}

/// Choose how rules are placed from now on
#[utoipa::path(put, path = "/cluster/policy", tag = "cluster", security(("token" = ["administrator"])),
    request_body = PolicyChoice, responses((status = NO_CONTENT)))]
async fn choose_policy(
    State(core): State<Arc<Core>>,
    user: User,
    Body(choice): Body<PolicyChoice>,
) -> ApiResult<StatusCode> {
    obey(&core, &user, ClusterOrder::Policy(choice.policy)).await
}
