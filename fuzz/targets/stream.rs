//! Any bytes from a socket, in pieces whose size is the first byte.
#![no_main]

use citypro_formats::StreamReader;
use citypro_fuzz::{EVERY_TYPE, check};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece_bytes, bytes)) = input.split_first() else { return };
    let mut reader = StreamReader::new(&EVERY_TYPE, None).expect("the contract is readable");
    for piece in bytes.chunks(usize::from(piece_bytes).max(8)) {
        reader.push(piece).iter().for_each(check);
    }
    reader.finish().iter().for_each(check);
});
