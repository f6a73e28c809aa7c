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
    let has = |at: usize, bytes: &[u8]| start.get(at..).is_some_and(|rest| rest.starts_with(bytes));
    let has_any = |at, choices: &[&[u8]]| choices.iter().any(|bytes| has(at, bytes));
    Some(if has(0, b"\xff\xd8\xff") {
        Kind::Readable(ImageFormat::Jpeg)
    } else if has(0, b"\x89PNG") {
        Kind::Readable(ImageFormat::Png)
    } else if has(0, b"RIFF") && has(8, b"WEBP") {
        Kind::Readable(ImageFormat::WebP)
    } else if has_any(0, &[b"GIF87a", b"GIF89a"]) {
        Kind::Readable(ImageFormat::Gif)
    } else if has_any(0, &[b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"]) {
        Kind::Readable(ImageFormat::Tiff)
    } else if has(0, b"BM") && has(15, &[0; 3]) {
        // Text can begin with those two letters, but has no short header's length after them.
        Kind::Readable(ImageFormat::Bmp)
    } else if has_any(4, &[b"ftypheic", b"ftypheix", b"ftypmif1"]) {
        Kind::Unreadable("HEIF")
    } else if has_any(4, &[b"ftypavif", b"ftypavis"]) {
        Kind::Unreadable("AVIF")
    } else if has(0, b"\0\0\0\x0cJXL ") {
        Kind::Unreadable("JPEG XL")
    } else {
        return None;
    })
}
