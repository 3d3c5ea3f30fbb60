//! A second factor for passwords: the time-based codes of RFC 6238, with the settings that every authenticator takes.

use citypro_crypto::keys::SigningKey;
use citypro_crypto::random::random_hex;
use citypro_model::api::Account;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use ring::hmac;
use sqlx::AnyConnection;

use super::accounts;
use crate::error::{Error, Result};
use crate::user::User;
use crate::{audit, db};

const TIME_STEP: i64 = 30 * MICROS_PER_SECOND;
const SECRET_BYTES: usize = 20;
pub const WRONG_CODE: &str = "the code is wrong, or has been used; wait for the next, and check that the authenticator's clock and the core's agree";

pub async fn is_required(connection: &mut AnyConnection, account: &Account) -> sqlx::Result<bool> {
    Ok(account.require_second_factor || db::settings::requires_second_factor(connection).await?)
}

fn code_at(secret: &[u8], step: i64) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret), &step.to_be_bytes());
    let (tag, start) = (tag.as_ref(), usize::from(tag.as_ref()[SECRET_BYTES - 1] & 0xf));
    let number = u32::from_be_bytes(std::array::from_fn(|index| tag[start + index])) & 0x7fff_ffff;
    format!("{:06}", number % 1_000_000)
}

pub struct SecondFactors {
    store: Store,
    key: [u8; 32],
}

impl SecondFactors {
    pub fn new(store: Store, key: &SigningKey) -> Self {
        Self { store, key: key.derive("CityPro second factor 1") }
    }

    /// Gives the secret for the user's authenticator. It counts once a first code has been confirmed.
    pub async fn begin(&self, username: &str) -> Result<Vec<u8>> {
        let salt = random_hex(16)?;
        if !db::users::begin_second_factor(&self.store, username, &salt).await? {
            return Err(Error::Conflict("you have a second factor already; remove it first".into()));
        }
        Ok(self.secret(&salt))
    }

    /// It ends the user's other sessions.
    pub async fn confirm(&self, user: &User, code: &str) -> Result<()> {
        let session = user.require_session()?;
        let mut transaction = self.store.write().await?;
        if accounts::require(&mut transaction, &user.name).await?.has_second_factor {
            return Err(Error::Conflict("your second factor is on already".into()));
        } else if !self.spend_code(&mut transaction, &user.name, code).await? {
            return Err(Error::invalid(WRONG_CODE));
        }
        db::sessions::end_all(&mut transaction, &user.name, Some(session)).await?;
        db::sessions::note_second_factor(&mut transaction, session).await?;
        audit::record(&mut transaction, &user.name, "set second factor", &user.name, None).await?;
        transaction.commit().await?;
        Ok(())
    }

    fn secret(&self, salt: &str) -> Vec<u8> {
        blake3::keyed_hash(&self.key, salt.as_bytes()).as_bytes()[..SECRET_BYTES].to_vec()
    }

    /// A code works once, and in the half minute on either side of its own.
    async fn spend_code(&self, connection: &mut AnyConnection, username: &str, code: &str) -> sqlx::Result<bool> {
        let Some(salt) = db::users::second_factor_salt(connection, username).await? else { return Ok(false) };
        let (secret, now, code) = (self.secret(&salt), time::now() / TIME_STEP, code.replace(' ', ""));
        // A hash's equality takes the same time whatever it is given.
        let is_of = |step: &i64| blake3::hash(code_at(&secret, *step).as_bytes()) == blake3::hash(code.as_bytes());
        let Some(step) = (now - 1..=now + 1).rfind(is_of) else { return Ok(false) };
        db::users::spend_time_step(connection, username, &salt, step).await
    }

    /// A wrong one is audited.
    pub async fn is_code_of(&self, username: &str, code: &str) -> sqlx::Result<bool> {
        let is_right = self.spend_code(&mut *self.store.writer().await?, username, code).await?;
        if !is_right {
            audit::record_alone(&self.store, username, "fail to sign in", "with a second factor").await?;
        }
        Ok(is_right)
    }
}
