//! The embedded log against a plain model: a map from offset to payload.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use citypro_broker::embedded::Log;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const SEGMENT_BYTES: u64 = 150;

#[derive(Debug, Clone)]
enum Operation {
    Append(Vec<u8>),
    /// The process dies with this share of the record written.
    CrashWhileAppending(Vec<u8>, f64),
    /// A record that was acknowledged has a bit flipped, this far into it.
    AppendThenDamage(Vec<u8>, f64),
    Release(u64),
    Seal,
    Reopen,
}

fn step() -> impl Strategy<Value = Operation> {
    let payload = || prop::collection::vec(any::<u8>(), 0..80);
    prop_oneof![
        5 => payload().prop_map(Operation::Append),
        2 => (payload(), 0.0..1.0).prop_map(|(payload, share)| Operation::CrashWhileAppending(payload, share)),
        1 => (payload(), 0.0..1.0).prop_map(|(payload, share)| Operation::AppendThenDamage(payload, share)),
        1 => (0..5_u64).prop_map(Operation::Release),
        1 => Just(Operation::Seal),
        1 => Just(Operation::Reopen),
    ]
}

fn last_segment(folder: &Path) -> PathBuf {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).max().unwrap()
}

/// Gives `change` the last segment's bytes, and the place that is `share` of the way into its last record.
fn spoil(folder: &Path, payload: &[u8], share: f64, change: impl FnOnce(&mut Vec<u8>, usize)) {
    let (mut bytes, record) = (fs::read(last_segment(folder)).unwrap(), payload.len() + 24);
    let place = bytes.len() - record + (record as f64 * share) as usize;
    change(&mut bytes, place);
    fs::write(last_segment(folder), bytes).unwrap();
}

fn contents(log: &Arc<Log>, from: u64) -> Vec<(u64, Vec<u8>)> {
    let mut reader = log.reader(from);
    let runs = std::iter::repeat_with(|| reader.read().unwrap()).take_while(|run| !run.is_empty());
    runs.flatten().map(|message| (message.offset, message.payload.to_vec())).collect()
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn it_holds_exactly_the_intact_acknowledged_records_and_never_gives_an_offset_twice(steps in prop::collection::vec(step(), 1..30)) {
        let folder = tempfile::tempdir().unwrap();
        let folder = &folder.path().join("topic");
        let open = || Arc::new(Log::open(folder, SEGMENT_BYTES).unwrap());
        let (mut log, mut model, mut released, mut acknowledged) = (open(), BTreeMap::new(), 0, None);
        for step in steps {
            match step {
                Operation::Append(payload) => {
                    let offset = log.append(&payload).unwrap();
                    prop_assert!(acknowledged.replace(offset) < Some(offset));
                    model.insert(offset, payload);
                }
                Operation::CrashWhileAppending(payload, share) => {
                    log.append(&payload).unwrap();
                    spoil(folder, &payload, share, |bytes, place| bytes.truncate(place));
                    log = open();
                }
                Operation::AppendThenDamage(payload, share) => {
                    acknowledged = Some(log.append(&payload).unwrap());
                    spoil(folder, &payload, share, |bytes, place| bytes[place] ^= 4);
                    log = open();
                }
                Operation::Release(count) => {
                    released = log.end().min(released + count);
                    log.release(released).unwrap();
                }
                Operation::Seal => log.seal().unwrap(),
                Operation::Reopen => log = open(),
            }
            let expected: Vec<_> = model.range(released..).map(|(offset, payload)| (*offset, payload.clone())).collect();
            prop_assert_eq!(contents(&log, released), expected);
        }
        log.seal().unwrap();
        log.release(log.end()).unwrap();
        prop_assert_eq!((log.bytes(), fs::read_dir(folder).unwrap().count()), (0, 1));
    }
}

#[test]
fn a_segment_of_a_later_format_is_refused_and_not_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("00000000000000000000.v2.log"), "").unwrap();
    assert!(Log::open(folder.path(), SEGMENT_BYTES).unwrap_err().to_string().contains("newer CityPro"));
}
