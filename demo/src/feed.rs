//! The city's feeds, and their rows as each provider spells them.

use chrono::{DateTime, Utc};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feed {
    PoliceIncidents,
    FireDispatches,
    EmergencyCalls,
    CallRecords,
    SimSwaps,
    TrafficReadings,
    CardTransactions,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub feed: Feed,
    pub time: DateTime<Utc>,
    /// CSV or JSON, without a line end.
    pub line: String,
}

impl Feed {
    pub const ALL: [Self; 7] = [
        Self::PoliceIncidents,
        Self::FireDispatches,
        Self::EmergencyCalls,
        Self::CallRecords,
        Self::SimSwaps,
        Self::TrafficReadings,
        Self::CardTransactions,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PoliceIncidents => "police_incidents",
            Self::FireDispatches => "fire_dispatches",
            Self::EmergencyCalls => "emergency_calls",
            Self::CallRecords => "call_records",
            Self::SimSwaps => "sim_swaps",
            Self::TrafficReadings => "traffic_readings",
            Self::CardTransactions => "card_transactions",
        }
    }

    /// TOML.
    pub fn contract(self) -> &'static str {
        match self {
            Self::PoliceIncidents => include_str!("../city/contracts/police_incidents.toml"),
            Self::FireDispatches => include_str!("../city/contracts/fire_dispatches.toml"),
            Self::EmergencyCalls => include_str!("../city/contracts/emergency_calls.toml"),
            Self::CallRecords => include_str!("../city/contracts/call_records.toml"),
            Self::SimSwaps => include_str!("../city/contracts/sim_swaps.toml"),
            Self::TrafficReadings => include_str!("../city/contracts/traffic_readings.toml"),
            Self::CardTransactions => include_str!("../city/contracts/card_transactions.toml"),
        }
    }

    /// The rows as a file or a request's body.
    pub fn document(self, rows: &[Row]) -> String {
        self.header().to_owned() + &lines(rows)
    }

    /// The first line of a CSV feed. JSON Lines have none.
    pub(crate) fn header(self) -> &'static str {
        match self {
            Self::FireDispatches => {
                "Incident No,Dispatched,Call Type,Unit,Unit Type,Address,District,Longitude,Latitude\n"
            }
            Self::CallRecords => "ID,CALLING_NUM,CALLED_NUM,START_TIME,END_TIME,CALL_TYPE,CHARGE,CALL_RESULT\n",
            _ => "",
        }
    }

    pub(crate) fn is_sent_over_tcp(self) -> bool {
        matches!(self, Self::CallRecords | Self::TrafficReadings)
    }
}

pub(crate) fn lines(rows: &[Row]) -> String {
    rows.iter().flat_map(|row| [row.line.as_str(), "\n"]).collect()
}
