//! Resizes, crops and normalises, as Pillow does for transformers and timm.

use std::error::Error;
use std::fmt;

use conv::TensorShape;
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::RgbImage;

use crate::ImageError;

const LONGEST_SIDE: u32 = 2048;
/// The pixels that Lanczos reads on each side.
const WIDEST_FILTER: f64 = 3.0;

/// Each pair is a height and a width.
#[derive(Clone, Debug)]
pub(crate) struct Preprocessing {
    /// Of the middle part of the resized image, which is kept.
    pub size: [u32; 2],
    pub fit: Fit,
    pub filter: Filter,
    pub rounding: Rounding,
    /// A value from 0 to 255 becomes `(value * scale - mean) / deviation`.
    pub scale: f32,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fit {
    /// Keeps the proportions, and makes both sides at least this long.
    Cover([u32; 2]),
    Stretch([u32; 2]),
}

/// Where a crop goes if the margin is odd. One pixel moves a probability by several percent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounding {
    Transformers,
    Torchvision,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Filter(ResizeAlg);

impl Filter {
    pub const BILINEAR: Self = Self(Self::ALL[2].1);

    /// In the order of Pillow's numbers.
    const ALL: [(&str, ResizeAlg); 6] = [
        ("nearest", ResizeAlg::Nearest),
        ("lanczos", ResizeAlg::Convolution(FilterType::Lanczos3)),
        ("bilinear", ResizeAlg::Convolution(FilterType::Bilinear)),
        ("bicubic", ResizeAlg::Convolution(FilterType::CatmullRom)),
        ("box", ResizeAlg::Convolution(FilterType::Box)),
        ("hamming", ResizeAlg::Convolution(FilterType::Hamming)),
    ];

    pub fn named(name: &str) -> Result<Self, String> {
        let filter = Self::ALL.iter().find(|filter| filter.0 == name);
        filter
            .map(|filter| Self(filter.1))
            .ok_or_else(|| format!("the interpolation {name} is unknown"))
    }

    pub fn numbered(number: usize) -> Result<Self, String> {
        let filter = Self::ALL.get(number);
        filter
            .map(|filter| Self(filter.1))
            .ok_or_else(|| format!("resample ({number}) must be from 0 to 5"))
    }
}

impl Preprocessing {
    pub fn checked(self) -> Result<Self, String> {
        let [height, width] = self.size;
        if height.max(width) > LONGEST_SIDE {
            Err(format!(
                "the input's size is {height}×{width}, and the longest side allowed {LONGEST_SIDE}"
            ))
        } else if height.min(width) == 0 {
            Err(format!("the input's size is {height}×{width}"))
        } else if !self.mean.iter().all(|mean| mean.is_finite()) {
            Err(format!("the means ({:?}) must be finite", self.mean))
        } else if !self.deviation.iter().all(|&deviation| deviation > 0.0) {
            Err(format!("the standard deviations ({:?}) must be positive", self.deviation))
        } else {
            Ok(self)
        }
    }

    pub fn output(&self) -> TensorShape {
        [1, 3, self.size[0] as usize, self.size[1] as usize].into()
    }

    pub fn apply(&self, image: &RgbImage, planes: &mut [f32]) -> Result<(), ImageError> {
        let resized = self.resize(image).map_err(ImageError::new)?;
        for (channel, plane) in planes.chunks_mut(resized.pixels().len()).enumerate() {
            let (mean, deviation) = (self.mean[channel], self.deviation[channel]);
            for (value, pixel) in plane.iter_mut().zip(resized.pixels()) {
                *value = (f32::from(pixel.0[channel]) * self.scale - mean) / deviation;
            }
        }
        Ok(())
    }

    /// Only the part that is kept is resized, so a long thin image costs no memory.
    fn resize(&self, image: &RgbImage) -> Result<TypedImage<'static, U8x3>, Box<dyn Error>> {
        let [(top, height), (left, width)] = self.window([image.height(), image.width()]);
        let reach = WIDEST_FILTER * (height / f64::from(self.size[0])).max(1.0) + 1.0;
        let first_row = (top - reach).max(0.0).floor();
        let rows = (top + height + reach).ceil().min(image.height().into()) - first_row;
        let source = TypedImageRef::<U8x3>::from_buffer(image.width(), image.height(), image)?;
        let (mut resizer, options) =
            (Resizer::new(), ResizeOptions::new().resize_alg(self.filter.0));

        // Pillow goes across first, and rounds in between. A model can tell the other order.
        let mut narrowed = TypedImage::new(self.size[1], rows as u32);
        resizer.resize_typed(
            &source,
            &mut narrowed,
            &options.crop(left, first_row, width, rows),
        )?;
        let mut resized = TypedImage::new(self.size[1], self.size[0]);
        let options = options.crop(
            0.0,
            top - first_row,
            self.size[1].into(),
            height.min(rows - (top - first_row)),
        );
        resizer.resize_typed(&narrowed, &mut resized, &options)?;
        Ok(resized)
    }

    /// For each axis, the start and the length of what is kept, in the image's own pixels.
    fn window(&self, image: [u32; 2]) -> [(f64, f64); 2] {
        let image = image.map(u64::from);
        let resized = match self.fit {
            Fit::Stretch(size) => size.map(u64::from),
            Fit::Cover(size) => {
                let [height, width] = size.map(u64::from);
                [height.max(width * image[0] / image[1]), width.max(height * image[1] / image[0])]
            }
        };
        [0, 1].map(|axis| {
            let (whole, kept) = (image[axis] as f64, f64::from(self.size[axis]));
            let margin = (resized[axis] as f64 - kept) / 2.0;
            let start = match self.rounding {
                Rounding::Transformers => margin.floor(),
                Rounding::Torchvision => margin.round_ties_even(),
            };
            let in_image = |position: f64| position * whole / resized[axis] as f64;
            let (start, end) = (in_image(start), in_image(start + kept));
            // The difference may round up, past the image's edge.
            let len = end - start;
            (start, if start + len > whole { len.next_down() } else { len })
        })
    }
}

impl fmt::Display for Preprocessing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { size: [height, width], mean, deviation, .. } = self;
        let resized = match self.fit {
            Fit::Cover([rows, columns]) if rows == columns => {
                write!(f, "resized to a shorter side of {rows}").map(|()| None)
            }
            Fit::Cover([rows, columns]) => {
                write!(f, "resized to cover {rows}×{columns}").map(|()| None)
            }
            Fit::Stretch(size @ [rows, columns]) => {
                write!(f, "stretched to {rows}×{columns}").map(|()| Some(size))
            }
        }?;
        let filter = Filter::ALL.iter().find(|filter| filter.1 == self.filter.0);
        write!(f, " ({})", filter.map_or("", |filter| filter.0))?;
        if resized != Some(self.size) {
            write!(f, ", cropped to {height}×{width}")?;
        }
        write!(
            f,
            ", divided by {}, less {mean:?}, over {deviation:?}",
            (100.0 / self.scale).round() / 100.0
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn preprocessing(size: u32, resized: u32, rounding: Rounding) -> Preprocessing {
        let (fit, filter) = (Fit::Cover([resized; 2]), Filter::named("bicubic").unwrap());
        let (mean, deviation) = ([10.0, 20.0, 30.0], [1.0, 2.0, 4.0]);
        Preprocessing { size: [size; 2], fit, filter, rounding, scale: 2.0, mean, deviation }
    }

    #[test]
    fn each_library_rounds_the_crop_in_its_own_way() {
        let window = |rounding| preprocessing(224, 235, rounding).window([470, 706]);
        assert_eq!(window(Rounding::Transformers), [(10.0, 448.0), (128.0, 448.0)]);
        assert_eq!(window(Rounding::Torchvision), [(12.0, 448.0), (128.0, 448.0)]);
    }

    proptest! {
        #![proptest_config(test_support::seeded(200))]

        #[test]
        fn a_flat_image_of_any_size_stays_flat(
            (width, height) in prop_oneof![(1..90_u32, 1..90_u32), (1..3_u32, 1..9000_u32)],
            margin in 0..3_u32,
        ) {
            let image = RgbImage::from_pixel(width, height, [10, 20, 31].into());
            let mut planes = [0.0; 3 * 49];
            preprocessing(7, 7 + margin, Rounding::Torchvision).apply(&image, &mut planes)?;
            prop_assert_eq!(&planes[..], [[10.0; 49], [10.0; 49], [8.0; 49]].concat());
        }
    }
}
