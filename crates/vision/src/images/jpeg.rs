//! JPEG files. The `image` crate would fill what is missing of a cut-off one with grey, and say nothing.

use std::fs::File;
use std::io::Read;

use image::RgbImage;
use image::metadata::Orientation;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::decode::{Admit, Decoded, MOST_BYTES, damaged};
use crate::ImageError;

const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
/// The decoder makes up zeros for the bits that a scan lacks. These are others.
const FILLER: [u8; 16] = [0xa5; 16];
/// The result, and a progressive file's coefficients.
const BYTES_FOR_A_PIXEL: u64 = 3 + 3 * 2;

pub(super) fn decode(file: File, admit: Admit) -> Decoded {
    let mut bytes = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut bytes).map_err(ImageError::new)?;
    decode_bytes(&bytes, true, admit).or_else(|error| {
        // Some phones leave the last marker out.
        if bytes.ends_with(&END_OF_IMAGE) || !has_all_scans(&bytes) {
            return Err(error);
        }
        // A scan that has all its bits reads the same whatever follows them.
        let bytes = bytes.strip_suffix(&[0xff]).unwrap_or(&bytes);
        let ended = |filler: &[u8], is_strict| {
            decode_bytes(&[bytes, filler, &END_OF_IMAGE].concat(), is_strict, admit).ok()
        };
        (ended(&[], true).filter(|image| ended(&FILLER, false).as_ref() == Some(image)))
            .ok_or(error)
    })
}

fn decode_bytes(bytes: &[u8], is_strict: bool, admit: Admit) -> Decoded {
    let options = (DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX))
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    // Cameras and editors leave harmless oddities in the headers.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let (width, height) = (width as u32, height as u32);
    admit([width, height], BYTES_FOR_A_PIXEL)?;
    decoder.set_options(options.set_strict_mode(is_strict));
    let pixels = RgbImage::from_raw(width, height, decoder.decode().map_err(damaged)?);
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok((pixels.ok_or_else(|| damaged("its channels are unknown"))?.into(), orientation))
}

/// Whether scans have begun for the last bit of all 64 coefficients of each component. A progressive
/// file that is cut between two scans would otherwise pass for a blurred one.
fn has_all_scans(bytes: &[u8]) -> bool {
    let (mut rest, mut missing) = (bytes, None);
    while let Some(at) =
        rest.windows(2).position(|pair| matches!(pair, [0xff, 0xc0..=0xcf | 0xda..=0xfe]))
    {
        let [_, marker, high, low, ref after @ ..] = rest[at..] else { break };
        let len = usize::from(u16::from_be_bytes([high, low])).saturating_sub(2);
        let Some((segment, after)) = after.split_at_checked(len) else { break };
        match (marker, segment) {
            (0xc0..=0xc2, &[_, _, _, _, _, components, ..]) => {
                missing = Some(64 * i32::from(components));
            }
            (0xda, &[components, .., first, last, bits]) if bits & 0xf == 0 => {
                let scanned = i32::from(components) * (i32::from(last) - i32::from(first) + 1);
                missing = missing.map(|missing| missing.saturating_sub(scanned));
            }
            _ => {}
        }
        rest = after;
    }
    missing == Some(0)
}
