//! What any tier needs: a disk, its certificate and its file.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use chrono::{DateTime, Utc};
use citypro_edge::{Machine, ThisMachine};
use citypro_model::load::bytes_in_words;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::{Check, Failure, Finding};
use crate::city::LoadedCity;
use crate::server::{Exposure, unfinished_restore};

/// What an edge keeps free for its alerts. Under it, senders are held back.
const TOO_LITTLE_BYTES: u64 = 64 << 20;
const LITTLE_BYTES: u64 = 2 << 30;
const SLOW_SYNC: Duration = Duration::from_millis(50);
const RENEWAL_NOTICE: Duration = Duration::from_secs(14 * 86_400);

pub fn disk(data: &Path) -> Check {
    let data = std::path::absolute(data)?;
    let folder = data.ancestors().find(|folder| folder.exists()).unwrap_or(&data);
    let syncs = || {
        let mut file = tempfile::tempfile_in(folder)?;
        let sync = |_| {
            let start = Instant::now();
            file.write_all(&[0; 4096]).and_then(|()| file.sync_data()).map(|()| start.elapsed())
        };
        (0..9).map(sync).collect::<std::io::Result<Vec<_>>>()
    };
    let mut syncs = syncs().with_context(|| format!("{} cannot be written to", folder.display()))?;
    syncs.sort();
    let (sync, free) = (syncs[syncs.len() / 2], ThisMachine.free_bytes(folder));
    let facts = format!("{} has {} free, and a sync takes {sync:.1?}", folder.display(), bytes_in_words(free as f64));
    match free {
        ..TOO_LITTLE_BYTES => Err(Failure::wrong(format!("{facts}; make room"))),
        TOO_LITTLE_BYTES..LITTLE_BYTES => {
            Ok(Finding::Doubtful(format!("{facts}; that leaves little for an outage's backlog")))
        }
        _ if sync > SLOW_SYNC => Ok(Finding::Doubtful(format!("{facts}; an alert waits for four of those"))),
        _ => Ok(Finding::Sound(facts)),
    }
}

/// With a mistaken folder, the checks of its database and its edges would be left out unnoticed.
pub fn data(data: &Path) -> Check {
    unfinished_restore::refuse(data)?;
    let parts = Vec::from_iter(["core", "cep", "edges"].into_iter().filter(|part| data.join(part).is_dir()));
    Ok(match parts.is_empty() {
        true => Finding::Doubtful(format!("no server has run in {}; if one has run, give its --data", data.display())),
        false => Finding::Sound(format!("{} has {}", data.display(), parts.join(", "))),
    })
}

pub fn certificate(exposure: &Exposure, file: &Path) -> Check {
    // This checks it against its key.
    exposure.acceptor(([127, 0, 0, 1], 0).into())?;
    let (shown, der) = (file.display(), CertificateDer::from_pem_file(file)?);
    let validity = *Certificate::from_der(&der).with_context(|| shown.to_string())?.tbs_certificate().validity();
    let [from, until] =
        [validity.not_before, validity.not_after].map(|time| SystemTime::UNIX_EPOCH + time.to_unix_duration());
    let (now, day) = (SystemTime::now(), |time: SystemTime| DateTime::<Utc>::from(time).format("%F %R UTC"));
    if now < from {
        Err(Failure::wrong(format!("{shown} is not valid before {}; check the clock", day(from))))
    } else if now > until {
        Err(Failure::wrong(format!("{shown} expired on {}; renew it", day(until))))
    } else if now + RENEWAL_NOTICE > until {
        Ok(Finding::Doubtful(format!("{shown} expires on {}; renew it, and restart", day(until))))
    } else {
        Ok(Finding::Sound(format!("{shown} fits its key, and holds until {}", day(until))))
    }
}

pub fn city_file(path: &Path) -> Check {
    LoadedCity::load(path)?;
    Ok(Finding::Sound(format!("{} and its contracts can be read", path.display())))
}
