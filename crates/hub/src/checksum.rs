//! Checks a file against what the hub has said of it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::client::{BUFFER_BYTES, RemoteFile};

/// A large file's etag is its SHA-256, and a small one's is git's name for it. With a mirror's own
/// kind of etag, only the length can be checked.
pub(crate) fn is_intact(mut file: &File, remote: &RemoteFile) -> io::Result<bool> {
    if file.metadata()?.len() != remote.size {
        return Ok(false);
    }
    let is_hexadecimal = remote.etag.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (algorithm, header) = match remote.etag.len() {
        64 if is_hexadecimal => (&SHA256, String::new()),
        40 if is_hexadecimal => (&SHA1_FOR_LEGACY_USE_ONLY, format!("blob {}\0", remote.size)),
        _ => return Ok(true),
    };
    let mut context = Context::new(algorithm);
    context.update(header.as_bytes());
    file.rewind()?;
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, file);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        context.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    let hash =
        String::from_iter(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")));
    Ok(hash.eq_ignore_ascii_case(&remote.etag))
}
