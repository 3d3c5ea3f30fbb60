//! Confluent's wire format: a zero byte, the id of the schema, and the data. Protobuf's opens with the way to its type.

/// The schema's id, and the data.
pub fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, data) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), data))
}

/// The index of the type among its file's messages, and then among those nested in each. Gives the rest too.
pub fn message_indexes(mut data: &[u8]) -> Option<(Vec<usize>, &[u8])> {
    let indexes = match zigzag(&mut data)? {
        // The file's first message is the usual one, and has this short form.
        0 => vec![0],
        count => (0..count).map(|_| zigzag(&mut data)).collect::<Option<_>>()?,
    };
    Some((indexes, data))
}

/// One that is not negative.
fn zigzag(data: &mut &[u8]) -> Option<usize> {
    const LONGEST: usize = 4;
    let length = 1 + data.iter().take(LONGEST).position(|byte| *byte < 0x80)?;
    let number = data.split_off(..length)?.iter().rfold(0, |number, byte| number << 7 | usize::from(byte & 0x7f));
    number.is_multiple_of(2).then_some(number / 2)
}
