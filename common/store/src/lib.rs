//! SQLite or PostgreSQL, with the tables that the core and the cluster share.
