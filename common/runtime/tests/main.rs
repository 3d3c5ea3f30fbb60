//! What is logged of an outage.

use citypro_runtime::retry::without_echo;

#[test]
fn a_cause_is_given_once() {
    for (chain, shown) in [
        ("the database: refused (os error 111): refused (os error 111)", "the database: refused (os error 111)"),
        ("storing: S3: request: reset: request: reset: reset", "storing: S3: request: reset"),
        ("calls: reading: calls: no such file", "calls: reading: calls: no such file"),
        ("", ""),
    ] {
        assert_eq!(without_echo(chain), shown);
    }
}
