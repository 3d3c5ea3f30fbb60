//! Agencies and their edges.

use citypro_model::api::Kind;
use citypro_model::name;

use super::change::RegistryChange;
use super::{names, removals};
use crate::db;
use crate::error::{Error, Result};

/// Gives its id, which is that of any agency that has the name already, and whether it is new.
pub async fn add_agency(change: &mut RegistryChange<'_>, agency: &str) -> Result<(String, bool)> {
    name::check("an agency", agency).map_err(Error::invalid)?;
    if let Some(id) = names::resolve(change.connection(), Kind::Agency, agency).await? {
        return removals::revive(change, Kind::Agency, &id).await.map(|is_new| (id, is_new));
    }
    db::agencies::add(change.connection(), agency).await?;
    change.record("add agency", agency).await.map(|()| (agency.to_owned(), true))
}

pub async fn require_agency(change: &mut RegistryChange<'_>, agency: &str) -> Result<()> {
    let is_known = db::agencies::names(change.connection()).await?.iter().any(|name| name == agency);
    is_known
        .then_some(())
        .ok_or_else(|| Error::invalid(format!("there is no agency {agency:?}; an administrator can add it")))
}

pub async fn add_edge(change: &mut RegistryChange<'_>, edge: &str, agency: &str) -> Result<()> {
    name::check("an edge", edge).map_err(Error::invalid)?;
    require_agency(change, agency).await?;
    // An edge signs with the name in its own file, so no other spelling can stand for it.
    let id = names::id_of(change.connection(), Kind::Edge, edge).await?;
    match db::edges::agency_of(change.connection(), &id).await? {
        Some(owner) if owner != agency => Err(Error::Conflict(format!("edge `{edge}` belongs to `{owner}`"))),
        Some(_) if id != edge => Err(Error::Conflict(format!("`{edge}` names the edge `{id}`; write `{id}` here"))),
        Some(_) => removals::revive(change, Kind::Edge, edge).await.map(drop),
        None => {
            db::edges::add(change.connection(), edge, agency).await?;
            change.record("add edge", edge).await
        }
    }
}
