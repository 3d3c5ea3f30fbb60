//! What a contract does to a value before it is cached or sent, and whether a change lets more out.

use super::{Contract, Field, FieldType};
use crate::name;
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

    pub(super) fn check_privacy(&self) -> Result<(), String> {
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
    /// How this contract lets out more than `earlier` does, if it does.
    pub fn widening_of(&self, earlier: &Self) -> Option<String> {
        let of_field = |new: &Field| {
            let Some(old) = earlier.fields.iter().find(|old| old.name == new.name) else { return Some("is new") };
            if (&old.from, &old.sql) != (&new.from, &new.sql) {
                Some("comes from elsewhere")
            } else if old.pseudonym.is_some() && old.pseudonym != new.pseudonym {
                Some("loses its pseudonym, or changes its key")
            } else {
                (new.coarseness() < old.coarseness()).then_some("becomes finer")
            }
        };
        if let Some(widening) =
            self.fields.iter().find_map(|field| Some(format!("field `{}` {}", field.name, of_field(field)?)))
        {
            Some(widening)
        } else if earlier.filter.is_some() && earlier.filter != self.filter {
            Some("its filter changes".into())
        } else {
            earlier
                .retention
                .is_some_and(|old| self.retention.is_none_or(|new| new > old))
                .then(|| "its rows are kept longer".into())
        }
    }
}
