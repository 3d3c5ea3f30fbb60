//! GTFS-Realtime, as one JSON row for each entity.
//!
//! Names and numbers are those of the specification, so a contract says `from = "vehicle.position.latitude"`.
//! Enumerations stay numbers. Each row also has the message's `header`.

use prost::Message;
use serde::Serialize;

use crate::error::FormatError;

/// Enough to tell a message by, whatever the length of its header.
pub(super) const OPENING_BYTES: u64 = 9;

/// A message opens with its header, and that with a version such as `2.0`.
pub(super) fn is_opening(bytes: &[u8]) -> bool {
    let Some(mut header) = bytes.strip_prefix(&[0x0a]) else { return false };
    prost::decode_length_delimiter(&mut header).is_ok() && matches!(header, [0x0a, 1..=5, b'1' | b'2', ..])
}

pub(super) fn to_json_lines(bytes: &[u8]) -> Result<Vec<u8>, FormatError> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        entity: &'a FeedEntity,
        header: &'a Option<FeedHeader>,
    }
    let message = FeedMessage::decode(bytes);
    let message = message.map_err(|error| FormatError::new(format!("this GTFS-Realtime data is damaged: {error}")))?;
    let mut lines = Vec::new();
    for entity in &message.entity {
        serde_json::to_writer(&mut lines, &Row { entity, header: &message.header }).map_err(FormatError::new)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

#[derive(Message)]
struct FeedMessage {
    #[prost(message, tag = 1)]
    header: Option<FeedHeader>,
    #[prost(message, repeated, tag = 2)]
    entity: Vec<FeedEntity>,
}

#[derive(Message, Serialize)]
struct FeedHeader {
    #[prost(uint64, optional, tag = 3)]
    timestamp: Option<u64>,
}

#[derive(Message, Serialize)]
struct FeedEntity {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(bool, optional, tag = 2)]
    is_deleted: Option<bool>,
    #[prost(message, tag = 3)]
    trip_update: Option<TripUpdate>,
    #[prost(message, tag = 4)]
    vehicle: Option<VehiclePosition>,
    #[prost(message, tag = 5)]
    alert: Option<Alert>,
}

#[derive(Message, Serialize)]
struct VehiclePosition {
    #[prost(message, tag = 1)]
    trip: Option<TripDescriptor>,
    #[prost(message, tag = 2)]
    position: Option<Position>,
    #[prost(uint32, optional, tag = 3)]
    current_stop_sequence: Option<u32>,
    #[prost(int32, optional, tag = 4)]
    current_status: Option<i32>,
    #[prost(uint64, optional, tag = 5)]
    timestamp: Option<u64>,
    #[prost(int32, optional, tag = 6)]
    congestion_level: Option<i32>,
    #[prost(string, optional, tag = 7)]
    stop_id: Option<String>,
    #[prost(message, tag = 8)]
    vehicle: Option<VehicleDescriptor>,
    #[prost(int32, optional, tag = 9)]
    occupancy_status: Option<i32>,
    #[prost(uint32, optional, tag = 10)]
    occupancy_percentage: Option<u32>,
}

#[derive(Message, Serialize)]
struct Position {
    #[prost(float, optional, tag = 1)]
    latitude: Option<f32>,
    #[prost(float, optional, tag = 2)]
    longitude: Option<f32>,
    #[prost(float, optional, tag = 3)]
    bearing: Option<f32>,
    #[prost(double, optional, tag = 4)]
    odometer: Option<f64>,
    #[prost(float, optional, tag = 5)]
    speed: Option<f32>,
}

#[derive(Message, Serialize)]
struct TripDescriptor {
    #[prost(string, optional, tag = 1)]
    trip_id: Option<String>,
    #[prost(string, optional, tag = 2)]
    start_time: Option<String>,
    #[prost(string, optional, tag = 3)]
    start_date: Option<String>,
    #[prost(int32, optional, tag = 4)]
    schedule_relationship: Option<i32>,
    #[prost(string, optional, tag = 5)]
    route_id: Option<String>,
    #[prost(uint32, optional, tag = 6)]
    direction_id: Option<u32>,
}

#[derive(Message, Serialize)]
struct VehicleDescriptor {
    #[prost(string, optional, tag = 1)]
    id: Option<String>,
    #[prost(string, optional, tag = 2)]
    label: Option<String>,
    #[prost(string, optional, tag = 3)]
    license_plate: Option<String>,
}

#[derive(Message, Serialize)]
struct TripUpdate {
    #[prost(message, tag = 1)]
    trip: Option<TripDescriptor>,
    #[prost(message, repeated, tag = 2)]
    stop_time_update: Vec<StopTimeUpdate>,
    #[prost(message, tag = 3)]
    vehicle: Option<VehicleDescriptor>,
    #[prost(uint64, optional, tag = 4)]
    timestamp: Option<u64>,
    #[prost(int32, optional, tag = 5)]
    delay: Option<i32>,
}

#[derive(Message, Serialize)]
struct StopTimeUpdate {
    #[prost(uint32, optional, tag = 1)]
    stop_sequence: Option<u32>,
    #[prost(message, tag = 2)]
    arrival: Option<StopTimeEvent>,
    #[prost(message, tag = 3)]
    departure: Option<StopTimeEvent>,
    #[prost(string, optional, tag = 4)]
    stop_id: Option<String>,
    #[prost(int32, optional, tag = 5)]
    schedule_relationship: Option<i32>,
}

#[derive(Message, Serialize)]
struct StopTimeEvent {
    #[prost(int32, optional, tag = 1)]
    delay: Option<i32>,
    #[prost(int64, optional, tag = 2)]
    time: Option<i64>,
    #[prost(int32, optional, tag = 3)]
    uncertainty: Option<i32>,
}

#[derive(Message, Serialize)]
struct Alert {
    #[prost(message, repeated, tag = 1)]
    active_period: Vec<TimeRange>,
    #[prost(message, repeated, tag = 5)]
    informed_entity: Vec<EntitySelector>,
    #[prost(int32, optional, tag = 6)]
    cause: Option<i32>,
    #[prost(int32, optional, tag = 7)]
    effect: Option<i32>,
    #[prost(message, tag = 10)]
    header_text: Option<TranslatedString>,
    #[prost(message, tag = 11)]
    description_text: Option<TranslatedString>,
    #[prost(int32, optional, tag = 14)]
    severity_level: Option<i32>,
}

#[derive(Message, Serialize)]
struct TimeRange {
    #[prost(uint64, optional, tag = 1)]
    start: Option<u64>,
    #[prost(uint64, optional, tag = 2)]
    end: Option<u64>,
}

#[derive(Message, Serialize)]
struct EntitySelector {
    #[prost(string, optional, tag = 1)]
    agency_id: Option<String>,
    #[prost(string, optional, tag = 2)]
    route_id: Option<String>,
    #[prost(message, tag = 4)]
    trip: Option<TripDescriptor>,
    #[prost(string, optional, tag = 5)]
    stop_id: Option<String>,
}

#[derive(Message, Serialize)]
struct TranslatedString {
    #[prost(message, repeated, tag = 1)]
    translation: Vec<Translation>,
}

#[derive(Message, Serialize)]
struct Translation {
    #[prost(string, tag = 1)]
    text: String,
    #[prost(string, optional, tag = 2)]
    language: Option<String>,
}
