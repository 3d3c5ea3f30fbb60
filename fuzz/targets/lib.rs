//! What the targets share.

use std::sync::LazyLock;

use citypro_formats::Chunk;
use citypro_model::Contract;

/// One optional field of each type, each named by its first letter.
pub static EVERY_TYPE: LazyLock<Contract> = LazyLock::new(|| {
    Contract::parse(include_str!("../seeds/contract/every_type.toml")).expect("the seed is a valid contract")
});

/// Whatever was accepted must be fit to write out again.
pub fn check(chunk: &Chunk) {
    assert_eq!(citypro_formats::json_rows(&chunk.rows).expect("accepted rows are valid JSON").len(), chunk.lines.len());
}
