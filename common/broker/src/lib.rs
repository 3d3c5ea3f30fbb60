//! The log between tiers: envelopes, Kafka and the embedded log.
