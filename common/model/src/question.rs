//! Questions from the core to an edge, and their answers.
//!
//! The edge opens the only connection, so it keeps a [`Poll`] waiting at the core, and posts each answer in numbered
//! [`Part`]s. A part is acknowledged once the query has room for it, so a slow reader slows the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::api::{DataRequest, Role, Verdict};
use crate::dataset::Approver;
use crate::selection::Selection;
use crate::time::{self, instant};

/// How long an approval or a refusal stands for the same request.
const VERDICT_LIFE_MICROS: i64 = 3_600 * time::MICROS_PER_SECOND;
/// How long a request waits for one.
const REQUEST_LIFE_MICROS: i64 = 24 * VERDICT_LIFE_MICROS;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub sent_at: i64,
    /// The questions that the edge has been given, and has not been told to forget.
    pub known: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PollReply {
    pub questions: Vec<Question>,
    /// Those of `known` that nobody waits for any more.
    pub ended: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: String,
    pub asker: Asker,
    pub ask: Ask,
    /// What the agency's administrator has said of this request in the dashboard.
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Asker {
    pub user: String,
    pub roles: BTreeSet<Role>,
    pub purpose: String,
    pub emergency: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Rows(Selection),
    Report { name: String, parameters: BTreeMap<String, String>, timezone: Tz },
}

impl DataRequest {
    pub fn of(question: &Question, id: String, agency: &str, approver: Approver) -> Self {
        Self {
            id,
            agency: agency.to_owned(),
            user: question.asker.user.clone(),
            purpose: question.asker.purpose.clone(),
            question: format!("{}: {}", question.ask.name(), question.ask),
            asked_at: instant(time::now()),
            decided_at_edge: approver == Approver::Edge,
            verdict: None,
        }
    }

    pub fn has_lapsed(&self, now: i64) -> bool {
        let (since, life) = self
            .verdict
            .as_ref()
            .map_or((self.asked_at, REQUEST_LIFE_MICROS), |verdict| (verdict.at, VERDICT_LIFE_MICROS));
        now.saturating_sub(since.timestamp_micros()) > life
    }
}

impl Ask {
    /// The dataset's or the report's.
    pub fn name(&self) -> &str {
        match self {
            Self::Rows(selection) => &selection.dataset,
            Self::Report { name, .. } => name,
        }
    }
}

/// `{:#}` hides the values.
impl fmt::Display for Ask {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(selection) => selection.fmt(out),
            Self::Report { .. } if out.alternate() => out.write_str("the report"),
            Self::Report { parameters, .. } => {
                out.write_str("the report")?;
                parameters.iter().try_for_each(|(name, value)| write!(out, ", with {name} {value:?}"))
            }
        }
    }
}

/// The header of a frame, whose body is Arrow IPC if the content is rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub question: String,
    /// From 0, so that a part which is lost or sent twice cannot go unnoticed.
    pub number: u64,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// Only that the edge is still at it.
    Working,
    /// Starts a table of a report. Its rows follow, in at least one part.
    Table {
        name: String,
        title: String,
        notices: Vec<String>,
    },
    Rows,
    /// A piece of a report's page.
    Page {
        title: String,
        html: String,
    },
    /// The last part of an answer. Its notices say how the answer is not whole.
    End {
        notices: Vec<String>,
    },
    /// Also a last part.
    Refused(Refusal),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("{0}")]
    Policy(String),
    #[error("{0}")]
    TooOften(String),
    #[error("it waits for the agency's approval as request {request}; ask again once that is given")]
    AwaitsApproval { request: String, approver: Approver },
    #[error("{0}")]
    Invalid(String),
    /// The source failed. The cause stays in the edge's log, as it may quote a row or an address.
    #[error("{0}")]
    Failed(String),
}
