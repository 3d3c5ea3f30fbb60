//! Looks at data, and their purposes.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::identity::{Credential, User};

/// A screen that refreshes itself is one look for this long.
const LOOK: Duration = Duration::from_secs(5 * 60);
const MAX_PURPOSE_BYTES: usize = 2000;

/// When each look, by who made it, its subject and its purpose, was written to the log.
#[derive(Default)]
pub struct RecentLooks(Mutex<HashMap<(Credential, String, String), Instant>>);

/// The purpose that was stated, or else the one that the circumstances supply. With neither, there is no look.
pub fn purpose(stated: Option<&str>, supplied: Option<&str>) -> ApiResult<String> {
    match stated.map(str::trim).filter(|stated| !stated.is_empty()).or(supplied) {
        Some(purpose) if purpose.len() <= MAX_PURPOSE_BYTES => Ok(purpose.to_owned()),
        Some(_) => Err(ApiError::invalid(format!("`purpose` is over the limit of {MAX_PURPOSE_BYTES} bytes"))),
        None => Err(ApiError::invalid("this needs a `purpose`: say why you need the data, for the audit log")),
    }
}

impl Core {
    pub(crate) async fn audit_look(&self, user: &User, subject: &str, purpose: &str) -> sqlx::Result<()> {
        self.audit_look_at(user, subject, purpose, &[]).await
    }

    /// The agencies of `feeds` can then see that it was made.
    pub(crate) async fn audit_look_at(
        &self,
        user: &User,
        subject: &str,
        purpose: &str,
        feeds: &[String],
    ) -> sqlx::Result<()> {
        let looks = || self.looks.0.lock().unwrap_or_else(PoisonError::into_inner);
        let look = (user.credential.clone(), subject.to_owned(), purpose.to_owned());
        looks().retain(|_, since| since.elapsed() < LOOK);
        if !looks().contains_key(&look) {
            self.audit_reading(&user.name, "view", subject, purpose, feeds).await?;
            looks().insert(look, Instant::now());
        }
        Ok(())
    }
}
