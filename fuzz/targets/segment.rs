#![no_main]

// By path, since the broker's crate would bring librdkafka with it.
#[path = "../../common/broker/src/embedded/record.rs"]
mod record;

libfuzzer_sys::fuzz_target!(|damage: &[u8]| {
    let segment = [damage, &record::encode(7, b"rows"), damage].concat();
    let scan = record::scan(&segment.into());
    // A fuzzer can forge a checksum, and so make an intact record of its own that covers this one.
    match &scan.records[..] {
        [] => panic!("an intact record was passed over"),
        [only] if only.offset == 7 && only.payload == "rows" => assert_eq!(scan.broken_tail, damage.len()),
        _ => {}
    }
});
