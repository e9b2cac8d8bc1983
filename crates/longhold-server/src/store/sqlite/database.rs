//! Opening the file: recognising its format, creating it, copying it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::Error;
use crate::store::{StoreError, random_tag};

/// "LHLD".
const APPLICATION_ID: u32 = 0x4c48_4c44;
/// Each takes a file from the format before it to the next. A blank file is in format 0.
const MIGRATIONS: [&str; 2] = [include_str!("format-1.sql"), include_str!("format-2.sql")];
const FORMAT: usize = MIGRATIONS.len();
/// How long to wait for another process, such as an operator's `sqlite3` shell.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub fn wal_path(database: &Path) -> PathBuf {
    database.with_extension("db-wal")
}

pub fn open_writer(path: &Path) -> Result<Connection, Error> {
    let has_contents = fs::metadata(path).is_ok_and(|file| file.len() > 0);
    let mut format = 0;
    if has_contents {
        refuse_foreign_wal(path)?;
        // Read-only, so that a file that we refuse stays as it was.
        format = format_of(&connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, path)?;
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
    let mut connection = connect(path, flags)?;
    prepare_for_writing(&mut connection, format).map_err(Error::at("open", path))?;
    Ok(connection)
}

pub fn open_reader(path: &Path) -> Result<Connection, Error> {
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // The first read opens the WAL; do it while there are descriptors to be had.
    super::read::history(&connection).map_err(|error| unreadable(path, &error))?;
    Ok(connection)
}

/// Writes a consistent copy of a log that may be in use.
pub fn copy(path: &Path, destination: &Path) -> Result<(), Error> {
    let path = &std::path::absolute(path).map_err(Error::at("find", path))?;
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    if format_of(&connection, path)? == 0 {
        return Err(Error::Data(format!("{} holds no log yet; start its gateway", path.display())));
    }
    let name = destination.as_os_str().as_encoded_bytes();
    let copied = connection.execute("VACUUM INTO CAST(?1 AS TEXT)", [name]);
    copied.map(drop).map_err(Error::at("copy", path))
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection, Error> {
    let open = || {
        let connection =
            Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(48);
        // Temporary files would need descriptors.
        connection.pragma_update(None, "temp_store", "MEMORY")?;
        Ok(connection)
    };
    open().map_err(|error| unreadable(path, &error))
}

fn prepare_for_writing(connection: &mut Connection, format: usize) -> Result<(), StoreError> {
    if format == 0 {
        // Ignored once the file is in WAL mode.
        connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    }
    let mode: String =
        connection.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
    if mode != "wal" {
        return Err(StoreError::Failed("this file system cannot keep a WAL".into()));
    }
    // Below FULL a power cut can undo a commit. `fullfsync` is what makes macOS flush the drive.
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "fullfsync", "ON")?;
    connection.pragma_update(None, "journal_size_limit", 16 << 20)?;
    if format < FORMAT {
        let transaction = connection.transaction()?;
        MIGRATIONS[format..].iter().try_for_each(|sql| transaction.execute_batch(sql))?;
        if format == 0 {
            let tag = random_tag()?.cast_signed();
            transaction.execute("INSERT INTO epochs VALUES (0, ?1)", [tag])?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.commit()?;
    }
    Ok(())
}

fn format_of(connection: &Connection, path: &Path) -> Result<usize, Error> {
    let identity = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i64, i64, i64)>::try_from(row),
    );
    let (application, format, tables) = identity.map_err(|error| unreadable(path, &error))?;
    let path = path.display();
    if (application, format, tables) == (0, 0, 0) {
        Ok(0)
    } else if application != i64::from(APPLICATION_ID) {
        Err(Error::Data(format!("{path} is not a longhold log; name another folder with --data")))
    } else if !(1..=FORMAT as i64).contains(&format) {
        Err(Error::Data(format!(
            "{path} is in format {format}, and this longhold reads up to format {FORMAT}; \
             upgrade longhold to open it"
        )))
    } else {
        Ok(format as usize)
    }
}

/// A backup is not in WAL mode, so a WAL beside it is left from the file that it replaced.
/// SQLite would apply that WAL and wreck the backup.
fn refuse_foreign_wal(path: &Path) -> Result<(), Error> {
    const WRITE_VERSION_AT: usize = 18;
    const ROLLBACK_JOURNAL: u8 = 1;
    let wal = wal_path(path);
    let mut header = [0; WRITE_VERSION_AT + 1];
    if fs::metadata(&wal).is_ok_and(|wal| wal.len() > 0)
        && File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header[WRITE_VERSION_AT] == ROLLBACK_JOURNAL
    {
        return Err(Error::Data(format!(
            "{} belongs to the log that {} replaced; to finish restoring, move it away",
            wal.display(),
            path.display()
        )));
    }
    Ok(())
}

fn unreadable(path: &Path, error: &rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => Error::Data(format!(
            "{} is damaged, or is not a longhold log ({error}); restore a backup, \
             or name another folder with --data",
            path.display()
        )),
        _ => Error::at("open", path)(error),
    }
}
