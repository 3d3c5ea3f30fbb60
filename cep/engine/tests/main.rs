//! Tests of the engine through its public interface.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test may")]

mod backlog;
mod bench;
mod conditions;
mod eviction;
mod faults;
mod fingerprints;
mod forms;
mod law;
mod lead;
mod memory;
mod patterns;
mod portable;
mod pseudonyms;
mod refusals;
mod running;
mod saved_state;
mod shortcuts;
mod time;

mod embedding {
    include!("../examples/embed.rs");

    #[test]
    fn the_example_program_gets_its_result() {
        main().unwrap();
    }
}
