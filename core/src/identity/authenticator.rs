//! Recognises people: by a password and a code, by an OpenID provider's word, or by a credential that they hold.

use std::net::IpAddr;
use std::sync::OnceLock;

use citypro_crypto::keys::SigningKey;
use citypro_model::api::{Account, CODE_NEEDED, Login};
use citypro_store::Store;

use super::credentials::Signer;
use super::guesses::{Guess, Guesses, Origin};
use super::openid::{OpenIdProvider, OpenIdUser};
use super::passwords::Hashing;
use super::second_factor::{self, SecondFactors};
use super::sessions::{self, SessionClaims};
use super::{accounts, api_tokens, groups};
use crate::error::{Error, Result};
use crate::user::{Credential, User};
use crate::{audit, db};

const WRONG_PASSWORD: Error = Error::NotSignedIn("the name or the password is wrong");

pub struct Authenticator {
    pub(super) store: Store,
    pub signer: Signer,
    pub guesses: Guesses,
    pub second_factors: SecondFactors,
    hashing: Hashing,
    openid: OnceLock<OpenIdProvider>,
}

impl Authenticator {
    pub fn new(store: Store, key: &SigningKey) -> anyhow::Result<Self> {
        Ok(Self {
            signer: Signer::new(&key.derive("CityPro tokens 1"))?,
            guesses: Guesses::new(store.clone(), key),
            second_factors: SecondFactors::new(store.clone(), key),
            hashing: Hashing::default(),
            openid: OnceLock::new(),
            store,
        })
    }

    /// Only the first call counts.
    pub fn offer_openid(&self, provider: OpenIdProvider) {
        self.openid.get_or_init(|| provider);
    }

    pub fn openid(&self) -> Result<&OpenIdProvider> {
        self.openid.get().ok_or_else(|| Error::NotFound("this core was started without --openid-issuer".into()))
    }

    /// Nothing if the credential has ended, or its owner is disabled.
    pub async fn user(&self, credential: &Credential) -> sqlx::Result<Option<User>> {
        let (owner, scope, lacks_second_factor) = match credential {
            Credential::Session { id } => match sessions::resume(&self.store, id).await? {
                Some(session) => (session.username, None, session.lacks_second_factor),
                None => return Ok(None),
            },
            Credential::ApiToken { hash } => match db::api_tokens::find(&self.store, hash).await? {
                Some(token) => (token.owner, Some(token.scope), false),
                None => return Ok(None),
            },
        };
        let mut connection = self.store.reader().await?;
        let Some(mut account) = db::users::find(&mut connection, &owner).await?.filter(|account| !account.disabled)
        else {
            return Ok(None);
        };
        if let Some(scope) = scope {
            account.roles.retain(|role| scope.roles.contains(role));
            account.feeds.retain(|feed| scope.feeds.contains(feed));
            account.tables.retain(|table| scope.feeds.contains(table));
        }
        let must_set_up_second_factor =
            lacks_second_factor && second_factor::is_required(&mut connection, &account).await?;
        if must_set_up_second_factor {
            account.roles.clear();
        }
        Ok(Some(User::signed_in(account, credential.clone(), must_set_up_second_factor)))
    }

    /// Nothing if it is wrong, which is audited. Neither the answer nor the limit tells whether the name is anybody's.
    pub async fn try_password(&self, username: &str, password: String, origin: &Origin) -> Result<Option<Guess>> {
        let guess = self.guesses.count(username, origin).await?;
        let found = db::users::password(&self.store, username).await?;
        let actor = if found.is_some() { username } else { "an unknown name" };
        let hash = found.filter(|stored| !stored.is_disabled).and_then(|stored| stored.hash);
        let is_right = self.hashing.matches(password, hash).await;
        if !is_right {
            audit::record_alone(&self.store, actor, "fail to sign in", "with a password").await?;
        }
        Ok(is_right.then_some(guess))
    }

    /// For a change that a stolen session must not be enough for.
    pub async fn require_password(&self, user: &User, password: String, origin: &Origin) -> Result<(Guess, Account)> {
        user.require_session()?;
        let guess = self.try_password(&user.name, password, origin).await?;
        let guess = guess.ok_or_else(|| Error::invalid("`password` is not your password"))?;
        Ok((guess, accounts::require(&mut *self.store.reader().await?, &user.name).await?))
    }

    pub async fn sign_in(&self, Login { username, password, code }: Login, origin: &Origin) -> Result<SessionClaims> {
        let guess = self.try_password(&username, password, origin).await?.ok_or(WRONG_PASSWORD)?;
        let (has_second_factor, needs_one) = self.second_factor_of(&username).await?;
        if has_second_factor
            && !self.second_factors.is_code_of(&username, &code.ok_or(Error::NotSignedIn(CODE_NEEDED))?).await?
        {
            return Err(Error::NotSignedIn(second_factor::WRONG_CODE));
        }
        guess.succeed().await?;
        let means = if has_second_factor { "with a password and a second factor" } else { "with a password" };
        sessions::start(&self.store, &username, means, needs_one && !has_second_factor).await
    }

    /// A second factor is the provider's to ask for.
    pub async fn sign_in_with_openid(&self, OpenIdUser { identity, groups }: OpenIdUser) -> Result<SessionClaims> {
        let means = format!("with OpenID, as {identity}");
        let Some(username) = db::users::with_openid(&self.store, &identity).await? else {
            audit::record_alone(&self.store, "an unknown name", "fail to sign in", &means).await?;
            return Err(Error::Forbidden(format!(
                "you have no account here, or it is disabled; ask an administrator for one whose `openid` is {identity}"
            )));
        };
        groups::follow_claims(&self.store, &username, &groups).await?;
        sessions::start(&self.store, &username, &means, false).await
    }

    /// For a protocol that has only a name and a password. An API token serves as its owner's password.
    pub async fn sign_in_directly(
        &self,
        username: &str,
        password: String,
        peer: IpAddr,
        means: &str,
    ) -> Result<Credential> {
        if password.starts_with(api_tokens::PREFIX) {
            let token = Credential::ApiToken { hash: api_tokens::hash(&password) };
            if self.user(&token).await?.is_some_and(|owner| owner.name == username) {
                return Ok(token);
            }
        }
        let guess = self.try_password(username, password, &peer.into()).await?.ok_or(WRONG_PASSWORD)?;
        let (has_second_factor, needs_one) = self.second_factor_of(username).await?;
        if has_second_factor || needs_one {
            return Err(Error::NotSignedIn("this account needs a second factor, so give an API token as the password"));
        }
        guess.succeed().await?;
        Ok(Credential::Session { id: sessions::start(&self.store, username, means, false).await?.sid })
    }

    /// Whether the user has one, and whether they must.
    async fn second_factor_of(&self, username: &str) -> Result<(bool, bool)> {
        let mut connection = self.store.reader().await?;
        let account = accounts::require(&mut connection, username).await?;
        Ok((account.has_second_factor, second_factor::is_required(&mut connection, &account).await?))
    }

    pub async fn sign_out_directly(&self, credential: &Credential) -> sqlx::Result<()> {
        match (credential, self.user(credential).await?) {
            (Credential::Session { id }, Some(user)) => sessions::end(&self.store, id, &user.name, "sign out").await,
            _ => Ok(()),
        }
    }
}
