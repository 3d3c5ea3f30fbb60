//! Readings that a tier takes when it is scraped.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    /// A counter's name ends in `_total`; any other is a gauge.
    pub name: &'static str,
    pub help: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub value: u64,
}

impl Sample {
    pub fn new(name: &'static str, help: &'static str, value: u64) -> Self {
        Self { name, help, labels: Vec::new(), value }
    }

    pub fn label(mut self, name: &'static str, value: &str) -> Self {
        self.labels.push((name, value.to_owned()));
        self
    }
}

/// In order of name.
#[derive(Debug)]
struct Scrape(Vec<Sample>);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for family in self.0.chunk_by(|a, b| a.name == b.name) {
            let Sample { name, help, .. } = family[0];
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut encoder = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for sample in family {
                let encoder = encoder.encode_family(&sample.labels)?;
                match counter {
                    Some(_) => ConstCounter::new(sample.value).encode(encoder)?,
                    None => ConstGauge::new(sample.value).encode(encoder)?,
                }
            }
        }
        Ok(())
    }
}

/// Prometheus's text format.
pub fn exposition(mut samples: Vec<Sample>) -> String {
    samples.sort_by_key(|sample| sample.name);
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Scrape(samples)));
    text_of(&registry)
}

pub(crate) fn text_of(registry: &Registry) -> String {
    let mut text = String::new();
    if prometheus_text::encode(&mut text, registry).is_err() {
        tracing::error!("a metric is out of the range that Prometheus takes");
    }
    text
}
