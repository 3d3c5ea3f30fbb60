//! Any bytes as an XML document, read by a contract and as a reference table.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"<") || bytes.starts_with(b"\xff\xfe<") {
        citypro_fuzz::read_every_way(bytes);
    }
});
