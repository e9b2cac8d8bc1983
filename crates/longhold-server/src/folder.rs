//! The data folder: its files, its lock, and changes to it that survive a power cut.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use crate::Error;

pub const DATABASE_FILE: &str = "log.db";
pub const SECRET_FILE: &str = "secret";
const LOCK_FILE: &str = "lock";

/// Creates the folder, readable by its owner alone, unless it exists.
pub fn create(folder: &Path) -> Result<(), Error> {
    if folder.is_dir() {
        return Ok(());
    }
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let created = builder.recursive(true).create(folder).and_then(|()| sync(&folder.join("..")));
    created.map_err(Error::at("create the folder", folder))
}

/// Holds the folder until the file is dropped or the process dies.
pub fn lock(folder: &Path) -> Result<File, Error> {
    let path = folder.join(LOCK_FILE);
    let file = File::options().create(true).append(true).open(&path);
    let file = file.map_err(Error::at("open", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::FolderInUse(folder.into())),
        Err(TryLockError::Error(cause)) => Err(Error::at("lock", &path)(cause)),
    }
}

/// Makes the folder's list of files durable. Windows has no such call, and needs none.
pub fn sync(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
