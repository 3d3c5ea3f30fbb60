//! Early warning: what count to expect in one area at one hour of the week.
//!
//! The rate for an hour of the week leans on the rate for that hour of any day, which leans on the area's overall rate.
//! So the first estimates come within a day, and each level takes over as it gathers counts. A window with no row
//! counted nothing, and is learnt as a zero.

use chrono::{Datelike, Timelike};
use chrono_tz::Tz;
use citypro_model::time::{MICROS_PER_SECOND, instant};
use serde::{Deserialize, Serialize};

use super::tail::surprise;

const HOUR: i64 = 3_600 * MICROS_PER_SECOND;
const HOURS_IN_WEEK: usize = 168;
/// No answer is given on less history than this.
const WARM_UP: i64 = 24 * HOUR;
/// What was seen this long ago weighs 1/e as much.
const MEMORY_HOURS: f64 = 8.0 * HOURS_IN_WEEK as f64;
/// How long a busy or quiet spell is expected to last.
const SPELL_HOURS: f64 = 2.0;
/// How many counts the level above is worth.
const PRIOR_COUNTS: f64 = 20.0;
/// A count is learnt only up to this many deviations above the mean, so that a disaster does not become the norm.
const LEARNT_DEVIATIONS: f64 = 4.0;

#[derive(Debug, Clone, Serialize)]
pub struct Outlook {
    pub question: Question,
    /// The length of the windows that are counted, and the step from one to the next.
    pub size: i64,
    pub slide: i64,
    pub zone: Tz,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub enum Question {
    Expected,
    Surprise,
    Forecast { lead: i64 },
}

/// A ratio of two sums that fade.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Ratio {
    above: f64,
    below: f64,
}

impl Ratio {
    fn add(&mut self, above: f64, below: f64, age: f64) {
        let kept = (-age).exp();
        *self = Self { above: self.above * kept + above, below: self.below * kept + below };
    }

    fn leaning_on(self, prior: f64) -> f64 {
        (self.above + PRIOR_COUNTS) / (self.below + PRIOR_COUNTS / prior)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Baseline {
    /// The ends of the first and the latest window.
    seen: Option<(i64, i64)>,
    /// Counts over hours.
    overall: Ratio,
    by_hour_of_day: [Ratio; 24],
    by_hour_of_week: Vec<Ratio>,
    /// Squared errors over expected counts: 1 for independent events, and more for ones that come in clusters.
    dispersion: Ratio,
    /// Recent counts over expected ones.
    spell: Ratio,
}

impl Baseline {
    /// Answers for the window that ends at `end`, and learns its count. Only a forecast uses that count's lesson.
    pub fn observe(&mut self, outlook: &Outlook, end: i64, count: f64) -> Option<f64> {
        let (first, latest) = self.seen.unwrap_or((end, end));
        self.seen = Some((first, end));
        self.by_hour_of_week.resize(HOURS_IN_WEEK, Ratio::default());
        self.learn_silence(outlook, latest, end);
        let (mean, variance) = self.expect(outlook, end);
        let is_warm = end.saturating_sub(first) >= WARM_UP;
        let ceiling = if is_warm { mean + 1.0 + LEARNT_DEVIATIONS * variance.sqrt() } else { f64::INFINITY };
        self.learn(outlook, end, count.min(ceiling), 1.0);
        is_warm.then(|| match outlook.question {
            Question::Expected => mean,
            Question::Surprise => surprise(count, mean, variance),
            Question::Forecast { lead } => {
                let lasting = (-hours(lead) / SPELL_HOURS).exp();
                self.expect(outlook, end.saturating_add(lead)).0 * (1.0 + (self.spell.leaning_on(1.0) - 1.0) * lasting)
            }
        })
    }

    /// Learns the empty windows between two ends, up to an hour of them at a time.
    fn learn_silence(&mut self, outlook: &Outlook, after: i64, before: i64) {
        let mut end = after.max(before.saturating_sub(MEMORY_HOURS as i64 * HOUR));
        while let missing @ 1.. = before.saturating_sub(end) / outlook.slide - 1 {
            let windows = missing.min((HOUR / outlook.slide).max(1));
            self.learn(outlook, end + (windows + 1) / 2 * outlook.slide, 0.0, windows as f64);
            end += windows * outlook.slide;
        }
    }

    fn learn(&mut self, outlook: &Outlook, end: i64, count: f64, windows: f64) {
        let (hour, elapsed) = (hour_of_week(outlook, end), windows * hours(outlook.slide));
        // Overlapping windows count each event several times, so each gets its share.
        let share = elapsed / hours(outlook.size);
        if self.overall.above >= 1.0 {
            let mean = self.expect(outlook, end).0;
            self.dispersion.add(share * (count - mean).powi(2), share * mean, elapsed / MEMORY_HOURS);
            self.spell.add(share * count, share * mean, elapsed / SPELL_HOURS);
        }
        self.overall.add(share * count, elapsed, elapsed / MEMORY_HOURS);
        self.by_hour_of_day[hour % 24].add(share * count, elapsed, 24.0 * elapsed.min(1.0) / MEMORY_HOURS);
        self.by_hour_of_week[hour].add(share * count, elapsed, HOURS_IN_WEEK as f64 * elapsed.min(1.0) / MEMORY_HOURS);
    }

    /// The mean and variance of a window's count. The variance takes in the doubt about the mean.
    fn expect(&self, outlook: &Outlook, end: i64) -> (f64, f64) {
        let hour = hour_of_week(outlook, end);
        let (day, week) = (self.by_hour_of_day[hour % 24], self.by_hour_of_week[hour]);
        let overall = (self.overall.above + 0.5) / self.overall.below.max(hours(outlook.size));
        let mean = week.leaning_on(day.leaning_on(overall)) * hours(outlook.size);
        let doubt = 1.0 / (week.above + PRIOR_COUNTS) + 1.0 / (self.overall.above + 0.5);
        (mean, self.dispersion.leaning_on(1.0).max(1.0) * mean + doubt * mean * mean)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.by_hour_of_week[..])
    }
}

fn hours(micros: i64) -> f64 {
    micros as f64 / HOUR as f64
}

/// Of the window's middle.
fn hour_of_week(outlook: &Outlook, end: i64) -> usize {
    // Kept clear of the ends of the calendar, which a zone's offset could step over.
    let middle = end.saturating_sub(outlook.size / 2).clamp(i64::MIN / 2, i64::MAX / 2);
    let local = instant(middle).with_timezone(&outlook.zone);
    (local.weekday().num_days_from_monday() * 24 + local.hour()) as usize
}
