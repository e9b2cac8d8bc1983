//! The signing secret: from the settings, or else kept in the data folder.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use crate::folder::{self, SECRET_FILE};
use crate::settings::Secret;
use crate::{Error, Settings, files};

pub fn find(settings: &Settings) -> Result<Option<Secret>, Error> {
    if let Some(secret) = &settings.auth.secret {
        return Ok(Some(secret.clone()));
    }
    let path = settings.store.data.join(SECRET_FILE);
    let text = match files::read_text(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(Error::at("read", &path))?,
    };
    text.parse().map(Some).map_err(|fault| {
        Error::Data(format!("{}: {fault}; or remove the file to get a new one", path.display()))
    })
}

pub fn find_or_generate(settings: &Settings) -> Result<Secret, Error> {
    let data = &settings.store.data;
    if let Some(secret) = find(settings)? {
        return Ok(secret);
    }
    folder::create(data)?;
    match generate(data) {
        // Another gateway with a memory store got there first.
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
        written => written.map_err(Error::at("write a secret in", data))?,
    }
    find(settings)?.ok_or_else(|| Error::at("read the secret in", data)("it has gone"))
}

pub fn unusable(error: jsonwebtoken::errors::Error) -> Error {
    Error::Settings(format!("the secret cannot be used: {error}"))
}

/// The file appears whole or not at all, with mode 0600 from the start.
fn generate(data: &Path) -> io::Result<()> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|cause| io::Error::other(cause.to_string()))?;
    let mut file = tempfile::NamedTempFile::new_in(data)?;
    writeln!(file, "{}", hex::encode(random))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(data.join(SECRET_FILE))?;
    folder::sync(data)
}
