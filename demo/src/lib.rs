//! A simulated city that feeds edges as any provider would.
