//! Any text as a contract. One that parses must survive being printed, and must not upset a reader.
#![no_main]

use citypro_fuzz::check;
use citypro_model::Contract;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(contract) = Contract::parse(text) else { return };
    let printed = contract.to_toml();
    assert_eq!(Contract::parse(&printed).expect("a printed contract parses").to_toml(), printed);
    let rows = include_bytes!("../seeds/document/table.csv");
    citypro_formats::read_bytes("rows", rows, &contract, None).iter().flatten().for_each(check);
});
