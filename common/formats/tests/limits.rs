//! What keeps a reader's memory bounded.

use citypro_formats::FileReader;
use citypro_formats::limits::{CHUNK_ROWS, MAX_BODY_ROWS, MAX_RAW_BYTES, MAX_ROW_BYTES, MAX_UNPACKED_BODY_BYTES};
use citypro_model::Contract;

use crate::streams::read_in_pieces;
use crate::support::{contract, failure, file, gzip, read};

fn notes() -> Contract {
    contract("{ name = 'note', type = 'text' }")
}

#[test]
fn an_oversized_row_is_refused_and_the_next_is_read() {
    let huge = "x".repeat(MAX_ROW_BYTES + (1 << 20));
    for text in [
        format!("note,n\na,1\n{huge},2\nb,3\n"),
        format!("{{\"note\":\"a\"}}\n\n{{\"note\":\"{huge}\"}}\n{{\"note\":\"b\"}}\n"),
    ] {
        for outcome in [read(&notes(), &text), read_in_pieces(&notes(), text.as_bytes(), 1 << 19)] {
            assert_eq!(outcome.rows, [r#"{"note":"a"}"#, r#"{"note":"b"}"#]);
            assert_eq!(outcome.refused_lines(), [3]);
            assert!(
                outcome.refused[0].reason.contains("limit of 4 MiB") && outcome.refused[0].raw.len() == MAX_RAW_BYTES
            );
        }
    }
}

#[test]
fn a_body_that_unpacks_too_far_is_refused() {
    let mebibyte = gzip(&[b' '; 1 << 20]);
    assert!(failure(&notes(), mebibyte.repeat((MAX_UNPACKED_BODY_BYTES >> 20) + 1)).contains("limit of 256 MiB"));
    assert!(failure(&notes(), gzip(&mebibyte)).contains("gzip inside gzip"));
}

#[test]
fn a_body_of_too_many_rows_is_refused() {
    assert!(failure(&notes(), "{}\n".repeat(MAX_BODY_ROWS + 1)).contains("limit of 1000000 rows"));
}

#[test]
fn deep_nesting_overflows_no_stack() {
    let deep =
        format!("{{\"note\": \"a\", \"at\": {}{}}}\n{{\"note\": \"b\"}}\n", "[".repeat(100_000), "]".repeat(100_000));
    let outcome = read(&contract("{ name = 'note', type = 'text' }, { name = 'at', type = 'point' }"), deep);
    assert_eq!((outcome.rows.len(), outcome.refused_lines()), (1, vec![1]));
}

#[test]
fn a_file_is_read_a_chunk_at_a_time() {
    let file = file(format!("note\n{}", "a\n".repeat(CHUNK_ROWS * 2 + 1)));
    let sizes: Vec<usize> =
        FileReader::open(file.path(), &notes()).unwrap().map(|chunk| chunk.unwrap().rows.num_rows()).collect();
    assert_eq!(sizes, [CHUNK_ROWS, CHUNK_ROWS, 1]);
}
