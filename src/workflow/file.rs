//! Reading the files that people give to a run.

use std::io::Read;

use std::path::{Path, PathBuf};

use crate::types::{Error, Result};

/// The largest script, prompt file or row file.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The text of `path`, or of standard input for `-`: UTF-8, or what its byte-order mark says.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(std::fs::File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = read().map_err(|error| in_file(path, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(in_file(path, format!("it is over {} MiB; split it", MAX_FILE_BYTES >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|letter| letter == '\0' || malformed && letter == char::REPLACEMENT_CHARACTER) {
        Some(at) => {
            let line = text[..at].matches('\n').count() + 1;
            Err(in_file(path, format!("line {line} is not UTF-8 text; save it as UTF-8")))
        }
        None => Ok(text.into_owned()),
    }
}

/// Where to read `path` again from any folder, unless it is standard input or a pipe.
pub(super) fn lasting(path: &Path) -> Option<PathBuf> {
    let is_stream = path == Path::new("-") || path.starts_with("/dev") || !path.is_file();
    std::path::absolute(path).ok().filter(|_| !is_stream)
}

pub(super) fn in_file(path: &Path, fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{}: {fault}", path.display()))
}
