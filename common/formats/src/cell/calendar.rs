//! Dates in the calendars that are written like the Gregorian, and so could pass for it.

use chrono::{NaiveDate, TimeDelta};
use citypro_model::contract::Calendar;

use super::Fault;

pub(super) const NO_SUCH_DATE: &str = "is not a date";
const BUDDHIST_YEARS_AHEAD: i32 = 543;

pub(super) fn check_year(calendar: Option<Calendar>, year: i32) -> Result<(), Fault> {
    Err(Fault::from(match (calendar, year) {
        // 2500 is left out, since systems write it for "never".
        (None, 2501..=2599) => {
            "seems to be in the Buddhist calendar; set the field's `calendar` to \"buddhist\" or \"gregorian\""
        }
        (None, 1300..=1499) => {
            "seems to be in the Persian or the Islamic calendar; the field's `calendar` may be \"persian\" or \"gregorian\""
        }
        (None | Some(Calendar::Gregorian), _) => return Ok(()),
        (Some(Calendar::Buddhist), 2400..=2699) | (Some(Calendar::Persian), 1250..=1430) => return Ok(()),
        _ => "does not have a four-digit year of the field's `calendar`",
    }))
}

pub(super) fn date(calendar: Option<Calendar>, year: i32, month: u32, day: u32) -> Result<NaiveDate, Fault> {
    check_year(calendar, year)?;
    let date = match calendar {
        None | Some(Calendar::Gregorian) => NaiveDate::from_ymd_opt(year, month, day),
        Some(Calendar::Buddhist) => NaiveDate::from_ymd_opt(year - BUDDHIST_YEARS_AHEAD, month, day),
        Some(Calendar::Persian) => from_persian(year, month, day),
    };
    date.ok_or(NO_SUCH_DATE.into())
}

/// Eight years in each 33 are leap years, which agrees with the equinox in all the years that are taken.
fn from_persian(year: i32, month: u32, day: u32) -> Option<NaiveDate> {
    let days_before = |year: i32| i64::from(365 * year + (8 * year + 21) / 33);
    let days_into_year = match (month, day) {
        (1..=6, 1..=31) => 31 * (month - 1) + day - 1,
        (7..=12, 1..=30) => 30 * (month - 1) + 6 + day - 1,
        _ => return None,
    };
    let (days, start_of_1403) = (days_before(year) + i64::from(days_into_year), NaiveDate::from_ymd_opt(2024, 3, 20)?);
    (days < days_before(year + 1)).then(|| start_of_1403 + TimeDelta::days(days - days_before(1403)))
}
