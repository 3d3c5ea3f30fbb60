//! How the spans of corrections are joined.

// The core's own tests would have to build all of it again for this one pure module.
#[expect(dead_code, reason = "only the core uses the rest")]
#[path = "../src/db/span.rs"]
mod span;

use std::ops::RangeInclusive;

use citypro_engine::Dependence;

use self::span::{CorrectionSpan, coalesce};

const WINDOW: Dependence = Dependence { back: Some(10), ahead: Some(0), is_monotonic: false };
const ALL: RangeInclusive<i64> = i64::MIN..=i64::MAX;

fn results(times: &[i64], own: &RangeInclusive<i64>) -> Vec<RangeInclusive<i64>> {
    let spans = times.iter().map(|time| CorrectionSpan::of_late_rows(*time..=*time, 0)).collect();
    coalesce(spans, WINDOW, own).iter().map(|span| span.results(WINDOW, own)).collect()
}

#[test]
fn spans_that_would_read_the_same_rows_are_joined() {
    assert_eq!(results(&[500, 100, 115], &ALL), [100..=125, 500..=510]);
}

#[test]
fn the_nearest_of_many_spans_are_joined() {
    let joined = results(&[0, 1000, 1100, 2000, 3000], &ALL);
    assert_eq!(joined, [0..=10, 1000..=1110, 2000..=2010, 3000..=3010]);
}

#[test]
fn a_version_corrects_only_its_own_times() {
    assert_eq!(results(&[0, 95, 300], &(100..=200)), [100..=105]);
}

#[test]
fn a_new_row_undoes_the_progress_of_the_span_that_it_joins() {
    let followed = CorrectionSpan { corrected_before: 108, ..CorrectionSpan::of_late_rows(100..=100, 0) };
    let joined = coalesce(vec![followed, CorrectionSpan::of_late_rows(103..=103, 0)], WINDOW, &ALL);
    assert_eq!(Vec::from_iter(joined.iter().map(|span| span.results(WINDOW, &ALL))), [103..=113]);
}
