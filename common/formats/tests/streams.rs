//! Rows from a socket, in whatever pieces they arrive.

use citypro_formats::StreamReader;
use citypro_model::Contract;

use crate::support::{Outcome, contract, read};

fn calls() -> Contract {
    contract("{ name = 'id', type = 'int' }, { name = 'note', type = 'text' }")
}

pub fn read_in_pieces(contract: &Contract, bytes: &[u8], piece_bytes: usize) -> Outcome {
    let (mut reader, mut outcome) =
        (StreamReader::new(contract, None).expect("a readable contract"), Outcome::default());
    bytes.chunks(piece_bytes).for_each(|piece| outcome.add(reader.push(piece).expect("a readable piece")));
    outcome.add(reader.finish().expect("a clean end"));
    outcome
}

#[test]
fn where_the_pieces_break_changes_nothing() {
    for text in [
        "\u{feff}id;note\r\n1;\"é\r\n\"\"x\"\"\"\r\nbad;y\r\n3;z",
        "{\"id\": 1, \"note\": \"é\\\"\"}\r\n{bad\n{\"id\": 3}",
        "Object,id,note\na,1,é\nb,bad,y\nc,3,z",
    ] {
        let whole = read(&calls(), text);
        assert_eq!((whole.rows.len(), whole.refused.len()), (2, 1));
        for piece_bytes in 1..=text.len() {
            assert_eq!(read_in_pieces(&calls(), text.as_bytes(), piece_bytes), whole, "{piece_bytes} of {text:?}");
        }
    }
}

#[test]
fn a_row_is_given_as_soon_as_its_line_ends_and_no_sooner() {
    let mut reader = StreamReader::new(&calls(), None).unwrap();
    assert_eq!(reader.push(b"id,note\n1,a\n2,b").unwrap().lines, [2]);
    assert_eq!(reader.push(b"\n").unwrap().lines, [3]);
}

#[test]
fn the_feeds_last_time_tells_which_pass_of_a_repeated_hour_a_new_connection_is_in() {
    let second_pass = "2024-10-26T21:20:00Z".parse::<chrono::DateTime<chrono::Utc>>().unwrap().timestamp_micros();
    let mut reader = StreamReader::new(&contract("{ name = 't', type = 'timestamp' }"), Some(second_pass)).unwrap();
    let (chunk, mut outcome) = (reader.push(b"t\n2024-10-26 23:30\n").unwrap(), Outcome::default());
    assert_eq!(chunk.ambiguous_times, 1);
    outcome.add(chunk);
    assert_eq!(outcome.rows, [r#"{"t":"2024-10-26T21:30:00Z"}"#]);
}
