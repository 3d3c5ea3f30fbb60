//! Tests of `citypro-telemetry`.

use std::time::Duration;

use citypro_telemetry::{Sample, Stage, exposition, stage_latencies};

#[test]
fn metrics_of_one_name_are_one_family() {
    let rows = |feed| Sample::new("rows_total", "Rows", 2).label("feed", feed);
    assert_eq!(
        exposition(vec![rows("a"), Sample::new("open", "Open", 1), rows("b")]),
        "# HELP open Open\n# TYPE open gauge\nopen 1\n\
         # HELP rows_total Rows\n# TYPE rows_total counter\nrows_total{feed=\"a\"} 2\nrows_total{feed=\"b\"} 2\n"
    );
}

#[test]
fn a_label_stays_text() {
    let text = exposition(vec![Sample::new("open", "Open", 1).label("feed", "a\"} 7\nforged")]);
    assert!(text.ends_with("open{feed=\"a\\\"} 7\\nforged\"} 1\n"), "{text}");
}

#[tokio::test]
async fn each_stage_has_its_own_histogram() {
    Stage::Raise.observe(Duration::from_millis(3));
    Stage::Raise.observe(Duration::from_secs(3));
    assert_eq!(Stage::Notify.measure(async { 7 }).await, 7);
    assert_eq!(Stage::Evaluate.measure_blocking(|| 8), 8);
    let text = stage_latencies();
    for line in [
        "citypro_stage_seconds_bucket{stage=\"raise\",le=\"0.002\"} 0",
        "citypro_stage_seconds_bucket{stage=\"raise\",le=\"0.004\"} 1",
        "citypro_stage_seconds_count{stage=\"raise\"} 2",
        "citypro_stage_seconds_count{stage=\"notify\"} 1",
        "citypro_stage_seconds_count{stage=\"evaluate\"} 1",
    ] {
        assert!(text.lines().any(|own| own == line), "{line} is not in {text}");
    }
    assert!(!text.contains("intake"), "a stage that this process never ran has no series");
}
