//! How unlikely a count is, under a negative binomial distribution.

use std::f64::consts::{LN_10, TAU};

/// −log₁₀ of the chance of `count` or more, or 0 if it is not above the mean. The variance must exceed the mean.
pub fn surprise(count: f64, mean: f64, variance: f64) -> f64 {
    const MOST_TERMS: u32 = 100_000;
    const PRECISION: f64 = 1e-9;
    if count <= mean {
        return 0.0;
    }
    let failure = 1.0 - mean / variance;
    let shape = mean * mean / (variance - mean);
    let ln_first = ln_gamma(count + shape) - ln_gamma(shape) - ln_gamma(count + 1.0)
        + shape * (mean / variance).ln()
        + count * failure.ln();
    // Summed relative to the first term, which may be too small for a float.
    let (mut term, mut sum) = (1.0, 1.0);
    for next in (0..MOST_TERMS).map(|step| count + f64::from(step)) {
        term *= failure * (next + shape) / (next + 1.0);
        sum += term;
        if term < PRECISION * sum {
            break;
        }
    }
    (-(ln_first + f64::ln(sum)) / LN_10).max(0.0)
}

/// Stirling's series, after stepping up to where it is accurate.
fn ln_gamma(mut x: f64) -> f64 {
    let mut steps = 1.0;
    while x < 10.0 {
        steps *= x;
        x += 1.0;
    }
    (x - 0.5) * x.ln() - x + 0.5 * TAU.ln() + 1.0 / (12.0 * x) - 1.0 / (360.0 * x.powi(3)) - f64::ln(steps)
}
