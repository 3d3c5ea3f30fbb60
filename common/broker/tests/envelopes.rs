//! Envelopes on the wire, and what a consumer takes from them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;
use citypro_broker::envelope::{Change, Mark};
use citypro_broker::{Envelope, MAX_MESSAGE_BYTES, WireError};
use citypro_model::lateness::Timeliness;
use citypro_model::position::{Admission, FeedPosition, Stamp};
use citypro_model::time::Watermark;

/// Each row is a scrambling of its sequence number, so that it does not compress.
fn envelope(sequences: std::ops::Range<u64>, watermark: i64) -> Envelope {
    let watermark = Watermark::at(watermark);
    let stamp =
        Stamp { edge: "fire".into(), generation: 5, first_sequence: sequences.start, watermark, clock: watermark };
    let mark = Mark { timeliness: Timeliness::WithinHorizon, change: Change::Update, received_at: 9, load: 3 };
    let values = UInt64Array::from_iter_values(sequences.map(|sequence| sequence.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    let marks = vec![mark; values.len()];
    Envelope {
        rows: RecordBatch::try_from_iter([("value", Arc::new(values) as ArrayRef)]).unwrap(),
        marks,
        ..Envelope::empty(stamp)
    }
}

#[test]
fn a_split_batch_has_every_row_and_moves_time_only_with_its_last_piece() {
    let whole = envelope(10..400_010, 77);
    let messages = whole.encode_split().unwrap();
    assert!(messages.len() > 2 && messages.iter().all(|message| message.len() <= MAX_MESSAGE_BYTES));
    let pieces: Vec<_> = messages.iter().map(|message| Envelope::decode(message).unwrap()).collect();
    assert!(pieces[..pieces.len() - 1].iter().all(|piece| piece.stamp.watermark == Watermark::NONE));
    assert!(Envelope::coalesce(&pieces).unwrap() == [whole]);
}

#[test]
fn envelopes_are_not_joined_across_a_gap() {
    let joined =
        Envelope::coalesce(&[envelope(0..2, 1), envelope(2..2, 2), envelope(2..3, 3), envelope(5..6, 4)]).unwrap();
    assert_eq!(joined, [envelope(0..3, 3), envelope(5..6, 4)]);
    assert_eq!(
        joined[0].skip(2).rows.column(0).as_primitive::<UInt64Type>(),
        envelope(2..3, 3).rows.column(0).as_primitive()
    );
}

#[test]
fn any_damage_is_found_and_a_later_format_is_told_from_damage() {
    let message = envelope(0..3, 1).encode().unwrap().to_vec();
    for place in 0..message.len() {
        let mut damaged = message.clone();
        damaged[place] ^= 1;
        assert!(
            matches!(Envelope::decode(&damaged), Err(WireError::Malformed(_)))
                && Envelope::decode(&message[..place]).is_err()
        );
    }
    let later = citypro_testing::of_next_format(&message);
    assert!(matches!(Envelope::decode(&later), Err(WireError::NewerFormat(2))));
}

#[test]
fn a_consumer_drops_repeats_counts_gaps_and_follows_a_new_cache() {
    let mut position = FeedPosition::default();
    let mut admit = |sequences, generation, watermark| {
        let envelope = envelope(sequences, watermark);
        let Admission { repeated, missing } =
            position.admit(&Stamp { generation, ..envelope.stamp.clone() }, envelope.len());
        (repeated, missing, position.watermark(&["fire".into()]).micros())
    };
    assert_eq!(admit(0..10, 5, 100), (0, 0, 100));
    assert_eq!(admit(0..12, 5, 120), (10, 0, 120));
    assert_eq!(admit(15..16, 5, 130), (0, 3, 130));
    assert_eq!(admit(0..2, 6, 50), (0, 0, 130));
    assert_eq!(admit(16..20, 5, 900), (4, 0, 130));
    assert_eq!(position.watermark(&["fire".into(), "unheard".into()]), Watermark::NONE);
}
