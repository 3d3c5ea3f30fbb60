//! Tests of `citypro-core`, through its HTTP API, each on SQLite and on PostgreSQL.

#![allow(clippy::unwrap_used)]

mod access;
mod alerts;
mod edges;
mod harness;
mod registry;
mod repository;
