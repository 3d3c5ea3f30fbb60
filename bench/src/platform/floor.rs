//! An alert's way with no work on it: the same three hops over loopback, and the same four syncs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::provider::{Schedule, sleep_until};

const MESSAGE: [u8; 512] = [0; 512];

/// Each probe's latency.
pub fn measure(schedule: Schedule) -> anyhow::Result<Vec<Duration>> {
    let folder = tempfile::tempdir()?;
    let file = |name: &str| File::create(folder.path().join(name));
    let ((mut provider, edge_in), (edge_out, core_in), (core_out, mut client)) = (hop()?, hop()?, hop()?);
    let (at_edge, at_core) = ([file("cache")?, file("alerts")?], [file("broker")?, file("database")?]);
    // Each ends when its input closes, and a failure shows as the client's input closing early.
    thread::spawn(move || pass_on(edge_in, at_edge, edge_out));
    thread::spawn(move || pass_on(core_in, at_core, core_out));
    thread::spawn(move || {
        schedule.probes().try_for_each(|due| {
            sleep_until(due);
            provider.write_all(&MESSAGE)
        })
    });
    let mut message = MESSAGE;
    let latencies = schedule.probes().map(|due| client.read_exact(&mut message).map(|()| Instant::now() - due));
    Ok(latencies.collect::<Result<_, _>>()?)
}

fn hop() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sender = TcpStream::connect(listener.local_addr()?)?;
    sender.set_nodelay(true)?;
    Ok((sender, listener.accept()?.0))
}

fn pass_on(mut input: TcpStream, mut files: [File; 2], mut output: TcpStream) -> io::Result<()> {
    let mut message = MESSAGE;
    loop {
        input.read_exact(&mut message)?;
        files.iter_mut().try_for_each(|file| file.write_all(&message).and_then(|()| file.sync_data()))?;
        output.write_all(&message)?;
    }
}
