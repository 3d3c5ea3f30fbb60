//! Any bytes as a request's body: encoding, delimiter, header and JSON framing.
#![no_main]

use citypro_fuzz::{EVERY_TYPE, check};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // These go whole to other projects' parsers, whose panics the reader contains and the fuzzer would not.
    if [&b"PAR1"[..], b"PK", b"\xd0\xcf"].iter().any(|magic| bytes.starts_with(magic)) {
        return;
    }
    citypro_formats::read_bytes("body", bytes, &EVERY_TYPE, None).iter().flatten().for_each(check);
});
