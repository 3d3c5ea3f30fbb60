//! Finds an erased value in rows and in text, from hashes of it alone.

use std::ops::Range;

use citypro_model::link::HashedSpellings;
use citypro_model::name::mentioned_in;

/// A shorter value, such as `7`, turns up by chance.
const DISTINCTIVE_CHARACTERS: usize = 5;
const MARK: &str = "[erased]";

#[derive(Debug, Clone, PartialEq)]
pub struct Spellings(pub HashedSpellings);

fn hash(key: &[u8; 32], text: &str) -> String {
    blake3::keyed_hash(key, text.as_bytes()).to_string()
}

/// By the character, so that a text keeps its length and the hash of a part depends on nothing around it.
fn folded(text: &str) -> String {
    text.chars().map(|character| character.to_lowercase().next().unwrap_or(character)).collect()
}

/// Whether a value can begin or end between two characters. A long one can also stand beside letters if it is digits.
fn is_boundary(before: char, after: char, is_distinctive: bool) -> bool {
    let is_in_a_word = |character: char| character.is_alphanumeric() && character < '\u{2e80}';
    !(is_in_a_word(before) && is_in_a_word(after)) || (is_distinctive && before.is_numeric() != after.is_numeric())
}

impl Spellings {
    /// `exact` is the value as a row shows it, and `typed` as someone gave it.
    pub fn new(key: [u8; 32], exact: &str, typed: &str) -> Self {
        let escaped = |text: &str| {
            let in_json = serde_json::Value::from(text).to_string();
            [text.to_owned(), text.replace('\'', "''"), in_json[1..in_json.len() - 1].to_owned()]
        };
        let all = [exact, typed].into_iter().flat_map(escaped).filter(|text| !text.is_empty());
        let mut loose = Vec::from_iter(all.map(|text| (text.chars().count(), hash(&key, &folded(&text)))));
        loose.sort();
        loose.dedup();
        Self(HashedSpellings { exact: hash(&key, exact), loose, key })
    }

    pub fn is(&self, value: &str) -> bool {
        blake3::keyed_hash(&self.0.key, value.as_bytes()).to_hex().as_str() == self.0.exact
    }

    /// Where it stands as a whole word, in any case.
    pub fn in_text(&self, text: &str) -> Vec<Range<usize>> {
        let (characters, mut found) = (Vec::from_iter(text.char_indices()), Vec::new());
        let offset = |index: usize| characters.get(index).map_or(text.len(), |(offset, _)| *offset);
        for (length, wanted) in &self.0.loose {
            let parts = |index: usize| {
                let pair = index.checked_sub(1).and_then(|before| characters.get(before..=index));
                pair.is_none_or(|pair| is_boundary(pair[0].1, pair[1].1, *length >= DISTINCTIVE_CHARACTERS))
            };
            let starts = (0..(characters.len() + 1).saturating_sub(*length))
                .filter(|start| parts(*start) && parts(start + length));
            let places = starts.map(|start| offset(start)..offset(start + length));
            found.extend(places.filter(|place| hash(&self.0.key, &folded(&text[place.clone()])) == *wanted));
        }
        found.sort_by_key(|place| (place.start, usize::MAX - place.end));
        found
    }

    /// Where it stands in what a person wrote, if it is long enough not to be there by chance.
    pub fn in_prose(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = self.in_text(text);
        found.retain(|place| text[place.clone()].chars().count() >= DISTINCTIVE_CHARACTERS);
        found
    }

    /// Where it stands as a value in SQL or in a search, and not as a name or a keyword.
    ///
    /// A short one counts only in a question about its feed, for which `field` is given.
    pub fn in_question(&self, text: &str, field: Option<&str>) -> Vec<Range<usize>> {
        let is_value = |place: &Range<usize>| {
            let (before, value, after) = (&text[..place.start], &text[place.clone()], &text[place.end..]);
            if value.chars().count() >= DISTINCTIVE_CHARACTERS {
                let is_quoted = ['\'', '"'].iter().any(|quote| before.matches(*quote).count() % 2 == 1);
                return is_quoted || before.ends_with("= ") || value.contains(|own: char| own.is_numeric());
            }
            let Some(field) = field.map(str::to_lowercase) else { return false };
            let compared = before.trim_end_matches(['\'', '"', ' ', '=', '(', ':']).to_lowercase();
            let is_searched_for = before.ends_with(" with \"") && after.starts_with('"');
            let is_whole_text =
                before.ends_with('\'') && after.starts_with('\'') && mentioned_in(text).contains(&field);
            is_searched_for || is_whole_text || compared.ends_with(&field)
        };
        self.in_text(text).into_iter().filter(is_value).collect()
    }
}

/// `places` are in order of their starts.
pub fn redact(text: &str, places: &[Range<usize>]) -> String {
    let (mut redacted, mut done) = (String::new(), 0);
    for place in places {
        if place.start >= done {
            redacted.extend([&text[done..place.start], MARK]);
        }
        done = done.max(place.end);
    }
    redacted + &text[done..]
}
