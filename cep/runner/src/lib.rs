//! Drives the rule engine over a log, for edges and workers alike.
