#![no_main]

// By path, since the edge's crate would bring all of DataFusion with it.
#[path = "../../edge/src/sources/kafka/framing.rs"]
mod framing;
#[path = "../../edge/src/sources/kafka/wkb.rs"]
mod wkb;

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    if let Some((indexes, rest)) = framing::unframe(message).and_then(|(_, data)| framing::message_indexes(data)) {
        assert!(!indexes.is_empty() && indexes.len() < message.len() && message.ends_with(rest));
    }
    if let Some(point) = wkb::point(message) {
        assert_eq!(wkb::point(&[message, b"N"].concat()), Some(point));
    }
});
