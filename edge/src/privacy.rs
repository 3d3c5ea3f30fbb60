//! Pseudonyms and coarsening. Both happen before a row is cached, so the plain values never leave the edge.
//!
//! A pseudonym is `KEY~CIPHERTEXT`: AES-SIV, which is deterministic, so equal values under one key stay equal.

use std::collections::BTreeMap;
use std::sync::Arc;

use aes_siv::KeyInit;
use aes_siv::siv::Aes128Siv;
use arrow::array::{ArrayRef, AsArray, StringArray};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use citypro_crypto::cipher::Cipher;
use citypro_model::contract::{Field, PSEUDONYM_MARK};

/// Text is padded to a multiple of this, so that a pseudonym's length says little.
const BLOCK_BYTES: usize = 16;
const SHORTEST_SECRET_BYTES: usize = 32;

/// The secrets of pseudonym keys, by name.
#[derive(Clone, Default)]
pub struct PseudonymKeys(BTreeMap<String, [u8; 32]>);

impl std::fmt::Debug for PseudonymKeys {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it must be at least {SHORTEST_SECRET_BYTES} random characters; make one with `openssl rand -hex 32`")]
pub struct WeakSecret;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("key `{name}`: {cause}")]
    Weak { name: String, cause: WeakSecret },
    #[error("the edge's file has no key `{0}`; add it under [keys]")]
    Missing(String),
}

/// Phone numbers are few, so a key that can be guessed hides nothing.
pub fn check_secret(secret: &str) -> Result<(), WeakSecret> {
    if secret.len() >= SHORTEST_SECRET_BYTES { Ok(()) } else { Err(WeakSecret) }
}

impl PseudonymKeys {
    pub fn add(&mut self, name: &str, secret: &str) -> Result<(), KeyError> {
        check_secret(secret).map_err(|cause| KeyError::Weak { name: name.into(), cause })?;
        self.0.insert(name.to_owned(), blake3::derive_key("CityPro pseudonym 1", secret.as_bytes()));
        Ok(())
    }

    /// Keys that hide nothing, for commands that show an agency its own files.
    pub fn for_preview(contract: &citypro_model::Contract) -> Self {
        Self(contract.fields.iter().filter_map(|field| Some((field.pseudonym.clone()?, [0; 32]))).collect())
    }

    /// One for each key, with the contract's own first.
    pub(crate) fn ciphers(&self, contract: &citypro_model::Contract) -> Vec<Cipher> {
        let mut keys = Vec::from_iter(&self.0);
        keys.sort_by_key(|(name, _)| !contract.fields.iter().any(|field| field.pseudonym.as_ref() == Some(name)));
        keys.into_iter().map(|(_, key)| Cipher::with_key(blake3::derive_key("CityPro refused rows 1", key))).collect()
    }

    /// Tells whether two holders have the same secret, and nothing else of it.
    pub fn fingerprint(&self, name: &str) -> Option<String> {
        Some(
            blake3::Hash::from(blake3::derive_key("CityPro key fingerprint 1", self.0.get(name)?)).to_hex()[..16]
                .to_owned(),
        )
    }
}

pub struct Pseudonyms {
    name: String,
    key: [u8; 32],
    phone_country: Option<u16>,
}

impl Pseudonyms {
    /// Nothing if the field is not a pseudonym.
    pub fn of(field: &Field, keys: &PseudonymKeys) -> Result<Option<Self>, KeyError> {
        let Some(name) = field.pseudonym.clone() else { return Ok(None) };
        let key = *keys.0.get(&name).ok_or_else(|| KeyError::Missing(name.clone()))?;
        Ok(Some(Self { phone_country: field.phone_country, name, key }))
    }

    /// What is already one of this key's pseudonyms, as in a summary, stays as it is.
    pub fn make(&self, text: &str) -> String {
        if self.reveal(text).is_some() {
            return text.to_owned();
        }
        // What is not a number, such as `withheld`, is hidden as it is.
        let number = self.phone_country.and_then(|country| international(text, country));
        let mut plain = number.unwrap_or_else(|| text.to_owned()).into_bytes();
        plain.resize(plain.len().max(1).next_multiple_of(BLOCK_BYTES), 0);
        let sealed = Aes128Siv::new(&self.key.into())
            .encrypt([&self.name], &plain)
            .expect("one header is within AES-SIV's limit");
        format!("{}{PSEUDONYM_MARK}{}", self.name, BASE64_URL_SAFE_NO_PAD.encode(sealed))
    }

    /// Nothing if this key did not make it.
    pub fn reveal(&self, pseudonym: &str) -> Option<String> {
        let sealed =
            BASE64_URL_SAFE_NO_PAD.decode(pseudonym.strip_prefix(&self.name)?.strip_prefix(PSEUDONYM_MARK)?).ok()?;
        let plain = Aes128Siv::new(&self.key.into()).decrypt([&self.name], &sealed).ok()?;
        Some(String::from_utf8(plain).ok()?.trim_end_matches('\0').to_owned())
    }
}

/// A phone number as `+` and digits. The rule is fixed, and uses no table of numbering plans, because a table that was
/// brought up to date would change pseudonyms that are already stored.
fn international(text: &str, country: u16) -> Option<String> {
    const ITALY: u16 = 39;
    const LONGEST_SHORT_CODE: usize = 5;
    let digit = |character: char| {
        let zero = ['0', '\u{660}', '\u{6f0}', '\u{ff10}']
            .into_iter()
            .find(|zero| (*zero as u32..*zero as u32 + 10).contains(&(character as u32)))?;
        char::from_digit(character as u32 - zero as u32, 10)
    };
    let digits: String = text.replace("(0)", "").chars().filter_map(digit).collect();
    if digits.is_empty() || text.trim_start_matches("tel:").chars().any(char::is_alphabetic) {
        return None;
    }
    let (code, exit_code) = (country.to_string(), if country == 1 { "011" } else { "00" });
    // With no `+`, only its length tells a number that has the country's code from one that happens to start so.
    let has_code = digits.starts_with(&code) && digits.len() >= if code.len() == 3 { 10 } else { 11 };
    let whole = match digits.strip_prefix(exit_code) {
        _ if text.contains('+') || has_code => digits,
        Some(abroad) => abroad.to_owned(),
        None if digits.len() <= LONGEST_SHORT_CODE => return Some(digits),
        None => format!("{code}{digits}"),
    };
    Some(match whole.strip_prefix(&code).filter(|_| country != ITALY) {
        Some(national) => format!("+{code}{}", national.trim_start_matches('0')),
        None => format!("+{whole}"),
    })
}

/// What is done to one field.
pub enum Mask {
    Pseudonym(Pseudonyms),
    Coarse(i64),
}

impl Mask {
    pub fn of(field: &Field, keys: &PseudonymKeys) -> Result<Option<Self>, KeyError> {
        Ok(Pseudonyms::of(field, keys)?.map(Self::Pseudonym).or(field.coarseness().map(Self::Coarse)))
    }

    pub fn apply(&self, column: &ArrayRef) -> ArrayRef {
        match self {
            Self::Pseudonym(pseudonyms) => Arc::new(
                column
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(|text| pseudonyms.make(text)))
                    .collect::<StringArray>(),
            ),
            Self::Coarse(size) => citypro_sql::contracts::coarsen(column, *size),
        }
    }
}
