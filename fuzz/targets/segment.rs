#![no_main]

// By path, since the broker's crate would bring librdkafka with it.
#[path = "../../common/broker/src/embedded/record.rs"]
mod record;

#[derive(Debug)]
pub struct Message {
    offset: u64,
    payload: bytes::Bytes,
}

libfuzzer_sys::fuzz_target!(|damage: &[u8]| {
    let segment = [damage, &record::encode(7, b"rows"), damage].concat();
    let scan = record::scan(&segment.into());
    assert!(scan.messages.iter().any(|message| message.offset == 7 && message.payload == "rows"));
    assert!(scan.broken_tail <= damage.len());
});
