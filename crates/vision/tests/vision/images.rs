//! One picture in every form, damaged files, and folders.

use std::fs;
use std::io::Cursor;
use std::os::unix::fs::symlink;
use std::path::Path;

use convoy_vision::{ImageError, Images};
use image::metadata::Orientation;
use image::{DynamicImage, ImageFormat, RgbImage, RgbaImage};
use jpeg_encoder::ColorType;
use tempfile::TempDir;

use crate::tiny_model;

/// Six colours, in blocks that JPEG keeps well. No turn or flip gives the same again.
fn picture() -> DynamicImage {
    let pixel = |x: u32, y: u32| [40 + 80 * (x / 16) as u8, 60 + 120 * (y / 16) as u8, 90].into();
    RgbImage::from_fn(48, 32, pixel).into()
}

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn jpeg(
    image: &DynamicImage,
    colours: ColorType,
    is_progressive: bool,
    orientation: u8,
) -> Vec<u8> {
    let pixels = match colours {
        ColorType::Rgb => image.to_rgb8().into_raw(),
        ColorType::Luma => image.to_luma8().into_raw(),
        _ => image.to_rgba8().iter().map(|value| 255 - value).collect(),
    };
    let mut bytes = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, 100);
    encoder.set_progressive(is_progressive);
    let exif =
        [b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[orientation][..], &[0; 7]];
    encoder.add_app_segment(1, &exif.concat()).unwrap();
    encoder.encode(&pixels, image.width() as u16, image.height() as u16, colours).unwrap();
    bytes
}

fn with_palette() -> Vec<u8> {
    let (mut bytes, picture) = (Vec::new(), picture().into_rgb8());
    let mut encoder = png::Encoder::new(&mut bytes, 48, 32);
    encoder.set_color(png::ColorType::Indexed);
    encoder
        .set_palette(Vec::from_iter((0..6).flat_map(|at| picture[(at % 3 * 16, at / 3 * 16)].0)));
    let indices = picture.enumerate_pixels().map(|(x, y, _)| (y / 16 * 3 + x / 16) as u8);
    encoder.write_header().unwrap().write_image_data(&Vec::from_iter(indices)).unwrap();
    bytes
}

fn load(bytes: &[u8]) -> Result<Vec<f32>, ImageError> {
    let (file, model) = (tempfile::NamedTempFile::new().unwrap(), tiny_model());
    fs::write(&file, bytes).unwrap();
    let mut pixels = vec![0.0; model.input().values()];
    model.load_image(file.path(), &mut pixels).map(|()| pixels)
}

#[track_caller]
fn assert_shows(bytes: &[u8], expected: impl Into<DynamicImage>, levels: f32) {
    let (actual, expected) =
        (load(bytes).unwrap(), load(&encoded(expected, ImageFormat::Png)).unwrap());
    let worst = actual.iter().zip(expected).map(|(a, b)| (a - b).abs() * 255.0).fold(0.0, f32::max);
    assert!(worst <= levels, "off by {worst}");
}

const LOSSLESS: [ImageFormat; 5] =
    [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Gif, ImageFormat::Bmp, ImageFormat::Tiff];

#[test]
fn the_middle_is_kept_as_planes() {
    let pixels = load(&encoded(picture(), ImageFormat::Png)).unwrap();
    let pixel = |at: usize| [0, 1, 2].map(|plane| (pixels[plane * 256 + at] * 255.0).round());
    assert_eq!(
        [0, 8, 255].map(pixel),
        [[40.0, 60.0, 90.0], [120.0, 60.0, 90.0], [200.0, 180.0, 90.0]]
    );
}

#[test]
fn every_format_gives_the_same_pixels() {
    for format in LOSSLESS {
        assert_shows(&encoded(picture(), format), picture(), 0.0);
        assert_shows(&encoded(picture().to_rgba8(), format), picture(), 0.0);
    }
    assert_shows(&encoded(picture().to_rgba16(), ImageFormat::Png), picture(), 0.0);
    assert_shows(&encoded(picture().to_rgb16(), ImageFormat::Tiff), picture(), 0.0);
    assert_shows(&with_palette(), picture(), 0.0);
    for is_progressive in [false, true] {
        for colours in [ColorType::Rgb, ColorType::Cmyk, ColorType::CmykAsYcck] {
            assert_shows(&jpeg(&picture(), colours, is_progressive, 1), picture(), 3.5);
        }
        assert_shows(
            &jpeg(&picture(), ColorType::Luma, is_progressive, 1),
            picture().to_luma8(),
            1.5,
        );
    }
}

#[test]
fn a_jpeg_may_lack_its_end_marker_but_no_pixels() {
    let noisy = RgbImage::from_fn(40, 24, |x, y| {
        [(x * y * 37) as u8, (x * 91) as u8, (y * 53) as u8].into()
    });
    for is_progressive in [false, true] {
        let (whole, model) =
            (jpeg(&noisy.clone().into(), ColorType::Rgb, is_progressive, 6), tiny_model());
        let expected = load(&whole).unwrap();
        for missing in [1, 2] {
            assert_eq!(load(&whole[..whole.len() - missing]).unwrap(), expected);
        }
        let (file, mut pixels) = (tempfile::NamedTempFile::new().unwrap(), expected.clone());
        for len in 4..whole.len() - 2 {
            fs::write(&file, &whole[..len]).unwrap();
            assert!(
                model.load_image(file.path(), &mut pixels).is_err(),
                "{len} of {}",
                whole.len()
            );
        }
    }
}

/// One strip of 48×32 pixels, with tags of 16-bit numbers. It is big-endian.
fn tiff(samples: &[u8], tags: &[(u16, &[u16])]) -> Vec<u8> {
    let common: [(u16, &[u16]); 4] =
        [(256, &[48]), (257, &[32]), (273, &[8]), (279, &[samples.len() as u16])];
    let mut tags = [&common, tags].concat();
    tags.sort();
    let (mut data, mut directory) = (samples.to_vec(), (tags.len() as u16).to_be_bytes().to_vec());
    for (tag, values) in tags {
        let mut bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_be_bytes()));
        if bytes.len() > 4 {
            let offset = (8 + data.len() as u32).to_be_bytes();
            data.extend(std::mem::replace(&mut bytes, offset.into()));
        }
        bytes.resize(4, 0);
        directory.extend(
            [&tag.to_be_bytes()[..], &[0, 3], &(values.len() as u32).to_be_bytes(), &bytes]
                .concat(),
        );
    }
    [&b"MM\0*"[..], &(8 + data.len() as u32).to_be_bytes(), &data, &directory, &[0; 4]].concat()
}

#[test]
fn tiff_may_have_a_palette_or_ycbcr_or_floats() {
    let (rgb, grey) = (picture().into_rgb8(), picture().into_luma8());
    let indices =
        Vec::from_iter(rgb.enumerate_pixels().map(|(x, y, _)| (y / 16 * 3 + x / 16) as u8));
    let palette = |len: u32| {
        let level = |at: u32| {
            257 * u16::from(rgb[(at % len % 3 * 16, at % len / 3 % 2 * 16)][(at / len) as usize])
        };
        Vec::from_iter((0..3 * len).map(level))
    };
    assert_shows(
        &tiff(&indices, &[(258, &[8]), (262, &[3]), (320, &palette(256))]),
        picture(),
        0.0,
    );
    let nibbles = Vec::from_iter(indices.chunks(2).map(|pair| pair[0] << 4 | pair[1]));
    let turned = tiff(&nibbles, &[(258, &[4]), (262, &[3]), (274, &[6]), (320, &palette(16))]);
    assert_shows(&turned, picture().rotate90(), 0.0);

    for [across, down] in [[1, 1], [2, 1], [2, 2]] {
        let corners = rgb.enumerate_pixels().filter(|(x, y, _)| x % across == 0 && y % down == 0);
        let blocks = corners.flat_map(|(.., pixel)| {
            let (luma, cb, cr) = jpeg_encoder::rgb_to_ycbcr(pixel[0], pixel[1], pixel[2]);
            [vec![luma; (across * down) as usize], vec![cb, cr]].concat()
        });
        let tags: [(u16, &[u16]); 4] =
            [(258, &[8; 3]), (262, &[6]), (277, &[3]), (530, &[across as u16, down as u16])];
        assert_shows(&tiff(&Vec::from_iter(blocks), &tags), picture(), 1.5);
    }
    for white in [1.0, 255.0] {
        let floats =
            grey.iter().flat_map(|&level| (f32::from(level) / (255.0 / white)).to_be_bytes());
        assert_shows(
            &tiff(&Vec::from_iter(floats), &[(258, &[32]), (262, &[1]), (339, &[3])]),
            grey.clone(),
            0.0,
        );
    }
    let with_alpha = tiff(
        &picture().into_luma_alpha8(),
        &[(258, &[8; 2]), (262, &[1]), (277, &[2]), (338, &[2])],
    );
    assert_shows(&with_alpha, grey, 0.0);
}

#[test]
fn images_are_turned_upright() {
    for orientation in 1..=8 {
        let mut upright = picture();
        upright.apply_orientation(Orientation::from_exif(orientation).unwrap());
        assert_shows(&jpeg(&picture(), ColorType::Rgb, false, orientation), upright, 3.5);
    }
}

#[test]
fn what_is_transparent_is_white() {
    let veiled = encoded(RgbaImage::from_pixel(5, 5, [0, 255, 55, 51].into()), ImageFormat::Png);
    assert_shows(&veiled, RgbImage::from_pixel(5, 5, [204, 255, 215].into()), 0.0);
}

#[test]
fn a_bad_file_is_explained() {
    let problem = |bytes: &[u8]| load(bytes).unwrap_err().to_string();
    let jpegs =
        [false, true].map(|is_progressive| jpeg(&picture(), ColorType::Rgb, is_progressive, 1));
    for whole in LOSSLESS.map(|format| encoded(picture(), format)).iter().chain(&jpegs) {
        for len in [20, whole.len() / 2, whole.len() - 24] {
            let problem = problem(&whole[..len]);
            assert!(
                problem.contains("damaged or cut off"),
                "{:?} at {len}: {problem}",
                &whole[..4]
            );
        }
    }
    let mut vast = encoded(picture(), ImageFormat::Bmp);
    vast[18..26].copy_from_slice(&[20_000_u32.to_le_bytes(); 2].concat());
    assert_eq!(problem(&vast), "it has 20000×20000 pixels, and the limit is 250 million");
    assert_eq!(problem(b""), "the file is empty");
    assert!(problem(b"<html>").contains("web page"));
    assert!(problem(b"\0\0\0\x18ftypheic").starts_with("HEIF images cannot be read"));
}

#[test]
fn folders_are_listed_by_name_without_other_files() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let png = encoded(picture(), ImageFormat::Png);
    fs::create_dir_all(path("b c/猫")).unwrap();
    for (name, bytes) in [
        ("z.JPG", &b""[..]),
        ("b c/猫/no extension", &png),
        ("a.png", &png),
        ("._a.png", b"\0\x05\x16\x07"),
        ("notes.txt", b"BMW, and other long words"),
    ] {
        fs::write(path(name), bytes).unwrap();
    }
    for (target, name) in [("..", "b c/circle"), ("gone", "m.png"), ("gone", "m.txt")] {
        symlink(target, path(name)).unwrap();
    }
    let images = Images::find([&path("notes.txt"), folder.path(), Path::new("absent")]);
    let expected = ["notes.txt", "a.png", "b c/猫/no extension", "m.png", "z.JPG"].map(path);
    assert_eq!(images.paths(), [&expected[..], &["absent".into()]].concat());
    assert!((0..6).filter(|&index| images.problem(index).is_some()).eq([3, 5]));
    assert_eq!((images.passed_over(), images.hidden()), (2, &[path("._a.png")][..]));
}
