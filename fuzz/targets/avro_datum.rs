#![no_main]

use std::sync::LazyLock;

use citypro_formats::AvroDatums;

static DATUMS: LazyLock<AvroDatums> = LazyLock::new(|| {
    let schema = r#"{"type": "record", "name": "Any", "fields": [{"name": "value", "type": [
        "null", "boolean", "float", "double", "Any",
        {"type": "int", "logicalType": "time-millis"},
        {"type": "long", "logicalType": "timestamp-millis"},
        {"type": "string", "logicalType": "uuid"},
        {"type": "bytes", "logicalType": "big-decimal"},
        {"type": "fixed", "name": "Fee", "size": 17, "logicalType": "decimal", "precision": 40, "scale": 3},
        {"type": "enum", "name": "Kind", "symbols": ["fire", "flood"]},
        {"type": "array", "items": "Any"},
        {"type": "map", "values": "Any"}]}]}"#;
    AvroDatums::new(schema, &[]).expect("the schema is sound")
});

libfuzzer_sys::fuzz_target!(|datum: &[u8]| {
    if let Ok(row) = DATUMS.decode(datum) {
        assert!(row.json.starts_with('{') && !row.json.contains('\n'));
        assert!(DATUMS.decode(&[datum, &[0]].concat()).is_err());
    }
});
