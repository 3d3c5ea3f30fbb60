#![no_main]

// By path, since the edge's crate would bring all of DataFusion with it.
#[path = "../../edge/src/sources/postgres_changes/pgoutput.rs"]
mod pgoutput;

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    // A message says how long each of its parts is, so what follows it changes nothing.
    if let Ok(decoded) = pgoutput::decode(message) {
        assert_eq!(pgoutput::decode(&[message, b"N"].concat()), Ok(decoded));
    }
});
