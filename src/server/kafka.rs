//! The flags that name Kafka.

use std::path::PathBuf;

use citypro_broker::KafkaBroker;
use clap::Args;

use crate::failure::Failure;
use crate::flag_error::FlagError;

#[derive(Args, Default)]
pub struct KafkaOptions {
    /// The city's Kafka [default: a log embedded in the core]
    #[arg(long, value_name = "kafka://HOST:PORT", value_parser = parse_servers, env = "CITYPRO_BROKER")]
    pub broker: Option<String>,
    /// librdkafka's settings for TLS and SCRAM or a client certificate, as NAME=VALUE lines
    #[arg(long, value_name = "FILE", requires = "broker", env = "CITYPRO_BROKER_SETTINGS")]
    broker_settings: Option<PathBuf>,
}

impl KafkaOptions {
    pub fn connect(&self) -> Result<Option<KafkaBroker>, Failure> {
        let Some(servers) = &self.broker else { return Ok(None) };
        let mut kafka = KafkaBroker::new(servers);
        if let Some(file) = &self.broker_settings {
            let properties = citypro_formats::read_text(file).map_err(Failure::wrong)?;
            kafka = kafka
                .with_properties(&properties)
                .map_err(|cause| Failure::wrong(format!("{}, {cause}", file.display())))?;
        }
        if kafka.is_exposed_by_default() {
            let advice = "set security.protocol in --broker-settings, to ssl or sasl_ssl, or to plaintext on a network that you trust";
            return Err(Failure::wrong(format!("Kafka at {servers} is on another machine, so {advice}")));
        }
        Ok(Some(kafka))
    }
}

fn parse_servers(text: &str) -> Result<String, FlagError> {
    let servers = text
        .strip_prefix("kafka://")
        .map(|servers| servers.trim_end_matches('/'))
        .filter(|servers| !servers.is_empty());
    servers.map(str::to_owned).ok_or(FlagError::Unfit("write it as kafka://HOST:PORT, with commas between several"))
}
