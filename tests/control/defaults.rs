//! What is open on loopback, and closed elsewhere.

use std::fs;

use citypro_testing::{setting, web_client};

use super::Station;
use crate::process::{Server, citypro, outcome};

/// It is this machine, under a name that does not say so.
fn as_remote(url: &str) -> String {
    url.replace("127.0.0.1", "127.1")
}

#[tokio::test]
async fn metrics_need_a_token_from_anywhere_but_this_machine() {
    let station = Station::new();
    let (forwarded, token, wrong) =
        (("x-forwarded-for", "192.0.2.1"), ("authorization", "Bearer sesame"), ("authorization", "Bearer x"));
    for (flags, expected) in [
        ("", [401, 200, 200]),
        ("--behind-proxy", [401, 401, 401]),
        ("--behind-proxy --metrics-token sesame", [401, 200, 401]),
    ] {
        let core = Server::start(station.path(), &format!("core city.toml {flags}"));
        for ((name, value), status) in [forwarded, token, wrong].into_iter().zip(expected) {
            let request = web_client().build().unwrap().get(format!("{}/metrics", core.url())).header(name, value);
            let response = request.send().await.unwrap();
            assert_eq!(response.status(), status, "{flags}: {value}");
            assert_eq!(response.text().await.unwrap().contains("calls"), status == 200);
        }
        assert_eq!(core.page("/healthz").await.0, 200);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_cores_database_on_another_machine_must_prove_itself_unless_its_url_says_otherwise() {
    let (station, url) = (Station::new(), as_remote(&citypro_testing::new_postgres().await));
    let (status, _, said) =
        outcome(&mut citypro(station.path(), &format!("core --listen 127.0.0.1:0 --database {url}")));
    assert!(status == 1 && said.contains("sslrootcert=FILE") && said.contains("sslmode=disable"), "{said}");
    Server::start(station.path(), &format!("core --database {url}?sslmode=disable")).api().await;
}

#[test]
#[ignore = "needs PostgreSQL, PgBouncer, MySQL and MongoDB"]
fn an_agencys_database_on_another_machine_must_prove_itself_unless_its_url_says_otherwise() {
    let station = Station::new();
    let (table, collection) = ("type = 'database', table = 'absent'", "type = 'mongodb', collection = 'absent'");
    for (variable, rest, source, opt_out) in [
        ("CITYPRO_TEST_POSTGRES", "?ssl=true", table, "sslmode=disable"),
        // This one offers TLS, under a certificate that nobody vouches for.
        ("CITYPRO_TEST_OLD_CERTIFICATE", "?application_name=edge", table, "sslmode=disable"),
        ("CITYPRO_TEST_MYSQL", "/mysql?charset=utf8mb4", table, "ssl-mode=disabled"),
        ("CITYPRO_TEST_MONGODB", "/test?serverSelectionTimeoutMS=3000", collection, "tls=false"),
    ] {
        let try_with = |url: String| {
            let dataset = format!(
                "[[datasets]]\nagency = 'fire'\ncontract = 'calls.toml'\nsource = {{ {source}, url = '{url}' }}"
            );
            fs::write(station.path().join("city.toml"), dataset).unwrap();
            let (_, printed, said) = outcome(&mut citypro(station.path(), "edge test city.toml"));
            printed + &said
        };
        let url = as_remote(&setting(variable)) + rest;
        let (by_default, by_choice) = (try_with(url.clone()), try_with(format!("{url}&{opt_out}")));
        assert!(by_default.contains(opt_out) && !by_choice.contains("must prove itself"), "{by_default}\n{by_choice}");
    }
}
