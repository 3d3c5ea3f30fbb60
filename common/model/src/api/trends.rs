//! Feeds' and rules' figures over time.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// How far back from now a trend reaches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum TrendPeriod {
    /// By the minute.
    #[default]
    Hour,
    /// By the quarter of an hour.
    Day,
    /// By two hours.
    Week,
    /// 30 days, by six hours.
    Month,
}

/// The query of `GET /feeds/{name}/trend` and `GET /rules/{name}/trend`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct TrendFilter {
    #[serde(default)]
    #[cfg_attr(feature = "openapi", param(inline))]
    pub period: TrendPeriod,
}

/// `GET /feeds/{name}/trend`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FeedTrend {
    pub step_seconds: u32,
    /// One for each step, earliest first. The last is still being counted.
    pub points: Vec<FeedPoint>,
    /// Rows that an edge received while it was out of touch. Their times are not known, so no point counts them.
    pub unreported: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FeedPoint {
    pub start: DateTime<Utc>,
    /// Absent if no edge reported in this step.
    pub figures: Option<FeedFigures>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FeedFigures {
    pub received: u64,
    /// Rows that broke the contract. Those that its filter left out are not among them.
    pub refused: u64,
    /// Rows that came after the watermark had passed them.
    pub late: u64,
    /// The longest that the newest row of a delivery took from its event to the edge, among those reported. Absent if
    /// no row was accepted.
    pub delay_seconds: Option<f64>,
    /// The furthest that the watermark was behind the edge's clock, which is how long rules waited.
    pub watermark_lag_seconds: Option<f64>,
}

/// `GET /rules/{name}/trend`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RuleTrend {
    pub step_seconds: u32,
    /// One for each step, earliest first. The last is still being counted.
    pub points: Vec<RulePoint>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RulePoint {
    pub start: DateTime<Utc>,
    pub raised: u64,
    /// Those of them that have since been resolved as false.
    pub false_alarms: u64,
}
