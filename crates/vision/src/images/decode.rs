//! From a file to upright RGB pixels.

use std::cell::OnceCell;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use comm::Room;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};

use super::kind::{Kind, read_start, recognise};
use super::{jpeg, tiff};
use crate::ImageError;

/// An image of more pixels is refused before it is decoded.
pub const MOST_PIXELS: u64 = 250_000_000;
/// Four channels of 16 bits, and a quarter more for the decoder.
pub(super) const MOST_BYTES: u64 = 10 * MOST_PIXELS;
/// An image that takes more to decode is *large*.
const USUAL_BYTES: u64 = 256 << 20;

/// Is told an image's width and height, and the bytes that decoding takes for each pixel.
pub(super) type Admit<'a> = &'a dyn Fn([u32; 2], u64) -> Result<(), ImageError>;
pub(super) type Decoded = Result<(DynamicImage, Option<Orientation>), ImageError>;

/// Threads share it. They take turns on large images, each of which must fit the free memory.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    turn: Mutex<()>,
}

impl Decoder {
    /// Lends the pixels to `consume`.
    pub fn with_image<T>(
        &self,
        path: &Path,
        consume: impl FnOnce(&RgbImage) -> T,
    ) -> Result<T, ImageError> {
        let turn = OnceCell::new();
        let admit = |[width, height]: [u32; 2], bytes_for_a_pixel: u64| {
            let pixels = check_size(width, height)?;
            if pixels * bytes_for_a_pixel <= USUAL_BYTES {
                return Ok(());
            }
            turn.get_or_init(|| self.turn.lock().unwrap_or_else(PoisonError::into_inner));
            let lack =
                |shortfall| ImageError(format!("it has {width}×{height} pixels: {shortfall}"));
            Room::now().check(pixels * bytes_for_a_pixel).map_err(lack)
        };
        decode(path, &admit).map(|image| consume(&image))
    }
}

fn decode(path: &Path, admit: Admit) -> Result<RgbImage, ImageError> {
    // Opening a pipe could wait for ever.
    if !fs::metadata(path).map_err(ImageError::new)?.is_file() {
        return Err(ImageError::new("this is not a regular file"));
    }
    let mut file = File::open(path).map_err(ImageError::new)?;
    let start = read_start(&file).map_err(ImageError::new)?;
    let format = match recognise(&start) {
        Some(Kind::Readable(format)) => format,
        Some(Kind::Unreadable(name)) => {
            return Err(ImageError(format!(
                "{name} images cannot be read: convert it to JPEG or PNG"
            )));
        }
        None => {
            let other = "this is not a JPEG, PNG, WebP, GIF, BMP or TIFF image";
            return Err(ImageError::new(pretrained::recognise_impostor(&start).unwrap_or(other)));
        }
    };
    file.rewind().map_err(ImageError::new)?;
    // One odd file among a million must not end the job, even if it trips its decoder.
    let decoded = catch_unwind(AssertUnwindSafe(|| match format {
        ImageFormat::Jpeg => jpeg::decode(file, admit),
        _ => decode_other(&file, format, admit),
    }));
    let (image, orientation) = decoded.unwrap_or_else(|_| Err(damaged("the decoder gave up")))?;
    let mut image = DynamicImage::from(on_white(image));
    image.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
    Ok(image.into_rgb8())
}

/// Of an animation or a document, the first frame or page.
fn decode_other(mut file: &File, format: ImageFormat, admit: Admit) -> Decoded {
    let explain = |error| match error {
        image::ImageError::Unsupported(_) | image::ImageError::Limits(_) => ImageError::new(error),
        error => damaged(error),
    };
    let mut reader = ImageReader::with_format(BufReader::new(file), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MOST_BYTES);
    reader.limits(limits);
    let mut decoder = match reader.into_decoder() {
        Err(image::ImageError::Unsupported(_)) if format == ImageFormat::Tiff => {
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.take(MOST_BYTES).read_to_end(&mut bytes))
                .map_err(ImageError::new)?;
            return tiff::decode(bytes, admit);
        }
        decoder => decoder.map_err(explain)?,
    };
    // As it is stored, in the decoder's own buffer too, and then as RGB.
    admit(decoder.dimensions().into(), 2 * u64::from(decoder.color_type().bytes_per_pixel()) + 3)?;
    // Damaged metadata is no reason to refuse the pixels.
    let orientation = decoder.orientation().ok();
    Ok((DynamicImage::from_decoder(decoder).map_err(explain)?, orientation))
}

fn check_size(width: u32, height: u32) -> Result<u64, ImageError> {
    match u64::from(width) * u64::from(height) {
        0 => Err(damaged("it has no pixels")),
        pixels @ 1..=MOST_PIXELS => Ok(pixels),
        _ => Err(ImageError(format!(
            "it has {width}×{height} pixels, and the limit is {} million",
            MOST_PIXELS / 1_000_000
        ))),
    }
}

pub(super) fn damaged(cause: impl Display) -> ImageError {
    ImageError(format!(
        "the image is damaged or cut off: {}",
        cause.to_string().trim().trim_matches('"')
    ))
}

/// As a viewer shows it. The colours under transparent pixels are arbitrary, and often black.
fn on_white(image: DynamicImage) -> RgbImage {
    if !image.has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    let mut blended = RgbImage::new(image.width(), image.height());
    for (to, &[red, green, blue, alpha]) in
        blended.as_chunks_mut().0.iter_mut().zip(image.as_chunks().0)
    {
        let darkness = |value: u8| (u16::from(255 - value) * u16::from(alpha) + 127) / 255;
        *to = [red, green, blue].map(|value| 255 - darkness(value) as u8);
    }
    blended
}
