//! What an edge can ask of the core.

use std::fmt;
use std::str::FromStr;

use crate::name;

/// Its text is a path under `/api/v1/link/`. Unless it carries a topic's message, that text is also the context in which
/// its request is signed, so it can never change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkRoute {
    Enroll,
    /// Which edge the core takes a key for.
    Identity,
    /// The approved contracts that the edge does not run.
    Approved,
    Heartbeat,
    Questions,
    Answers,
    /// A message for this feed's topic, from an edge that does not reach the broker itself.
    Feed(String),
    /// The same for the topic of results.
    Alerts,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the link has no route {0:?}")]
pub struct UnknownRoute(pub String);

impl fmt::Display for LinkRoute {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enroll => out.write_str("enroll"),
            Self::Identity => out.write_str("identity"),
            Self::Approved => out.write_str("approved"),
            Self::Heartbeat => out.write_str("heartbeat"),
            Self::Questions => out.write_str("questions"),
            Self::Answers => out.write_str("answers"),
            Self::Feed(feed) => write!(out, "feeds/{feed}"),
            Self::Alerts => out.write_str("alerts"),
        }
    }
}

impl FromStr for LinkRoute {
    type Err = UnknownRoute;

    fn from_str(path: &str) -> Result<Self, UnknownRoute> {
        Ok(match path {
            "enroll" => Self::Enroll,
            "identity" => Self::Identity,
            "approved" => Self::Approved,
            "heartbeat" => Self::Heartbeat,
            "questions" => Self::Questions,
            "answers" => Self::Answers,
            "alerts" => Self::Alerts,
            _ => {
                let feed = path.strip_prefix("feeds/").filter(|feed| name::check("a feed", feed).is_ok());
                Self::Feed(feed.ok_or_else(|| UnknownRoute(path.into()))?.into())
            }
        })
    }
}
