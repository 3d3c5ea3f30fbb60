//! Bytes to contract-checked Arrow batches, and back out as text.
