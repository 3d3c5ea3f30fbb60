//! Who may read a feed, a dataset under its name `AGENCY.NAME`, or a table under `public.NAME`.
//!
//! Only a feed's or a dataset's own agency says, and only a table's owner.

use chrono::{DateTime, Utc};
use citypro_model::time::{self, instant};
use sqlx::AnyConnection;

use crate::db::grants::{HolderKind, StoredGrant};
use crate::error::{Error, Result};
use crate::{audit, db};

/// As the audit log names a holder.
fn title(kind: HolderKind) -> &'static str {
    match kind {
        HolderKind::User => "",
        HolderKind::Group => "the group ",
    }
}

pub async fn give(
    connection: &mut AnyConnection,
    actor: &str,
    kind: HolderKind,
    [feed, holder]: [&str; 2],
    until: Option<DateTime<Utc>>,
) -> sqlx::Result<()> {
    let grant = StoredGrant {
        holder: holder.to_owned(),
        granted_by: actor.to_owned(),
        granted_at: instant(time::now()),
        until,
    };
    if db::grants::put(connection, kind, feed, &grant).await? {
        let end = until.map(|until| until.format(", until %F %T UTC").to_string()).unwrap_or_default();
        audit::record(connection, actor, "grant feed", &format!("{feed} to {}{holder}{end}", title(kind)), None)
            .await?;
    }
    Ok(())
}

pub async fn revoke(
    connection: &mut AnyConnection,
    actor: &str,
    kind: HolderKind,
    [feed, holder]: [&str; 2],
) -> Result<()> {
    let title = title(kind);
    if !db::grants::delete(connection, kind, feed, holder).await? {
        return Err(Error::NotFound(format!("the feed `{feed}` is not granted to {title}{holder:?}")));
    }
    Ok(audit::record(connection, actor, "revoke feed", &format!("{feed} from {title}{holder}"), None).await?)
}
