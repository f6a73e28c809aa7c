//! Recognises images by their first bytes, and by their names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use image::ImageFormat;

/// A file that is named so was meant as an image, whatever it holds.
const EXTENSIONS: [&str; 15] = [
    "avif", "bmp", "dib", "gif", "heic", "heif", "jfif", "jpe", "jpeg", "jpg", "jxl", "png", "tif",
    "tiff", "webp",
];

pub(super) enum Kind {
    Readable(ImageFormat),
    /// An image in a format for which there is no decoder, by that format's name.
    Unreadable(&'static str),
}

pub(super) fn has_image_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Enough of a file to recognise it.
pub(super) fn read_start(file: &File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(64).read_to_end(&mut start).map(|_| start)
}

pub(super) fn recognise(start: &[u8]) -> Option<Kind> {
    use ImageFormat::{Bmp, Gif, Jpeg, Png, Tiff, WebP};
    Some(
        match (image::guess_format(start), start.get(..4)?, start.get(4..12).unwrap_or_default()) {
            (Ok(format @ (Gif | Jpeg | Png | Tiff | WebP)), ..) => Kind::Readable(format),
            // Text can begin with `BM`, but has no short header's length after that.
            (Ok(Bmp), ..) if start.get(15..18) == Some(&[0; 3]) => Kind::Readable(Bmp),
            // The crate knows no BigTIFF, and none of the others by all their brands.
            (_, b"II+\0" | b"MM\0+", _) => Kind::Readable(Tiff),
            (.., b"ftypheic" | b"ftypheix" | b"ftypmif1") => Kind::Unreadable("HEIF"),
            (.., b"ftypavif" | b"ftypavis") => Kind::Unreadable("AVIF"),
            (.., b"JXL \r\n\x87\n") => Kind::Unreadable("JPEG XL"),
            _ => return None,
        },
    )
}
