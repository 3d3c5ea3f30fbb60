//! Workers that run the rules which span agencies.
