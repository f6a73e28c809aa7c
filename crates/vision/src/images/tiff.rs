//! The TIFF files that the `image` crate refuses: with a palette, in YCbCr, in grey with alpha, and in
//! grey of floats or wide integers.
//!
//! The `tiff` crate can unpack them all, but refuses palettes and subsampled colour before it does. So
//! a copy of such a file is relabelled as grey, and its samples are then given their meaning here.

use std::io::Cursor;

use ::tiff::decoder::{Decoder, DecodingResult, Limits};
use ::tiff::tags::{ByteOrder, Tag};
use ::tiff::{ColorType, TiffError};
use image::metadata::Orientation;
use image::{DynamicImage, GrayAlphaImage, GrayImage, RgbImage};

use super::decode::{Admit, Decoded, damaged};
use crate::ImageError;

const GREY: u32 = 1;
const PALETTE: u32 = 3;
const YCBCR: u32 = 6;
const JPEG: u32 = 7;
/// A copy of the file, samples of up to 64 bits, and the result.
const BYTES_FOR_A_PIXEL: u64 = 8 + 8 + 4;

type Tiff = Decoder<Cursor<Vec<u8>>>;

impl From<TiffError> for ImageError {
    fn from(error: TiffError) -> Self {
        if let TiffError::UnsupportedError(_) = error { Self::new(error) } else { damaged(error) }
    }
}

fn open(bytes: Vec<u8>) -> Result<Tiff, TiffError> {
    Ok(Decoder::new(Cursor::new(bytes))?.with_limits(Limits::unlimited()))
}

fn number(tiff: &mut Tiff, tag: Tag) -> Option<u32> {
    tiff.find_tag_unsigned_vec(tag).ok()??.first().copied()
}

pub(super) fn decode(bytes: Vec<u8>, admit: Admit) -> Decoded {
    let mut tiff = open(bytes)?;
    let size = tiff.dimensions()?.into();
    let samples = number(&mut tiff, Tag::SamplesPerPixel).unwrap_or(1);
    admit(size, BYTES_FOR_A_PIXEL * u64::from(samples.div_ceil(3)))?;
    let orientation =
        number(&mut tiff, Tag::Orientation).and_then(|it| Orientation::from_exif(it as u8));
    let is_interleaved = samples == 1 || number(&mut tiff, Tag::PlanarConfiguration) != Some(2);
    let image = match number(&mut tiff, Tag::PhotometricInterpretation) {
        _ if !is_interleaved => None,
        Some(PALETTE) if samples == 1 => with_palette(tiff, size)?,
        Some(YCBCR) if samples == 3 => of_ycbcr(tiff, size)?,
        _ => of_grey(tiff, size)?,
    };
    let refused = || ImageError::new("this kind of TIFF cannot be read: convert it to JPEG or PNG");
    Ok((image.ok_or_else(refused)?, orientation))
}

/// The file with one number in place of each of these tags' values.
fn relabelled(mut tiff: Tiff, changes: &[(Tag, u32)]) -> Result<Tiff, TiffError> {
    let (directory, is_big_endian) = (
        tiff.ifd_pointer().map_or(0, |it| it.0 as usize),
        tiff.byte_order() == ByteOrder::BigEndian,
    );
    let entries = tiff.image_ifd().directory().len();
    let mut bytes = std::mem::take(tiff.inner().get_mut());
    // An entry is a tag, a type, a count and a value. In BigTIFF the last two are twice as wide.
    let (start, word) = if bytes[2..4].contains(&43) { (8, 8) } else { (2, 4) };
    let spell = |number: u32, len: usize| match is_big_endian {
        true => u64::from(number).to_be_bytes()[8 - len..].to_vec(),
        false => u64::from(number).to_le_bytes()[..len].to_vec(),
    };
    let rest = bytes.get_mut(directory + start..).unwrap_or_default();
    for entry in rest.chunks_exact_mut(4 + 2 * word).take(entries) {
        if let Some(&(_, value)) =
            changes.iter().find(|it| entry[..2] == spell(it.0.to_u16().into(), 2))
        {
            let (kind, len) = if value <= u16::MAX.into() { (3, 2) } else { (4, 4) };
            let new = [spell(kind, 2), spell(1, word), spell(value, len)].concat();
            entry[2..][..new.len()].copy_from_slice(&new);
        }
    }
    open(bytes)
}

/// One sample for each pixel, unpacked from rows that are filled up to whole bytes.
fn unpacked(bytes: &[u8], width: u32, bits: usize) -> impl Iterator<Item = u8> {
    bytes.chunks_exact((width as usize * bits).div_ceil(8)).flat_map(move |row| {
        (0..width as usize).map(move |x| row[x * bits / 8] << (x * bits % 8) >> (8 - bits))
    })
}

fn with_palette(
    mut tiff: Tiff,
    [width, height]: [u32; 2],
) -> Result<Option<DynamicImage>, TiffError> {
    let palette = tiff.get_tag_u16_vec(Tag::ColorMap)?;
    let mut grey = relabelled(tiff, &[(Tag::PhotometricInterpretation, GREY)])?;
    let (ColorType::Gray(bits @ (1 | 2 | 4 | 8)), DecodingResult::U8(indices)) =
        (grey.colortype()?, grey.read_image()?)
    else {
        return Ok(None);
    };
    // All reds come first, then the greens, then the blues.
    let level = |at: usize| palette.get(at).map_or(0, |level| (level >> 8) as u8);
    let colour = |index: u8| {
        [0, 1, 2].map(|channel| level(channel * (palette.len() / 3) + usize::from(index)))
    };
    let pixels = unpacked(&indices, width, bits.into()).flat_map(colour).collect();
    Ok(RgbImage::from_raw(width, height, pixels).map(Into::into))
}

/// The samples come in blocks: the lumas of `across` × `down` pixels, and one Cb and Cr for them all.
fn of_ycbcr(mut tiff: Tiff, [width, height]: [u32; 2]) -> Result<Option<DynamicImage>, TiffError> {
    let is_jpeg = number(&mut tiff, Tag::Compression) == Some(JPEG);
    let subsampling = tiff.find_tag_unsigned_vec(Tag::ChromaSubsampling)?.unwrap_or(vec![2, 2]);
    let [across @ 1..=4, down @ 1..=4] = (if is_jpeg { &[1, 1] } else { &subsampling[..] })[..]
    else {
        return Ok(None);
    };
    let (block_len, blocks_across) = (across * down + 2, width.div_ceil(across));
    // Each channel's level of black and of white, as fractions.
    let reference =
        tiff.get_tag_u32_vec(Tag::Unknown(532)).ok().filter(|it| it.len() == 12 && !is_jpeg);
    let levels: [f32; 6] = reference.map_or([0.0, 255.0, 128.0, 255.0, 128.0, 255.0], |it| {
        std::array::from_fn(|at| it[2 * at] as f32 / it[2 * at + 1] as f32)
    });
    if [across, down] != [1, 1] {
        if number(&mut tiff, Tag::TileWidth).is_some()
            || number(&mut tiff, Tag::Predictor) > Some(1)
        {
            return Ok(None);
        }
        let rows_in_strip = number(&mut tiff, Tag::RowsPerStrip).unwrap_or(height).min(height);
        let as_grey = [
            (Tag::PhotometricInterpretation, GREY),
            (Tag::SamplesPerPixel, 1),
            (Tag::BitsPerSample, number(&mut tiff, Tag::BitsPerSample).unwrap_or(8)),
            (Tag::SampleFormat, 1),
            (Tag::ImageWidth, blocks_across.saturating_mul(block_len)),
            (Tag::ImageLength, height.div_ceil(down)),
            (Tag::RowsPerStrip, rows_in_strip.div_ceil(down)),
        ];
        tiff = relabelled(tiff, &as_grey)?;
    }
    let DecodingResult::U8(samples) = tiff.read_image()? else { return Ok(None) };
    Ok(Some(DynamicImage::from(RgbImage::from_fn(width, height, |x, y| {
        let block = &samples[((y / down * blocks_across + x / across) * block_len) as usize..]
            [..block_len as usize];
        let stored = [y % down * across + x % across, block_len - 2, block_len - 1];
        let [luma, cb, cr] = [0, 1, 2].map(|at| {
            let (black, white) = (levels[2 * at], levels[2 * at + 1]);
            (f32::from(block[stored[at] as usize]) - black) * [255.0, 127.0, 127.0][at]
                / (white - black)
        });
        // By ITU-R BT.601, which is TIFF's default.
        [1.402 * cr, -0.344_136 * cb - 0.714_136 * cr, 1.772 * cb]
            .map(|it| (luma + it).round() as u8)
            .into()
    }))))
}

/// Numbers are clipped to 0 to 255, as Pillow does. But floats that end at 1 would then all be black.
fn of_grey(mut tiff: Tiff, [width, height]: [u32; 2]) -> Result<Option<DynamicImage>, TiffError> {
    fn clipped<T: Copy>(values: &[T], to_float: fn(T) -> f64, is_float: bool) -> Vec<u8> {
        let is_fraction =
            is_float && values.iter().map(|&it| to_float(it)).fold(0.0, f64::max) <= 1.0;
        let level = |value: f64| if is_fraction { (value * 255.0).round() } else { value } as u8;
        values.iter().map(|&value| level(to_float(value))).collect()
    }
    let has_alpha = match tiff.colortype()? {
        ColorType::Gray(_) => false,
        ColorType::Multiband { bit_depth: 8, num_samples: 2 } => true,
        _ => return Ok(None),
    };
    let levels = match (tiff.read_image()?, tiff.colortype()?) {
        (DecodingResult::U8(bytes), ColorType::Gray(bits @ (2 | 4))) => {
            unpacked(&bytes, width, bits.into())
                .map(|level| level * (255 / ((1 << bits) - 1)))
                .collect()
        }
        (DecodingResult::U8(levels), _) if has_alpha => levels,
        (DecodingResult::I16(values), _) => clipped(&values, f64::from, false),
        (DecodingResult::I32(values), _) => clipped(&values, f64::from, false),
        (DecodingResult::U32(values), _) => clipped(&values, f64::from, false),
        (DecodingResult::F16(values), _) => clipped(&values, f64::from, true),
        (DecodingResult::F32(values), _) => clipped(&values, f64::from, true),
        (DecodingResult::F64(values), _) => clipped(&values, f64::from, true),
        _ => return Ok(None),
    };
    Ok(match has_alpha {
        true => GrayAlphaImage::from_raw(width, height, levels).map(Into::into),
        false => GrayImage::from_raw(width, height, levels).map(Into::into),
    })
}
