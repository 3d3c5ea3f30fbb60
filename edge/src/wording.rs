//! Failures as the core is told of them: in plain words, and with no folder, address or credential.

use std::io::{self, ErrorKind};

/// What the system's error behind a failure means, if there is one and it is common.
pub fn plain_cause(error: &anyhow::Error) -> Option<&'static str> {
    // Some libraries keep only its text.
    let in_text = |text: String| {
        let number = text.split_once("(os error ")?.1.split_once(')')?.0.parse().ok()?;
        meaning(io::Error::from_raw_os_error(number).kind())
    };
    error.chain().find_map(|cause| {
        let (kind, text) = (cause.downcast_ref::<io::Error>().map(io::Error::kind), cause.to_string());
        let is_unknown_name = text.contains("failed to lookup address").then_some("its server's name is not known");
        kind.and_then(meaning).or(is_unknown_name).or_else(|| in_text(text))
    })
}

fn meaning(kind: ErrorKind) -> Option<&'static str> {
    Some(match kind {
        ErrorKind::ConnectionRefused => "its server refuses connections",
        ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => "its connection was cut",
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown => {
            "its server cannot be reached over the network"
        }
        ErrorKind::TimedOut => "its server does not answer in time",
        ErrorKind::AddrInUse => "another program is using its port",
        ErrorKind::AddrNotAvailable => "its address is not one of the edge's machine",
        ErrorKind::NotFound | ErrorKind::NotADirectory => "a file or a folder is missing",
        ErrorKind::StaleNetworkFileHandle => "a shared folder is no longer mounted",
        ErrorKind::PermissionDenied => "the edge lacks a permission",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "the edge's disk is full",
        ErrorKind::ReadOnlyFilesystem => "the edge's disk cannot be written to",
        _ => return None,
    })
}

/// Goes on from `failure`, for an error that may quote a row.
pub fn with_plain_cause(failure: &str, error: &anyhow::Error) -> String {
    let cause = plain_cause(error).map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("{failure}{cause}. The edge's log says {}.", if cause.is_empty() { "why" } else { "more" })
}

/// For an error in a contract or in a source's settings, which quotes no row.
pub fn of_settings(error: &anyhow::Error) -> String {
    if let Some(cause) = plain_cause(error) {
        return cause.into();
    }
    let text = format!("{error:#}");
    // A quoted setting may hold a password.
    let text = match text.find('"').zip(text.rfind('"')).filter(|(first, last)| first < last) {
        Some((first, last)) => format!("{}…{}", &text[..first], &text[last + 1..]),
        None => text,
    };
    let public = |word: &'_ str| match word.rsplit(['/', '\\']).next() {
        Some(name) if !word.contains("://") && !word.contains('@') => name.to_owned(),
        _ => "…".to_owned(),
    };
    let text = text.split(" (os error ").next().unwrap_or_default();
    Vec::from_iter(text.split_whitespace().map(public)).join(" ").trim_end_matches('.').to_owned()
}
