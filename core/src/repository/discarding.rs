//! Gives up the rows of a damaged file of which there is no good copy.

use citypro_model::api::{DiscardReceipt, FileToDiscard};

use super::service::Repository;
use super::verifying::Verification;
use crate::audit;
use crate::db::{self, storable};
use crate::error::{Error, Result};
use crate::user::User;

pub async fn discard_damaged(
    repository: &Repository,
    user: &User,
    FileToDiscard { file: path, purpose }: FileToDiscard,
) -> Result<DiscardReceipt> {
    let store = &repository.store;
    let unknown = || Error::NotFound(format!("there is no stored file {path:?}"));
    let file = db::event_files::find(&mut *store.reader().await?, &storable(&path)).await?.ok_or_else(unknown)?;
    let agency = db::feeds::agency_of(&mut *store.reader().await?, &file.feed).await?;
    user.require_agency(&agency.ok_or_else(unknown)?)?;
    if purpose.trim().is_empty() {
        return Err(Error::invalid("giving rows up needs a `purpose`"));
    }
    // A good copy may have been put back since it was set aside.
    match repository.verifier().verify(&file).await? {
        Verification::Damaged(_) => {}
        Verification::Sound(_) => return Err(Error::Conflict(format!("{path} is not damaged"))),
        Verification::Retired => return Err(unknown()),
    }

    let mut transaction = store.write().await?;
    db::event_files::find(&mut transaction, &file.path).await?.ok_or_else(unknown)?;
    db::event_files::commit(&mut transaction, &file.feed, &[], std::slice::from_ref(&file.path)).await?;
    db::event_files::note_discarded(&mut transaction, &file.path).await?;
    let subject = format!("{} rows of {}, in {path}", file.rows, file.feed);
    audit::record(&mut transaction, &user.name, "discard file", &subject, Some(&purpose)).await?;
    transaction.commit().await?;

    repository.registry_changed.send_replace(());
    Ok(DiscardReceipt { feed: file.feed, rows: file.rows })
}
