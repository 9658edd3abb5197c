//! Reads the text files that settings refer to, with a size limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::model::{Error, Result};

const MAX_PASSWORD_FILE_BYTES: u64 = 4096;

/// Reads a UTF-8 file and strips its byte-order mark. `description` names the file in errors.
pub fn read_text(path: &Path, description: &str, max_bytes: u64) -> Result<String> {
    let read_error = |reason: &str| Error::Config(format!("cannot read {description} {path:?}: {reason}"));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| read_error(&format!("{error}; check the path and its permissions")))?;
    if bytes.len() as u64 > max_bytes {
        return Err(read_error(&format!("it is larger than {max_bytes} bytes")));
    }
    match String::from_utf8(bytes) {
        // NUL bytes indicate UTF-16, which can otherwise be valid UTF-8.
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        _ => Err(read_error("it is not UTF-8 text; save it as UTF-8")),
    }
}

/// Reads the password from the first line of the file at `path`.
pub fn read_password(path: &Path) -> Result<String> {
    let text = read_text(path, "the password file", MAX_PASSWORD_FILE_BYTES)?;
    match text.lines().next() {
        Some(password) if !password.is_empty() => Ok(password.into()),
        _ => Err(Error::Config(format!("the first line of {path:?} is empty: put the password there"))),
    }
}
