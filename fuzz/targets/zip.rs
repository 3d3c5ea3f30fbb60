//! Any bytes as a ZIP archive, and as the names and contents of a sound one's files.
#![no_main]

use citypro_fuzz::{read_every_way, split, zip};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"PK\x03\x04") {
        // One that cannot be listed goes to the workbook's library, whose panics the fuzzer would not contain.
        if zip::ZipArchive::new(std::io::Cursor::new(bytes)).is_ok() {
            read_every_way(bytes);
        }
        return;
    }
    let parts = split(bytes);
    let files = parts.as_chunks().0.iter().map(|[name, content]| (String::from_utf8_lossy(name), *content));
    zip(files).iter().for_each(|archive| read_every_way(archive));
});
