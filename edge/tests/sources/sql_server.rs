//! SQL Server's connector, against a script of replies in its protocol, TDS. No SQL is run.

use std::time::Duration;

use citypro_edge::try_source;
use citypro_model::contract::FieldType;
use citypro_model::source::Source;
use citypro_testing::settles_at;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::inference::{fields, infer};
use super::released::with_bookmark;
use crate::harness::Site;

const PRELOGIN_WITHOUT_ENCRYPTION: [u8; 7] = [1, 0, 6, 0, 1, 0xFF, 2];
const DONE: [u8; 13] = [0xFD, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const COLLATION: [u8; 5] = [0x09, 0x04, 0xD0, 0, 0x34];

fn wide(units: impl IntoIterator<Item = u16>) -> Vec<u8> {
    units.into_iter().flat_map(u16::to_le_bytes).collect()
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_le_bytes(), bytes].concat()
}

/// Gives its port. `login` and `rows` are the tokens that answer a login, and every statement.
async fn serve(login: Vec<u8>, rows: Vec<u8>) -> u16 {
    serve_by_statement(login, move |_| rows.clone()).await
}

async fn serve_by_statement(login: Vec<u8>, rows: impl Fn(&str) -> Vec<u8> + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut header = [0; 8];
            while socket.read_exact(&mut header).await.is_ok() {
                let mut request = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - header.len()];
                socket.read_exact(&mut request).await.unwrap();
                let reply = match header[0] {
                    0x12 => PRELOGIN_WITHOUT_ENCRYPTION.to_vec(),
                    0x10 => [&login[..], &DONE].concat(),
                    _ => {
                        let statement = String::from_iter(request.iter().step_by(2).map(|byte| char::from(*byte)));
                        [&rows(&statement)[..], &DONE].concat()
                    }
                };
                let length = ((reply.len() + header.len()) as u16).to_be_bytes();
                socket.write_all(&[&[4, 1][..], &length, &[0, 0, 1, 0], &reply].concat()).await.ok();
            }
        }
    });
    port
}

fn redirection(port: u16) -> Vec<u8> {
    let host = "127.0.0.1\\NODE";
    let place = [vec![0], wide([port, host.len() as u16]), wide(host.encode_utf16())].concat();
    [vec![0xE3], with_length(&[vec![20], with_length(&place), vec![0, 0]].concat())].concat()
}

/// Each cell is a column's name, its type and its value.
fn one_row(cells: &[(&str, Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let columns = cells.iter().flat_map(|(name, kind, _)| {
        [vec![0, 0, 0, 0, 1, 0], kind.clone(), vec![name.len() as u8], wide(name.encode_utf16())].concat()
    });
    let values = cells.iter().flat_map(|(.., value)| value.clone());
    [0x81, cells.len() as u8, 0].into_iter().chain(columns).chain([0xD1]).chain(values).collect()
}

fn nvarchar(name: &str, units: Vec<u16>) -> (&str, Vec<u8>, Vec<u8>) {
    (name, [&[0xE7, 100, 0][..], &COLLATION].concat(), with_length(&wide(units)))
}

fn text<'a>(name: &'a str, text: &str) -> (&'a str, Vec<u8>, Vec<u8>) {
    nvarchar(name, text.encode_utf16().collect())
}

fn rowversion(name: &str, version: u64) -> (&str, Vec<u8>, Vec<u8>) {
    (name, vec![0xAD, 8, 0], with_length(&version.to_be_bytes()))
}

fn polling(server: &str) -> Site {
    let url = format!("sqlserver://{server};user=edge;password=sesame;encrypt=DANGER_PLAINTEXT");
    let fields = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' },
        { name = 'fee', type = 'decimal' }, { name = 'note', type = 'text' }]";
    Site::new(fields, &format!("source = {{ type = 'database', url = '{url}', table = 'calls', id = 'id' }}"))
}

#[tokio::test]
async fn it_follows_a_redirection_and_reads_a_numeric_id_and_half_a_surrogate_pair() {
    let numeric = |name, scale, digits: i32| {
        let value = [&[5, u8::from(digits >= 0)][..], &digits.unsigned_abs().to_le_bytes()].concat();
        (name, vec![0x6C, 5, 9, scale], value)
    };
    let row = one_row(&[
        numeric("id", 0, 7),
        numeric("fee", 3, -50),
        nvarchar("at", "2025-03-01T10:00:00Z".encode_utf16().collect()),
        nvarchar("note", vec![0x41, 0xD83D]),
    ]);
    let gateway = serve(redirection(serve(Vec::new(), row).await), Vec::new()).await;
    let site = polling(&format!("127.0.0.1:{gateway}")).started();
    site.city.gets_ids([7]).await;
    settles_at([-0.05], async || site.city.column("fee")).await;
    assert_eq!(site.city.column("note"), ["A\u{FFFD}"]);
}

#[tokio::test]
async fn an_instance_must_be_named_by_its_port() {
    for server in ["127.0.0.1\\CAD", "127.0.0.1;instanceName=CAD"] {
        let error = try_source(&polling(server).settings.feeds[0], Duration::from_secs(60)).await.unwrap_err();
        assert!(format!("{error:#}").contains("name the instance by its port"), "{error:#}");
    }
    let port = serve(Vec::new(), Vec::new()).await;
    for server in
        [format!("127.0.0.1:{port};instanceName=CAD"), format!("127.0.0.1;instanceName=CAD;portNumber={port}")]
    {
        try_source(&polling(&server).settings.feeds[0], Duration::from_secs(60)).await.unwrap();
    }
}

#[tokio::test]
async fn a_rowversion_below_the_bookmark_makes_it_read_the_table_again() {
    let port = serve_by_statement(Vec::new(), |statement| match statement {
        _ if statement.contains("AS upcoming") => {
            one_row(&[rowversion("lowest", 5), rowversion("highest", 5), rowversion("upcoming", 6)])
        }
        _ if statement.contains("> 0x") => Vec::new(),
        _ => one_row(&[text("id", "7"), text("at", "2025-03-01T10:00:00Z"), rowversion("version", 5)]),
    });
    let mut site = polling(&format!("127.0.0.1:{}", port.await));
    let Source::Database(settings) = &mut site.settings.feeds[0].source else { unreachable!() };
    (settings.id, settings.rowversion) = (None, Some("version".into()));
    let site = with_bookmark(site, "version", r#"{"rowversion":{"highest":"0x00000000000007D1"}}"#);
    site.city.gets_ids([7]).await;
    site.has_problem("counter has gone back").await;
}

#[tokio::test]
async fn a_contract_is_inferred_with_the_tables_own_key() {
    let port = serve_by_statement(Vec::new(), |statement| match statement {
        _ if statement.contains("is_primary_key") => one_row(&[text("column_name", "Unit")]),
        _ if statement.contains("LIMIT") => Vec::new(),
        _ => one_row(&[text("Unit", "12"), text("at", "2025-03-01T10:00:00Z")]),
    });
    let contract = infer(&polling(&format!("127.0.0.1:{}", port.await)), Duration::ZERO).await.unwrap();
    assert_eq!(fields(&contract), [("unit", FieldType::Text), ("at", FieldType::Timestamp)]);
    assert_eq!(contract.key, ["unit"]);
}
