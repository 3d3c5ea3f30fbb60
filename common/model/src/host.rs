//! Hosts, as URLs and settings name them.

use std::net::IpAddr;

/// Whether traffic to `host` stays on this machine. An IPv6 address may be in brackets.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether a database's client must insist on verified TLS: the server is on another machine, and `url` does not choose.
pub fn must_verify(host: &str, url: &str) -> bool {
    let mut settings = url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
    let is_chosen = settings.any(|setting| {
        let name = setting.split('=').next().unwrap_or_default();
        ["sslmode", "ssl-mode"].contains(&name)
    });
    let is_socket = host.starts_with('/');
    !is_chosen && !is_socket && !is_loopback(host)
}

/// For an error of TLS that [`must_verify`] has brought about.
pub fn tls_remedy(authority: &str, opt_out: &str) -> String {
    format!(
        "a database on another machine must prove itself by TLS; to trust your own authority, add {authority}=FILE to \
         the URL's query, or to do without, {opt_out}"
    )
}
