//! Tells a line of column names from a line of data, where no contract says which it is.

use crate::record::{Record, Row};

/// Words that often head a list.
const COLUMN_WORDS: &str = "account address area caller camera card category city code comment date description device \
                            district email first full id identifier imei imsi key kind label last licence license \
                            location mobile msisdn name names no note notes num number owner person phone place plate \
                            plates reason region registration school segment sensor serial site station status street \
                            surname suspect tag tel telephone title type unit value vehicle vin word zip zone \
                            adresse apellido apellidos calle completo complet dirección direccion immatriculation \
                            kennzeichen matricula matrícula nachname naam nom nombre nome numero número numéro placa \
                            plaque plaka patente kenteken reg vrm vrn lpn plateno regno prénom rue straße targa teléfono telefono vorname";

fn words(cell: &str) -> impl Iterator<Item = String> {
    cell.split([' ', '_', '-', '.', '#']).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn is_column_word(word: &str) -> bool {
    COLUMN_WORDS.split(' ').any(|known| known == word)
}

fn is_column_name(cell: &str) -> bool {
    words(cell).next().is_some() && words(cell).all(|word| is_column_word(&word))
}

/// The header of a list of one column. By its width alone, `name` above `Smith, John` would pass for a title.
pub(super) fn list_header(rows: &[Record]) -> Option<usize> {
    let narrow = rows.iter().take_while(|row| row.filled_width() == 1).count();
    if rows.get(narrow).is_some_and(|wide| wide.cells().any(is_column_name) && !is_one_value(rows, narrow)) {
        return None;
    }
    if rows.get(narrow).is_some_and(|wide| wide.filled_width() > 2 && !wide.is_split_prose()) {
        return None;
    }
    let named = rows[..narrow].iter().take(3).position(|row| is_column_name(row.cell(0)));
    let is_prose = |row: &Record| row.width() == 1 || (row.width() == 2 && row.is_split_prose());
    // A word far down a list is one of its values.
    let named =
        named.filter(|&row| rows[..row].iter().all(|title| title.cell(0).contains(' ') && !is_code(title.cell(0))));
    named.or((narrow > 0 && rows.iter().all(is_prose)).then_some(0))
}

/// Such as `Street, Picabo` under `name`.
fn is_one_value(rows: &[Record], row: usize) -> bool {
    row > 0 && is_column_name(rows[0].cell(0)) && rows[row].is_split_prose() && !rows[row].cells().all(is_column_name)
}

/// Such as a plate or a phone number.
fn is_code(cell: &str) -> bool {
    cell.contains(|character: char| character.is_ascii_digit())
        && !cell.contains(|character: char| character.is_lowercase() || character == '_')
}

/// Each run of capitals, small letters or digits as one sign, so that `AB-123` and `XYZ-9` have one pattern.
fn pattern(cell: &str) -> Vec<char> {
    let class = |character: char| match character {
        _ if character.is_numeric() => '9',
        _ if character.is_uppercase() => 'A',
        _ if character.is_alphabetic() => 'a',
        other => other,
    };
    let mut pattern = Vec::from_iter(cell.chars().map(class));
    pattern.dedup();
    pattern
}

fn is_person(cell: &str) -> bool {
    let opens_with_capital = |word: &str| word.starts_with(char::is_uppercase);
    opens_with_capital(cell) && cell.rsplit_once(' ').is_some_and(|(_, last)| opens_with_capital(last))
}

fn is_email_address(cell: &str) -> bool {
    !cell.contains(' ') && cell.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
}

/// Too long for a name such as `PM10`, and no numbered one such as `PHONE1`.
fn is_long_code(cell: &str) -> bool {
    is_code(cell)
        && cell.chars().filter(|character| character.is_alphanumeric()).count() > 4
        && !is_column_name(cell.trim_end_matches(|character: char| character.is_ascii_digit()))
}

/// Whether anything shows that the first line of a list is not among its entries.
pub(crate) fn is_plainly_header(names: &[String], rows: &[Record]) -> bool {
    let has_digit = |cell: &str| cell.contains(|character: char| character.is_ascii_digit());
    let is_word_above_codes = |name: &str| {
        !has_digit(name) && name.contains(char::is_lowercase) && rows.iter().all(|row| has_digit(row.cell(0)))
    };
    names.iter().any(|name| is_column_name(name))
        || (!rows.is_empty() && (names.len() > 1 || names.iter().all(|name| is_word_above_codes(name))))
}

/// Whether what was taken for a header is only the first of the `rows`, as in a bare list of plates or people.
pub(crate) fn is_like_rows(names: &[String], rows: &[Record]) -> bool {
    let has_usual_words = names.iter().any(|name| words(name).any(|word| is_column_word(&word)));
    let is_value = |(column, name): (usize, &String)| {
        let below = Vec::from_iter(rows.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty()));
        let own = pattern(name);
        let has_twin = below.iter().any(|cell| pattern(cell) == own);
        if is_email_address(name) {
            return true;
        }
        if !own.contains(&'9') {
            let is_among_people = is_person(name) && below.iter().any(|cell| is_person(cell));
            let is_plate = |cell: &&str| is_code(cell) && cell.contains(char::is_alphabetic);
            let is_vanity_plate = own == ['A'] && name.len() <= 8 && !below.is_empty() && below.iter().all(is_plate);
            return names.len() == 1 && !has_usual_words && (is_among_people || is_vanity_plate);
        }
        // Years head columns of counts, and `PM10` one of readings.
        let is_year =
            name.len() >= 4 && name.split('-').next().is_some_and(|year| matches!(year.parse(), Ok(1900..=2100)));
        let is_like_code = |cell: &&str| is_code(cell) && pattern(cell).contains(&'A') == own.contains(&'A');
        let is_among_codes = below.iter().any(is_like_code) || (below.is_empty() && names.len() == 1);
        let is_list_of_codes = (names.len() == 1 || rows.is_empty()) && names.iter().all(|name| is_long_code(name));
        !is_year && (has_twin || is_list_of_codes || (is_code(name) && is_among_codes))
    };
    let is_surname_first = |row: &Record| row.width() == 2 && row.is_split_prose();
    let is_people = !has_usual_words
        && names.len() == 2
        && names.iter().all(|name| pattern(name).starts_with(&['A', 'a']))
        && !rows.is_empty()
        && rows.iter().all(|row| is_surname_first(row) && row.cells().all(|cell| pattern(cell).starts_with(&['A'])));
    is_people || names.iter().enumerate().any(is_value)
}
