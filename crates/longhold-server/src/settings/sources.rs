//! Settings from a TOML file and from the environment.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use longhold_protocol::decode_text;
use toml::{Table, Value};

use super::values::Parsed;
use super::{MIB, Settings, keys};
use crate::Error;

const FILE_BYTES_MAX: usize = MIB;
const PREFIX: &str = "LONGHOLD_";

impl Settings {
    /// Applies a TOML file, in UTF-8 or, with a byte order mark, UTF-16.
    pub fn read_file(&mut self, path: &Path) -> Result<&mut Self, Error> {
        read_text(path)
            .and_then(|text| self.apply_toml(&text))
            .map_err(|fault| Error::Settings(format!("{}: {fault}", path.display())))?;
        Ok(self)
    }

    /// Applies the process's `LONGHOLD_<SECTION>_<KEY>` variables.
    pub fn read_environment(&mut self) -> Result<&mut Self, Error> {
        self.apply_variables(std::env::vars_os()).map_err(Error::Settings)?;
        Ok(self)
    }

    fn apply_toml(&mut self, text: &str) -> Parsed<()> {
        let table: Table = text.parse().map_err(|error| syntax_error(text, &error))?;
        let mut seen = Vec::new();
        for (section, entries) in &table {
            let Value::Table(entries) = entries else {
                let fault = keys::unknown(section);
                return Err(format!("{fault} Each key belongs under its [section]."));
            };
            for (key, value) in entries {
                let key = format!("{section}.{key}").to_ascii_lowercase().replace('-', "_");
                if seen.contains(&key) {
                    return Err(format!("{key} is set twice; remove one"));
                }
                self.apply(&key, &value_text(&key, value)?)?;
                seen.push(key);
            }
        }
        Ok(())
    }

    pub(super) fn apply_variables(
        &mut self,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Parsed<()> {
        for (name, value) in variables {
            let name = name.to_string_lossy();
            let Some(rest) = name.strip_prefix(PREFIX) else { continue };
            let key = rest.replacen('_', ".", 1).to_ascii_lowercase();
            if keys::is_known(&key) {
                let value = value.to_str().ok_or_else(|| format!("{name} is not UTF-8"))?;
                self.apply(&key, value).map_err(|fault| format!("{name}: {fault}"))?;
            } else if looks_like_a_setting(&key) {
                let meant = keys::nearest(&key).replace('.', "_").to_ascii_uppercase();
                return Err(format!("unknown setting {name}; did you mean {PREFIX}{meant}?"));
            }
        }
        Ok(())
    }
}

/// Other things share the prefix: `LONGHOLD_URL`, a script's own `LONGHOLD_BIN`, and the
/// `LONGHOLD_SERVICE_HOST` and `LONGHOLD_PORT_…` that Kubernetes sets for a service of that name.
fn looks_like_a_setting(key: &str) -> bool {
    match key.split_once('.') {
        Some((section, rest)) => {
            let from_kubernetes = |word: &str| matches!(word, "service" | "port");
            !from_kubernetes(section) && !rest.split('_').any(from_kubernetes)
        }
        None => keys::names().any(|name| name.split('.').any(|part| part == key)),
    }
}

fn read_text(path: &Path) -> Parsed<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read the settings file: {cause}"))?;
    if bytes.len() > FILE_BYTES_MAX {
        return Err("this is over 1 MiB, too large for a settings file; check the path".into());
    }
    let text = decode_text(&bytes).ok_or("this is not UTF-8 text; save the file as UTF-8")?;
    Ok(text.into_owned())
}

fn value_text(key: &str, value: &Value) -> Parsed<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ if !keys::is_known(key) => Err(keys::unknown(key)),
        other => Err(format!("{key}: expected one value, found this {}", other.type_str())),
    }
}

/// The parser's own report shows the line, which may hold the secret.
fn syntax_error(text: &str, error: &toml::de::Error) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!(
        "line {line}, column {column}: {}; write settings as key = \"value\" with straight \
         quotes, and Windows paths in 'single quotes'",
        error.message().trim_end()
    )
}
