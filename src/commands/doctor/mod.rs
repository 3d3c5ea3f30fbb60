//! `citypro doctor`

#[cfg(feature = "city")]
mod city;
mod edges;
#[cfg(feature = "city")]
mod files;
mod machine;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::Failure;
#[cfg(feature = "city")]
use crate::server::backend::BackendOptions;
use crate::server::{self, DEFAULT_DATA, Exposure, KafkaOptions};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(after_help = "Give it the settings of the server to check. It exits with 1 on a fault.")]
#[command(mut_arg("tls_certificate", |flag| flag.help("The server's PEM certificate chain")))]
pub struct Doctor {
    /// The server's city file, or the edge's own
    #[arg(value_name = "CITY.toml")]
    city: Option<PathBuf>,
    /// The data folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    #[cfg(feature = "city")]
    #[command(flatten)]
    backend: BackendOptions,
    #[cfg(not(feature = "city"))]
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    exposure: Exposure,
}

/// Something that works, and how well.
enum Finding {
    Sound(String),
    Doubtful(String),
}

type Check = Result<Finding, Failure>;

#[derive(Default)]
struct Report {
    faults: usize,
}

impl Report {
    async fn add(&mut self, subject: &str, check: impl Future<Output = Check>) {
        let silence = || Err(Failure::wrong(format!("it gave no answer in {} s", TIMEOUT.as_secs())));
        let (verdict, text) = match tokio::time::timeout(TIMEOUT, check).await.unwrap_or_else(|_| silence()) {
            Ok(Finding::Sound(text)) => ("ok", text),
            Ok(Finding::Doubtful(text)) => ("warning", text),
            Err(failure) => {
                self.faults += 1;
                ("FAULT", failure.to_string())
            }
        };
        writeln!(std::io::stdout(), "{verdict:8} {subject:12} {text}").ok();
    }
}

impl Doctor {
    pub fn run(self) -> Result<(), Failure> {
        server::run(async {
            let mut report = Report::default();
            report.add("disk", async { machine::disk(&self.data) }).await;
            report.add("data", async { machine::data(&self.data) }).await;
            if let Some(path) = &self.city {
                report.add("file", async { machine::city_file(path) }).await;
            }
            if let Some(certificate) = self.exposure.certificate() {
                report.add("certificate", async { machine::certificate(&self.exposure, certificate) }).await;
            }
            if self.kafka().broker.is_some() {
                report.add("broker", broker(self.kafka())).await;
            }
            #[cfg(feature = "city")]
            city::examine(&mut report, &self.data, &self.backend).await;
            edges::examine(&mut report, &self.data).await;
            match report.faults {
                0 => Ok(()),
                faults => Err(anyhow::anyhow!("{faults} of the checks failed").into()),
            }
        })
    }

    fn kafka(&self) -> &KafkaOptions {
        #[cfg(feature = "city")]
        return &self.backend.kafka;
        #[cfg(not(feature = "city"))]
        &self.kafka
    }
}

async fn broker(options: &KafkaOptions) -> Check {
    let kafka = options.connect()?.ok_or_else(|| Failure::wrong("give --broker"))?;
    let advice = "check the address, --broker-settings, and the listeners that Kafka advertises";
    let (brokers, replicas) = kafka.survey().await.map_err(|cause| Failure::wrong(format!("{cause}; {advice}")))?;
    Ok(match replicas.iter().find(|(_, copies)| **copies < 2) {
        Some((topic, _)) => Finding::Doubtful(format!("{topic} has one replica, so one lost disk would lose its rows")),
        None => Finding::Sound(format!("brokers: {brokers}; CityPro's topics: {}", replicas.len())),
    })
}

/// `theirs` is another machine's time, in microseconds, read just now.
fn clock(whose: &str, theirs: i64) -> Check {
    const MOST_SECONDS: f64 = 3.0;
    let ahead = citypro_model::time::now().saturating_sub(theirs) as f64 / 1e6;
    if ahead.abs() <= MOST_SECONDS {
        return Ok(Finding::Sound(format!("this machine's clock agrees with {whose}")));
    }
    let side = if ahead > 0.0 { "ahead of" } else { "behind" };
    Err(Failure::wrong(format!("this machine's clock is {:.0} s {side} {whose}; run NTP on both", ahead.abs())))
}
