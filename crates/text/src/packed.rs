//! Unpacks gzip, zstd and bzip2, which are told by their first bytes.

use std::io::{self, Cursor, Read};

/// That of `zstd --long=31`, which large dumps are packed with.
const LARGEST_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy)]
enum Packer {
    Gzip,
    Zstd,
    Bzip2,
    Other(&'static str),
}

fn packer(head: &[u8]) -> Option<Packer> {
    Some(match head {
        [0x1f, 0x8b, ..] => Packer::Gzip,
        // The second begins a frame of metadata.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Packer::Zstd,
        [b'B', b'Z', b'h', _, rest @ ..]
            if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
        {
            Packer::Bzip2
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Packer::Other("an xz"),
        [b'P', b'K', 3, 4, ..] => Packer::Other("a zip"),
        _ => return None,
    })
}

/// Whether a file that starts so is packed, in a way that can be read or not.
pub fn is_packed(head: &[u8]) -> bool {
    packer(head).is_some()
}

/// Up to `len` of the first bytes, and all of `input` again.
pub fn peek(mut input: impl Read, len: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    input.by_ref().take(len).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

/// What `input` holds, whether it is packed or not. Packed files that were joined are read whole.
pub fn unpacked(input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let (head, input) = peek(input, 16)?;
    let named = |name, decoder| Box::new(Named { name, decoder });
    Ok(match packer(&head) {
        None => Box::new(input),
        Some(Packer::Gzip) => named("gzip", Box::new(flate2::read::MultiGzDecoder::new(input))),
        Some(Packer::Bzip2) => named("bzip2", Box::new(bzip2::read::MultiBzDecoder::new(input))),
        Some(Packer::Zstd) => {
            let mut decoder = zstd::Decoder::new(input)?;
            decoder.window_log_max(LARGEST_WINDOW_LOG)?;
            named("zstd", Box::new(decoder))
        }
        Some(Packer::Other(name)) => {
            let problem = format!("this is {name} file: unpack it, or use gzip, zstd or bzip2");
            return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
        }
    })
}

/// A decoder's own errors do not say what was being read.
struct Named {
    name: &'static str,
    decoder: Box<dyn Read>,
}

impl Read for Named {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => {
                io::Error::other(format!("the {} data is damaged or cut off: {error}", self.name))
            }
        })
    }
}
