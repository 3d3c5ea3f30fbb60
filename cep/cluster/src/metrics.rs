//! What a worker offers at `/metrics`.

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::{BrokerError, Publisher, Topic};
use citypro_model::link::RuleReport;
use citypro_model::time;
use citypro_telemetry::{Sample, Stage};

use crate::Worker;

/// Times each message of a worker's results until the broker has taken it.
pub(crate) struct MeasuredPublisher<P>(pub P);

#[async_trait]
impl<P: Publisher> Publisher for MeasuredPublisher<P> {
    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        Stage::PublishResults.measure(self.0.publish(topic, payload)).await
    }
}

impl Worker {
    pub fn metrics(&self) -> Vec<Sample> {
        let (reports, load) = (self.runner.reports(), self.runner.load());
        let sum = |measure: fn(&RuleReport) -> u64| reports.iter().map(measure).sum();
        let waiting = load.rules.iter().map(|rule| rule.lag_seconds as u64).max().unwrap_or(0);
        let totals = [
            ("citypro_cep_coordinator", "1 while this worker places the rules", self.coordinator.is_leading().into()),
            ("citypro_cep_engine_up", "0 while its engine, in another process, is down", load.outage.is_none().into()),
            ("citypro_cep_rules", "Rules on this worker", sum(|_| 1)),
            (
                "citypro_cep_rules_degraded",
                "Rules whose results may be incomplete",
                sum(|rule| rule.health.degraded.is_some().into()),
            ),
            ("citypro_cep_state_bytes", "State kept by this worker's rules", sum(|rule| rule.health.state_bytes)),
            ("citypro_cep_readers", "One for each feed, and more while rules catch up", load.readers),
            ("citypro_cep_backlog_seconds", "How long the oldest unread message has waited", waiting),
            (
                "citypro_cep_cpu_milliseconds_total",
                "Spent on reading, rules and checkpoints",
                (load.cpu_seconds * 1e3) as u64,
            ),
            (
                "citypro_cep_checkpoint_milliseconds",
                "How long the last checkpoint took",
                (load.checkpoint_seconds * 1e3) as u64,
            ),
            ("citypro_cep_received_bytes_total", "Of messages and of restored state", load.received_bytes),
            ("citypro_cep_fenced_checkpoints_total", "Refused, since their rule had moved", self.checkpoints.fenced()),
        ];
        let lags = self.runner.watermarks().into_iter().filter(|(_, watermark)| watermark.has_begun());
        let lags = lags.map(|(rule, watermark)| {
            let seconds = time::now().saturating_sub(watermark.micros()).max(0) / time::MICROS_PER_SECOND;
            let help = "How far a rule's last checkpoint is behind the clock";
            Sample::new("citypro_cep_lag_seconds", help, seconds.cast_unsigned()).label("rule", &rule)
        });
        let totals = totals.into_iter().map(|(name, help, value)| Sample::new(name, help, value));
        totals.chain(lags).chain(self.verifier.metrics("cep")).collect()
    }
}
