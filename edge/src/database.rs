//! Opening the edge's key-value files.

use std::error::Error;
use std::path::Path;
use std::{fs, io, panic};

use anyhow::{Context, bail};
use citypro_crypto::cipher::Cipher;
use redb::{CommitError, Database, DatabaseError, StorageError, TableError, TransactionError};

const CACHE_BYTES: usize = 16 << 20;

/// A file that is damaged past repair is moved aside, and an empty one takes its place.
pub fn open(path: &Path) -> anyhow::Result<Database> {
    let create = || Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create(path);
    let damage = match panic::catch_unwind(create) {
        Ok(Ok(database)) => return Ok(database),
        Ok(Err(error)) if is_damage(&error) => error.to_string(),
        Ok(Err(error)) => return Err(error).with_context(|| path.display().to_string()),
        Err(_) => "it cannot be read".to_owned(),
    };
    let aside = path.with_extension("damaged");
    tracing::warn!("{} is damaged ({damage}); it is now {}, and is being made anew", path.display(), aside.display());
    fs::rename(path, &aside).with_context(|| path.display().to_string())?;
    create().with_context(|| path.display().to_string())
}

/// Its errors do not give the system's as their cause.
pub fn is_database_error(cause: &(dyn Error + 'static)) -> bool {
    cause.is::<DatabaseError>()
        || cause.is::<StorageError>()
        || cause.is::<TransactionError>()
        || cause.is::<TableError>()
        || cause.is::<CommitError>()
}

fn is_damage(error: &DatabaseError) -> bool {
    match error {
        DatabaseError::Storage(StorageError::Corrupted(_)) => true,
        DatabaseError::Storage(StorageError::Io(cause)) => {
            matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
        }
        _ => false,
    }
}

/// Under another key every record would look damaged, and would be passed over.
pub fn check_cipher(folder: &Path, cipher: Cipher) -> anyhow::Result<()> {
    let (path, mark) = (folder.join("cipher.v1"), cipher.blind([0; 16]));
    match fs::read(&path) {
        Ok(first) if first.len() == mark.len() && first != mark => {
            bail!("{} was first used with another `cache_key`, or with none; restore that setting", folder.display())
        }
        Ok(first) if first == mark => Ok(()),
        _ => citypro_runtime::folder::write_private(&path, &mark).with_context(|| path.display().to_string()),
    }
}
