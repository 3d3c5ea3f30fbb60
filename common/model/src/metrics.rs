//! Readings that each tier offers at `/metrics`.

#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    /// A counter's name ends in `_total`; any other is a gauge.
    pub name: &'static str,
    pub help: &'static str,
    /// Values are checked names, so they need no escaping.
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

/// Prometheus's text format.
pub fn exposition(mut samples: Vec<Sample>) -> String {
    samples.sort_by_key(|sample| sample.name);
    let mut text = String::new();
    for family in samples.chunk_by(|a, b| a.name == b.name) {
        let Sample { name, help, .. } = family[0];
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for sample in family {
            let labels: Vec<_> = sample.labels.iter().map(|(label, value)| format!("{label}=\"{value}\"")).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            text += &format!("{name}{labels} {}\n", sample.value);
        }
    }
    text
}
