//! Contracts, alerts, and the messages of the API and the edge link.
