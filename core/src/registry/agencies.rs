//! Agencies and their edges.

use citypro_model::name;

use super::change::RegistryChange;
use crate::db;
use crate::error::{Error, Result};

/// Gives whether the agency is new.
pub async fn add_agency(change: &mut RegistryChange<'_>, agency: &str) -> Result<bool> {
    name::check("an agency", agency).map_err(Error::invalid)?;
    if db::agencies::add(change.connection(), agency).await? {
        change.record("add agency", agency).await.map(|()| true)
    } else {
        Ok(false)
    }
}

pub async fn require_agency(change: &mut RegistryChange<'_>, agency: &str) -> Result<()> {
    let is_known = db::agencies::names(change.connection()).await?.iter().any(|name| name == agency);
    is_known
        .then_some(())
        .ok_or_else(|| Error::invalid(format!("there is no agency {agency:?}; add it with POST /api/v1/agencies")))
}

pub async fn add_edge(change: &mut RegistryChange<'_>, edge: &str, agency: &str) -> Result<()> {
    name::check("an edge", edge).map_err(Error::invalid)?;
    require_agency(change, agency).await?;
    match db::edges::agency_of(change.connection(), edge).await? {
        Some(owner) if owner == agency => Ok(()),
        Some(owner) => Err(Error::Conflict(format!("edge `{edge}` belongs to `{owner}`"))),
        None => {
            db::edges::add(change.connection(), edge, agency).await?;
            change.record("add edge", edge).await
        }
    }
}
