//! The registry, the repository, alerts and the HTTP API.
