//! Applies the file's parts in order, as one change.

use super::conflicts::{self, ACTOR};
use super::{contracts, rules, tables};
use crate::alerts::Alerts;
use crate::city::{City, CityOffers};
use crate::db::edges::AgencyEdge;
use crate::error::Result;
use crate::registry::{Registry, agencies, offers};

/// All of the file's changes apply, or none. What has not changed keeps its version and its state.
pub async fn apply(city: &City, registry: &Registry, alerts: &Alerts) -> Result<()> {
    let mut change = registry.begin(ACTOR).await?;
    if let Some(named) = &city.rules {
        rules::delete_others(&mut change, named).await?;
    }
    for feed in &city.feeds {
        contracts::apply(&mut change, feed).await?;
    }
    for CityOffers { agency, edge, offers } in &city.offers {
        agencies::add_agency(&mut change, agency).await?;
        agencies::add_edge(&mut change, edge, agency).await?;
        let at = AgencyEdge { agency: agency.clone(), edge: edge.clone() };
        offers::put(change.connection(), ACTOR, &at, offers).await?;
    }
    for table in &city.tables {
        tables::apply(&mut change, table).await?;
    }
    for (name, settings) in city.rules.iter().flatten() {
        rules::apply(&mut change, name, settings).await?;
    }
    change.commit().await?;
    Ok(conflicts::raise_alerts(alerts).await?)
}
