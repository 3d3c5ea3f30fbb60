//! What a contract does to a value before it is cached or sent.

use super::{Contract, Field, FieldType};
use crate::name;
use crate::settings::SettingsError;
use crate::time::Span;

/// Parts a pseudonym's key name from its ciphertext.
pub const PSEUDONYM_MARK: char = '~';

/// The name of the key that made `text`, if it has the form of a pseudonym.
pub fn pseudonym_key(text: &str) -> Option<&str> {
    const SHORTEST_CIPHERTEXT: usize = 43;
    let (key, ciphertext) = text.split_once(PSEUDONYM_MARK)?;
    let is_base64 = ciphertext.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (is_base64 && ciphertext.len() >= SHORTEST_CIPHERTEXT && name::check("a key", key).is_ok()).then_some(key)
}

impl Field {
    /// The size of `coarsen`: metres for a point, and microseconds for a timestamp.
    pub fn coarseness(&self) -> Option<i64> {
        let text = self.coarsen.as_deref()?.trim();
        let size = match self.kind {
            FieldType::Timestamp => Span::try_from(text.to_owned()).ok()?.micros(),
            FieldType::Point => {
                let (number, unit) =
                    text.strip_suffix("km").map_or((text.strip_suffix('m')?, 1), |number| (number, 1000));
                i64::from(number.trim().parse::<u32>().ok()?) * unit
            }
            _ => return None,
        };
        (size > 0).then_some(size)
    }

    pub fn is_private(&self) -> bool {
        self.pseudonym.is_some() || self.coarsen.is_some()
    }

    pub fn hides_more_than(&self, earlier: &Self) -> bool {
        (self.pseudonym.is_some() && earlier.pseudonym.is_none()) || self.coarseness() > earlier.coarseness()
    }

    pub(super) fn check_privacy(&self) -> Result<(), SettingsError> {
        self.pseudonym.iter().try_for_each(|key| name::check("a key", key))?;
        let problem = if self.pseudonym.is_some() && self.kind != FieldType::Text {
            "only text takes `pseudonym`"
        } else if self.phone_country.is_some() && self.pseudonym.is_none() {
            "`phone_country` goes with `pseudonym`"
        } else if self.phone_country.is_some_and(|code| !(1..=999).contains(&code)) {
            "`phone_country` is a calling code, such as 961 or 1"
        } else if self.coarsen.is_some() && self.coarseness().is_none() {
            "`coarsen` takes a distance for a point, such as \"500m\" or \"2km\", or a length of time for a timestamp"
        } else {
            return Ok(());
        };
        Err(problem.into())
    }
}

impl Contract {
    /// Whether the field says which row is which, or when it happened. What is stored of it cannot be rewritten.
    pub fn identifies_rows(&self, field: &str) -> bool {
        self.time.iter().chain(&self.key).any(|name| name == field)
    }

    /// The fields that hide more than under `earlier`, and whose stored values must follow.
    pub fn concealed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Field> {
        let hides_more =
            |new: &Field| earlier.fields.iter().any(|old| old.name == new.name && new.hides_more_than(old));
        self.fields.iter().filter(move |field| hides_more(field) && !self.identifies_rows(&field.name))
    }
}
