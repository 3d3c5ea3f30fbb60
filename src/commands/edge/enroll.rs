//! `citypro edge enroll`

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use citypro_edge::{Credentials, HttpTransport, is_running};
use citypro_model::trust::{EnrolmentReply, split_enrolment_token};
use clap::Args;

use super::Failure;
use crate::server::DEFAULT_DATA;
use crate::server::restart::Started;

#[derive(Args)]
pub struct Enroll {
    /// The core's address, such as https://citypro.example.org
    pub url: String,
    /// The one-time token from the agency's administrator
    token: String,
    /// Trust these PEM certificates for the core, in place of the system's authorities
    #[arg(long, value_name = "FILE")]
    authorities: Option<PathBuf>,
    /// Where to keep the edge's key, and later its cache
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
}

impl Enroll {
    pub async fn enrol(&self, feed: Option<&str>) -> Result<EnrolmentReply, Failure> {
        split_enrolment_token(&self.token)
            .ok_or_else(|| Failure::wrong("that is not a whole enrolment token; copy it again"))?;
        let authorities =
            self.authorities.as_deref().map(citypro_formats::read_text).transpose().map_err(Failure::wrong)?;
        let core = HttpTransport::new(&self.url, authorities).map_err(Failure::wrong)?;
        let (_, welcome) = Credentials::enrol(&core, &self.token, feed, &self.data.join("edges")).await?;
        eprintln!(
            "Enrolled as edge `{}` of `{}`. Its key is in {}, and stays there.",
            welcome.edge,
            welcome.agency,
            self.data.display()
        );
        Ok(welcome)
    }

    pub async fn run(&self) -> Result<(), Failure> {
        let welcome = self.enrol(None).await?;
        if self.is_taken_up_by_running_edge(&welcome) {
            return Ok(());
        }
        let data = if self.data == Path::new(DEFAULT_DATA) {
            String::new()
        } else {
            format!(" --data {}", self.data.display())
        };
        if let Some(Started { file, .. }) = Started::load(&self.folder_of(&welcome)) {
            eprintln!("Start it as before, with the rows that it has kept: citypro edge {}{data}", file.display());
            return Ok(());
        }
        if !welcome.contracts.is_empty() && write_new("edge.toml", &starter_file(&welcome))? {
            for (feed, contract) in &welcome.contracts {
                write_new(&format!("{feed}.toml"), contract)?;
            }
            eprintln!("Read each contract, and name its source in edge.toml.");
        }
        eprintln!("Start it with: citypro edge edge.toml{data}");
        Ok(())
    }

    pub fn is_taken_up_by_running_edge(&self, welcome: &EnrolmentReply) -> bool {
        let is_running = is_running(&self.folder_of(welcome));
        if is_running {
            eprintln!("The edge is running, and goes on with its new key by itself.");
        }
        is_running
    }

    fn folder_of(&self, welcome: &EnrolmentReply) -> PathBuf {
        self.data.join("edges").join(&welcome.edge)
    }
}

fn starter_file(EnrolmentReply { edge, agency, contracts }: &EnrolmentReply) -> String {
    let feed = |feed: &String| {
        let source = format!("# source = {{ type = \"file\", path = \"{feed}/*.csv\" }}");
        format!("[[feeds]]\nagency = \"{agency}\"\nedge = \"{edge}\"\ncontract = \"{feed}.toml\"\n{source}\n")
    };
    contracts.keys().map(feed).collect::<Vec<_>>().join("\n")
}

/// The agency's own files are never written over: they are what pins its contracts.
pub fn write_new(name: &str, text: &str) -> anyhow::Result<bool> {
    match File::create_new(name).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        written => written.map(|()| eprintln!("Wrote {name}.")).map(|()| true).context(name.to_owned()),
    }
}
