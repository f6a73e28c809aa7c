//! From a file to upright RGB pixels.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::kind::{Kind, read_start, recognise};
use crate::ImageError;

/// An image of more pixels is refused before it is decoded. Each thread holds one image at a time.
pub const MOST_PIXELS: u64 = 120_000_000;
/// Four channels of 16 bits, and a quarter more for the decoder.
const MOST_BYTES: u64 = 10 * MOST_PIXELS;

pub(crate) fn decode(path: &Path) -> Result<RgbImage, ImageError> {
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
    let decoded = std::panic::catch_unwind(|| match format {
        ImageFormat::Jpeg => decode_jpeg(file),
        _ => decode_other(file, format),
    });
    let (image, orientation) = decoded.unwrap_or_else(|_| Err(damaged("the decoder gave up")))?;
    let mut image = DynamicImage::from(on_white(image));
    image.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
    Ok(image.into_rgb8())
}

type Decoded = Result<(DynamicImage, Option<Orientation>), ImageError>;

/// The `image` crate would fill what is missing of a cut-off JPEG with grey, and say nothing.
fn decode_jpeg(file: File) -> Decoded {
    let mut bytes = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut bytes).map_err(ImageError::new)?;
    let options = (DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX))
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    // Cameras and editors leave harmless oddities in the headers.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(&bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let (width, height) = (width as u32, height as u32);
    check_size(width, height)?;
    decoder.set_options(options.set_strict_mode(true));
    let pixels = RgbImage::from_raw(width, height, decoder.decode().map_err(damaged)?);
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok((pixels.ok_or_else(|| damaged("its channels are unknown"))?.into(), orientation))
}

/// Of an animation or a document, the first frame or page.
fn decode_other(file: File, format: ImageFormat) -> Decoded {
    let explain = |error| match error {
        image::ImageError::Unsupported(_) | image::ImageError::Limits(_) => ImageError::new(error),
        error => damaged(error),
    };
    let mut reader = ImageReader::with_format(BufReader::new(file), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MOST_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(explain)?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    // Damaged metadata is no reason to refuse the pixels.
    let orientation = decoder.orientation().ok();
    Ok((DynamicImage::from_decoder(decoder).map_err(explain)?, orientation))
}

fn check_size(width: u32, height: u32) -> Result<(), ImageError> {
    match u64::from(width) * u64::from(height) {
        0 => Err(damaged("it has no pixels")),
        1..=MOST_PIXELS => Ok(()),
        _ => Err(ImageError(format!(
            "it has {width}×{height} pixels, and the limit is {} million",
            MOST_PIXELS / 1_000_000
        ))),
    }
}

fn damaged(cause: impl Display) -> ImageError {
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
