//! Edges' enrolment and their keys.

use citypro_crypto::random::random_hex;
use citypro_model::api::{EnrolmentToken, Kind};
use citypro_model::name::did_you_mean;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_model::trust::{Enrolment, EnrolmentReply, enrolment_token};
use citypro_store::keys;

use super::service::Registry;
use super::{agencies, names};
use crate::db::edges::{AgencyEdge, TrustedKey};
use crate::db::{self, storable};
use crate::error::{Error, Result};
use crate::identity::api_tokens;
use crate::user::User;

const TOKEN_LIFE: i64 = 24 * 3600 * MICROS_PER_SECOND;
const KEY_LIFE: i64 = 90 * 86_400 * MICROS_PER_SECOND;
/// Longer than a message that was signed with the old key can be on its way.
const KEY_OVERLAP: i64 = 30 * MICROS_PER_SECOND;

/// Adds the edge if it is new. Any earlier token of its stops working.
pub async fn invite_edge(registry: &Registry, actor: &str, edge: &str, agency: &str) -> Result<EnrolmentToken> {
    let mut change = registry.begin(actor).await?;
    let secret = random_hex(16)?;
    let until = time::now() + TOKEN_LIFE;
    let agency = &names::id_of(change.connection(), Kind::Agency, agency).await?;
    agencies::add_edge(&mut change, edge, agency).await?;
    db::edges::set_token(change.connection(), edge, &api_tokens::hash(&secret), until).await?;
    change.record("invite edge", edge).await?;
    change.commit().await?;
    Ok(EnrolmentToken { token: enrolment_token(&secret, &registry.public_key), expires_at: instant(until) })
}

/// Spends the token, and makes `public_key` the edge's only key.
pub async fn enrol(
    registry: &Registry,
    Enrolment { secret, feed }: &Enrolment,
    public_key: &str,
) -> Result<EnrolmentReply> {
    let refusal =
        || Error::NotSignedIn("the token is wrong, used or expired; ask the agency's administrator for another");
    let hash = api_tokens::hash(secret);
    let AgencyEdge { agency, edge } = db::edges::with_token(&registry.store, &hash).await?.ok_or_else(refusal)?;
    let cut_offs = registry.topics.ends_for(&agency).await?;

    let mut change = registry.begin(&edge).await?;
    let contracts = db::feeds::contracts_of_agency(change.connection(), &agency).await?;
    if let Some(feed) = feed.as_ref().filter(|feed| !contracts.contains_key(*feed)) {
        let feeds = Vec::from_iter(contracts.keys().map(String::as_str));
        let (hint, feeds) = (did_you_mean(feed, feeds.iter().copied()), feeds.join(", "));
        return Err(Error::NotFound(format!(
            "`{agency}` has registered no feed {feed:?}{hint}\nIts feeds are: [{feeds}]. The token can still be used."
        )));
    }
    if !db::edges::spend_token(change.connection(), &hash).await? {
        return Err(refusal());
    }
    db::edges::cut_off_keys(change.connection(), &edge, None, &cut_offs).await?;
    if !keys::register(change.connection(), public_key, Some(&edge)).await? {
        return Err(Error::Conflict("that key is already in use".into()));
    }
    db::city_file::forget(change.connection(), db::city_file::RESTORED_EDGE, &edge).await?;
    change.record("enrol edge", &edge).await?;
    change.commit().await?;
    Ok(EnrolmentReply { edge, agency, contracts })
}

/// Takes an edge's next key, and cuts off those that `key` has replaced. Gives whether `key` is due for replacing.
pub async fn tend_keys(registry: &Registry, edge: &str, key: &str, next_key: Option<&str>) -> Result<bool> {
    let TrustedKey { agency, created_at, rotate_at, older_keys } =
        db::edges::trusted_key(&mut *registry.store.reader().await?, key).await?.ok_or(REVOKED)?;
    let age = time::now() - created_at;
    if older_keys > 0 && age > KEY_OVERLAP {
        let (cut_offs, mut change) = (registry.topics.ends_for(&agency).await?, registry.begin(edge).await?);
        db::edges::cut_off_keys(change.connection(), edge, Some(created_at), &cut_offs).await?;
        change.record("retire edge key", edge).await?;
        change.commit().await?;
    }
    let Some(next_key) = next_key else { return Ok(created_at < rotate_at || age > KEY_LIFE) };
    let mut change = registry.begin(edge).await?;
    // Asked again under the registry's lock, so that a key cannot outlive its revocation through a successor.
    db::edges::trusted_key(change.connection(), key).await?.ok_or(REVOKED)?;
    if keys::register(change.connection(), &storable(next_key), Some(edge)).await? {
        change.record("rotate edge key", edge).await?;
    }
    change.commit().await.map(|()| false)
}

async fn administered_agency_of(registry: &Registry, user: &User, edge: &str) -> Result<String> {
    let agency = db::edges::agency_of(&mut *registry.store.reader().await?, edge).await?;
    let agency = agency.ok_or_else(|| Error::NotFound(format!("there is no edge {edge:?}")))?;
    user.require_agency(&agency).map(|()| agency)
}

pub const REVOKED: Error = Error::NotSignedIn("this edge's key is revoked or unknown; enrol it again with a new token");

/// For a key that a restore has brought back.
pub async fn revoke_key(registry: &Registry, actor: &str, edge: &str, key: &str) -> Result<()> {
    let trusted = db::edges::trusted_key(&mut *registry.store.reader().await?, key).await?;
    let Some(TrustedKey { agency, .. }) = trusted else { return Ok(()) };
    revoke_all(registry, actor, edge, &agency).await
}

async fn revoke_all(registry: &Registry, actor: &str, edge: &str, agency: &str) -> Result<()> {
    let (cut_offs, mut change) = (registry.topics.ends_for(agency).await?, registry.begin(actor).await?);
    db::edges::cut_off_keys(change.connection(), edge, None, &cut_offs).await?;
    db::edges::end_token(change.connection(), edge).await?;
    change.record("revoke edge", edge).await?;
    change.commit().await
}

/// The edge replaces its key at its next heartbeat.
pub async fn ask_to_rotate(registry: &Registry, user: &User, edge: &str) -> Result<()> {
    administered_agency_of(registry, user, edge).await?;
    let mut change = registry.begin(&user.name).await?;
    db::edges::ask_to_rotate(change.connection(), edge).await?;
    change.record("ask edge to rotate", edge).await?;
    change.commit().await
}

pub async fn revoke(registry: &Registry, user: &User, edge: &str) -> Result<()> {
    let agency = administered_agency_of(registry, user, edge).await?;
    revoke_all(registry, &user.name, edge, &agency).await
}
