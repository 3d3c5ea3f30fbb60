//! The SQL dialect that rules, edges and analysts share.
