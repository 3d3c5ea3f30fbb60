//! Applies what has changed in the city file since it was last applied.
//!
//! What the file has not changed stays as the API has left it. Where both have changed, the file wins, the other is
//! kept, and an alert says so.

mod conflicts;
mod contracts;
mod entries;
mod rules;
mod tables;

pub use self::conflicts::routes;
use crate::error::ApiResult;
use crate::federation::offers::{self, Whereabouts};
use crate::registry::{Change, agencies};
use crate::{CityOffers, Core};

/// In the audit log and in rules' histories. No user's name can have a space.
const ACTOR: &str = "the city file";

impl Core {
    /// All of the file's changes apply, or none. What has not changed keeps its version and its state.
    pub(crate) async fn apply_city(&self) -> ApiResult<()> {
        let mut change = Change::begin(self, ACTOR).await?;
        if let Some(named) = &self.city.rules {
            rules::delete_others(&mut change, named).await?;
        }
        for feed in &self.city.feeds {
            contracts::apply(&mut change, feed).await?;
        }
        for CityOffers { agency, edge, offers } in &self.city.offers {
            agencies::add_agency(&mut change, agency).await?;
            agencies::add_edge(&mut change, edge, agency).await?;
            let at = Whereabouts { agency: agency.clone(), edge: edge.clone() };
            offers::put(change.connection(), ACTOR, &at, offers).await?;
        }
        for table in &self.city.tables {
            tables::apply(&mut change, table).await?;
        }
        for (name, settings) in self.city.rules.iter().flatten() {
            rules::apply(&mut change, name, settings).await?;
        }
        change.commit().await?;
        Ok(conflicts::raise_alerts(self).await?)
    }
}
