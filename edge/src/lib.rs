//! The agent at each agency: sources, cache and local rules.
