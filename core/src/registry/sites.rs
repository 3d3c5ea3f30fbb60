//! Where a rule can run: on the one edge that has all its feeds, or in the cluster.

use std::collections::BTreeSet;

use citypro_model::api::RuleStart;
use citypro_model::link::Definitions;
use sqlx::AnyConnection;

use crate::db;
use crate::db::topics::Positions;
use crate::error::{Error, Result};

pub async fn first_withheld(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Option<String>> {
    Ok(db::feed_edges::withheld_feeds(connection).await?.into_iter().find(|feed| feeds.contains(feed)))
}

/// Where a rule's feeds are.
pub struct Sites {
    /// The edge that is the only one of every feed.
    pub sole_edge: Option<String>,
    /// A feed whose rows never reach the cluster.
    pub withheld: Option<String>,
    stored: Positions,
}

impl Sites {
    pub async fn load(
        connection: &mut AnyConnection,
        feeds: &[String],
        definitions: &Definitions,
    ) -> sqlx::Result<Self> {
        let edge_lists: BTreeSet<_> = feeds.iter().map(|feed| &definitions.feeds[feed].edges[..]).collect();
        let sole_edge = if let [[edge]] = Vec::from_iter(edge_lists)[..] { Some(edge.clone()) } else { None };
        let stored = db::topics::stored_positions(connection, feeds).await?;
        Ok(Self { sole_edge, withheld: first_withheld(connection, feeds).await?, stored })
    }

    /// A rule that an agency's withholding leaves with nowhere better stays put: the agency's choice is not refused.
    pub fn allow(&self, edge: Option<&str>) -> bool {
        match edge {
            Some(edge) => self.sole_edge.as_deref() == Some(edge),
            None => self.withheld.is_none() || self.sole_edge.is_none(),
        }
    }

    /// As near its data as it can be, and the positions that it starts from there.
    pub fn choose(mut self, start: RuleStart) -> Result<(Option<String>, Positions)> {
        if let (Some(feed), None) = (&self.withheld, &self.sole_edge) {
            return Err(Error::Invalid(format!(
                "the rows of `{feed}` stay at their agency, so a rule on it can read only feeds of that one edge"
            )));
        }
        // An edge keeps no rows that it has sent, so a rule that wants those reads them from the broker.
        let has_history = self.stored.values().flat_map(|feed| feed.edges.values()).any(|edge| edge.next_sequence > 0);
        let edge = self.sole_edge.filter(|_| self.withheld.is_some() || start == RuleStart::Latest || !has_history);
        if start == RuleStart::Earliest {
            self.stored.clear();
        } else if edge.is_some() {
            // A cache has offsets of its own. The sequence numbers still say where to begin.
            self.stored.values_mut().for_each(|position| position.offset = 0);
        }
        Ok((edge, self.stored))
    }
}
