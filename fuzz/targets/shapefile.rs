//! Any bytes as the files of a Shapefile.
#![no_main]

use citypro_fuzz::{read_every_way, split, zip};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let files = ["a.shp", "a.dbf", "a.prj", "a.cpg", "a.shx"].into_iter().zip(split(bytes));
    zip(files).iter().for_each(|archive| read_every_way(archive));
});
