//! The names that SQL keeps for the platform.

pub const ALERTS: &str = "alerts";
pub const PUBLIC: &str = "public";
/// Has each feed with all its versions and the platform's columns.
pub const STORED: &str = "stored";
pub const VIEWS: &str = "views";
/// Every other schema is an agency.
pub const RESERVED_SCHEMAS: [&str; 5] = [PUBLIC, STORED, VIEWS, "pg_catalog", "information_schema"];
