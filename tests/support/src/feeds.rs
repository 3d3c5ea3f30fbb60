//! Rows as an edge would send them.

use citypro_broker::Envelope;
use citypro_broker::envelope::{Change, Mark};
use citypro_model::Contract;
use citypro_model::lateness::Timeliness;
use citypro_model::position::Stamp;
use citypro_model::time::Watermark;

/// Its fields are `id`, and `at` in seconds.
pub fn id_and_time_contract(feed: &str) -> String {
    let fields = "{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp', format = 'epoch_s' }";
    format!("feed = '{feed}'\ntime = 'at'\nfields = [{fields}]")
}

/// `rows` are pairs of id and second, all on time, and received at that second.
pub fn envelope(edge: &str, first_sequence: u64, rows: &[(i64, i64)], watermark_seconds: i64) -> Envelope {
    let csv: String = rows.iter().map(|(id, second)| format!("{id},{second}\n")).collect();
    let contract = Contract::parse(&id_and_time_contract("any")).unwrap();
    let mut chunks = citypro_formats::read_bytes("rows", format!("id,at\n{csv}").as_bytes(), &contract, None).unwrap();
    let watermark = Watermark::at(watermark_seconds * 1_000_000);
    let clock = Watermark::at(citypro_model::time::now());
    let stamp = Stamp { edge: edge.into(), generation: 1, first_sequence, watermark, clock };
    let mark = |received_at| Mark { timeliness: Timeliness::OnTime, change: Change::Insert, received_at, load: 0 };
    let marks = rows.iter().map(|(_, second)| mark(second * 1_000_000)).collect();
    Envelope { rows: chunks.remove(0).rows, marks, ..Envelope::empty(stamp) }
}

/// An undamaged frame that says it is of the next version.
pub fn of_next_format(frame: &[u8]) -> Vec<u8> {
    let mut later = frame[..frame.len() - 4].to_vec();
    later[4] += 1;
    later.extend(crc32fast::hash(&later).to_le_bytes());
    later
}
