//! Reading the TOML that people write.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::name::InvalidName;

/// What is wrong with a contract or a city file. The caller adds the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct SettingsError {
    pub line: Option<usize>,
    pub message: String,
}

impl From<String> for SettingsError {
    fn from(message: String) -> Self {
        Self { line: None, message }
    }
}

impl From<&str> for SettingsError {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl From<InvalidName> for SettingsError {
    fn from(error: InvalidName) -> Self {
        error.to_string().into()
    }
}

pub fn to_toml(settings: &impl Serialize) -> Result<String, SettingsError> {
    toml::to_string(settings).map_err(|error| error.to_string().into())
}

pub fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, SettingsError> {
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| before.matches('\n').count() + 1);
        let source = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
        let hint = if source.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
            "; this line has curly quotes, so retype them as straight ones"
        } else if source.contains('\\') {
            "; write a path with `/`, or put it in 'single quotes'"
        } else {
            ""
        };
        SettingsError { line, message: format!("{}{hint}", error.message().trim_end()) }
    })
}
