//! Any text as a cell of every type: numbers, times and points in all their spellings.
#![no_main]

use std::sync::LazyLock;

use citypro_fuzz::check;
use citypro_model::Contract;

static CONTRACT: LazyLock<Contract> = LazyLock::new(|| {
    Contract::parse(include_str!("../seeds/contract/every_spelling.toml")).expect("the seed is a valid contract")
});

libfuzzer_sys::fuzz_target!(|cell: &str| {
    let table = format!("c\n\"{}\"\n", cell.replace('"', "\"\""));
    citypro_formats::read_bytes("cell", table.as_bytes(), &CONTRACT, Some(0)).iter().flatten().for_each(check);
});
