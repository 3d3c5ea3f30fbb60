//! The course of the shifting runs: a column for each setting, and a row for each figure.

use std::path::Path;

use citypro_experiment::score::{Moment, Score};
use citypro_experiment::workload::{PHASE_SECONDS, WARM_UP_SECONDS};
use citypro_model::api::Policy;
use plotters::coord::Shift;
use plotters::prelude::*;

type Figure = (&'static str, fn(&Moment) -> f64);

const FIGURES: [Figure; 3] = [
    ("Imbalance", |moment| moment.imbalance),
    ("Backlog, in seconds of input", |moment| moment.backlog_seconds),
    ("Moves so far", |moment| moment.moves),
];
/// Okabe and Ito's, which are told apart with any colour vision.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const FONT: &str = "sans-serif";

/// Each setting has its title, and its scores in the order of [`Policy::ALL`].
pub fn draw(path: &Path, settings: &[(String, Vec<Score>)]) -> anyhow::Result<()> {
    let page = SVGBackend::new(path, (480 * settings.len() as u32, 720)).into_drawing_area();
    page.fill(&WHITE)?;
    for (column, (title, scores)) in page.split_evenly((1, settings.len())).iter().zip(settings) {
        let panels = column.margin(8, 0, 0, 0).titled(title, (FONT, 20))?.split_evenly((FIGURES.len(), 1));
        for (row, (panel, figure)) in panels.iter().zip(FIGURES).enumerate() {
            draw_panel(panel, figure, scores, row == 1)?;
        }
    }
    Ok(page.present()?)
}

fn draw_panel(
    panel: &DrawingArea<SVGBackend, Shift>,
    (label, value): Figure,
    scores: &[Score],
    has_legend: bool,
) -> anyhow::Result<()> {
    let seconds = scores.iter().map(|score| score.course.len()).max().unwrap_or(0);
    let top = scores.iter().flat_map(|score| &score.course).map(value).fold(0.1, f64::max) * 1.05;
    let mut chart = ChartBuilder::on(panel);
    let mut chart =
        chart.margin(10).x_label_area_size(36).y_label_area_size(64).build_cartesian_2d(0..seconds, 0.0..top)?;
    let number = |value: &f64| format!("{}", (value * 10.0).round() / 10.0);
    let mut axes = chart.configure_mesh();
    axes.disable_mesh().y_labels(6).y_label_formatter(&number).label_style((FONT, 14));
    axes.x_desc("Seconds; the rates shift at each grey line").y_desc(label).draw()?;
    for shift in (WARM_UP_SECONDS..seconds).step_by(PHASE_SECONDS) {
        chart.draw_series(LineSeries::new([(shift, 0.0), (shift, top)], BLACK.mix(0.25)))?;
    }
    for ((policy, score), colour) in Policy::ALL.iter().zip(scores).zip(COLOURS) {
        let line =
            chart.draw_series(LineSeries::new((1..).zip(score.course.iter().map(value)), colour.stroke_width(2)))?;
        line.label(policy.name()).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
    }
    if has_legend {
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 14))
            .background_style(WHITE.mix(0.85))
            .draw()?;
    }
    Ok(())
}
