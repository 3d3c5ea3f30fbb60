//! An agency's system: it writes the workload's rows to an edge's socket, at full speed or on a schedule.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use citypro_model::time;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub const CONTRACT: &str = "feed = 'trades'\ntime = 'at'\nfields = [
    { name = 'at', type = 'timestamp', format = 'epoch_ms' }, { name = 'symbol', type = 'text' },
    { name = 'account', type = 'int' }, { name = 'kind', type = 'text' }, { name = 'price', type = 'float' }]";

const TICK: Duration = Duration::from_millis(1);
const ROWS_PER_WRITE: u64 = 4096;
/// How far behind its place a late row is stamped: more than any `lateness` that an edge would learn.
const LATE_BY_SECONDS: u64 = 20 * 60;

/// What follows the time in a row. They repeat, so that making rows costs the machine little.
static TAILS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let random = &mut StdRng::seed_from_u64(1);
    let mut tail = || {
        let symbol = if random.random_bool(0.1) { 0 } else { random.random_range(1..10_000) };
        let (account, kind) = (random.random_range(0..100_000), ["F", "P"][random.random_range(0..2)]);
        tail(symbol, account, kind, random.random_range(0..1000))
    };
    (0..300_007).map(|_| tail()).collect()
});
/// The event time of the first row, in seconds. A row stands for a millisecond, and no watermark passes the clock, so it
/// lies well in the past.
static START: LazyLock<u64> = LazyLock::new(|| {
    let now = (time::now() / time::MICROS_PER_SECOND).cast_unsigned();
    (now - 100 * 86_400).next_multiple_of(3600)
});

fn tail(symbol: u32, account: u64, kind: &str, cents: u32) -> String {
    let price = format!("{}.{:02}", cents / 100, cents % 100);
    format!(",\"symbol\":\"S{symbol}\",\"account\":{account},\"kind\":\"{kind}\",\"price\":{price}}}\n")
}

/// The event time of a row, in milliseconds.
pub fn time_of(row: u64) -> u64 {
    *START * 1000 + row
}

pub fn write_rows(rows: Range<u64>, bytes: &mut Vec<u8>) {
    write_some_late(rows, None, bytes);
}

fn write_some_late(rows: Range<u64>, one_late_in: Option<u64>, bytes: &mut Vec<u8>) {
    let (mut head, mut late_head) = (String::new(), String::new());
    for row in rows {
        if head.is_empty() || row % 1000 == 0 {
            head = format!("{{\"at\":{}", time_of(row) / 1000);
            late_head = format!("{{\"at\":{}", time_of(row) / 1000 - LATE_BY_SECONDS);
        }
        let is_late = one_late_in.is_some_and(|count| row % count == count - 1);
        bytes.extend_from_slice(if is_late { &late_head } else { &head }.as_bytes());
        bytes.extend([100, 10, 1].map(|place| b'0' + (row / place % 10) as u8));
        bytes.extend_from_slice(TAILS[row as usize % TAILS.len()].as_bytes());
    }
}

/// When rows are due. A stall does not move it, so the time that rows wait to be written counts against the platform.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
    pub rows_per_second: f64,
    pub length: Duration,
    /// This often, one more row of kind `X` is sent, with its number as its account.
    pub probe_every: Option<Duration>,
}

impl Schedule {
    pub fn from_now(rows_per_second: f64, length: Duration) -> Self {
        LazyLock::force(&TAILS);
        Self { start: Instant::now(), rows_per_second, length, probe_every: None }
    }

    /// When each probe is due.
    pub fn probes(self) -> impl Iterator<Item = Instant> {
        let dues = (1..).map_while(move |number| Some(self.probe_every? * number));
        dues.take_while(move |due| *due <= self.length).map(move |due| self.start + due)
    }
}

pub fn sleep_until(due: Instant) {
    thread::sleep(due.saturating_duration_since(Instant::now()));
}

pub struct Provider {
    socket: TcpStream,
    /// Gives the edge's last line, once it has closed the connection.
    last_word: JoinHandle<Option<String>>,
    /// The workload's next row.
    next: u64,
    pub sent: u64,
    one_late_in: Option<u64>,
}

impl Provider {
    pub fn connect(address: &str) -> anyhow::Result<Self> {
        LazyLock::force(&TAILS);
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let replies = BufReader::new(socket.try_clone()?);
        let last_word = thread::spawn(|| replies.lines().map_while(Result::ok).last());
        Ok(Self { socket, last_word, next: 0, sent: 0, one_late_in: None })
    }

    pub fn with_one_late_in(self, count: u64) -> Self {
        Self { one_late_in: Some(count), ..self }
    }

    pub fn skip_to(self, row: u64) -> Self {
        Self { next: row, ..self }
    }

    pub fn flood(mut self, rows: u64) -> anyhow::Result<Self> {
        let end = self.next + rows;
        while self.next < end {
            self.send_up_to(end.min(self.next + ROWS_PER_WRITE), None)?;
        }
        Ok(self)
    }

    pub fn keep_to(mut self, schedule: Schedule) -> anyhow::Result<Self> {
        let (first, mut probes) = (self.next, (0..).zip(schedule.probes()).peekable());
        for elapsed in (1..).map(|tick| TICK * tick).take_while(|elapsed| *elapsed <= schedule.length) {
            sleep_until(schedule.start + elapsed);
            let probe = probes.next_if(|(_, due)| *due <= schedule.start + elapsed).map(|(number, _)| number);
            self.send_up_to(first + (schedule.rows_per_second * elapsed.as_secs_f64()) as u64, probe)?;
        }
        Ok(self)
    }

    /// Waits until every row is on the edge's disk, and gives their number.
    pub fn finish(self) -> anyhow::Result<u64> {
        self.socket.shutdown(std::net::Shutdown::Write)?;
        let word = self.last_word.join().ok().flatten().context("the edge acknowledged nothing")?;
        ensure!(word == format!("ok {}", self.sent), "after {} rows, the edge said {word:?}", self.sent);
        Ok(self.sent)
    }

    fn send_up_to(&mut self, end: u64, probe: Option<u64>) -> anyhow::Result<()> {
        let mut bytes = Vec::with_capacity(100 * (end - self.next + 1) as usize);
        write_some_late(self.next..end, self.one_late_in, &mut bytes);
        if let Some(number) = probe {
            write!(bytes, "{{\"at\":{}{}", time_of(end), tail(0, number, "X", 0))?;
        }
        (self.sent, self.next) = (self.sent + end - self.next + u64::from(probe.is_some()), end);
        Ok(self.socket.write_all(&bytes)?)
    }
}
