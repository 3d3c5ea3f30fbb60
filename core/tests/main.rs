//! Tests of `citypro-core`, through its HTTP API, each on SQLite and on PostgreSQL.

#![allow(clippy::unwrap_used)]

mod alerts;
mod approvals;
mod audit;
mod cluster;
mod edges;
mod edits;
mod erasure;
mod exports;
mod grants;
mod groups;
mod handling;
mod harness;
mod history;
mod life_cycle;
mod loads;
mod looks;
mod losses;
mod map;
mod news;
mod notifications;
mod people;
mod privacy;
mod pseudonyms;
mod registry;
mod repository;
mod routes;
mod search;
mod second_factor;
mod sign_in;
mod silences;
mod spans;
mod tables;
mod trends;
mod troubles;
