//! The types of numbers that a file can hold.

use half::f16;

use crate::Error;

type Convert = fn(&[u8], bool, &mut [f32]);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Element {
    /// As NumPy calls it.
    pub name: &'static str,
    pub bytes: usize,
    is_big_endian: bool,
    convert: Convert,
    /// Whether an integer becomes the bits of an `i32`, in place of the nearest float.
    pub keeps_integers: bool,
}

impl Element {
    /// From a description such as `<f4`.
    pub fn parse(description: &str) -> Option<Self> {
        let code = description.trim_start_matches(['<', '>', '|', '=']);
        let (name, convert): (_, Convert) = match code {
            "f2" => ("float16", each!(|bytes| f16::from_le_bytes(bytes).to_f32())),
            "f4" => ("float32", each!(f32::from_le_bytes)),
            "f8" => ("float64", each!(|bytes| f64::from_le_bytes(bytes) as f32)),
            "i1" => ("int8", each!(|bytes| i8::from_le_bytes(bytes).into())),
            "i2" => ("int16", each!(|bytes| i16::from_le_bytes(bytes).into())),
            "i4" => ("int32", each!(|bytes| i32::from_le_bytes(bytes) as f32)),
            "i8" => ("int64", each!(|bytes| i64::from_le_bytes(bytes) as f32)),
            "u1" => ("uint8", each!(|[byte]: [u8; 1]| byte.into())),
            "u2" => ("uint16", each!(|bytes| u16::from_le_bytes(bytes).into())),
            "u4" => ("uint32", each!(|bytes| u32::from_le_bytes(bytes) as f32)),
            "u8" => ("uint64", each!(|bytes| u64::from_le_bytes(bytes) as f32)),
            "b1" => ("bool", each!(|[byte]: [u8; 1]| (byte != 0).into())),
            _ => return None,
        };
        let is_big_endian = description.starts_with('>')
            || cfg!(target_endian = "big") && !description.starts_with('<');
        Some(Self {
            name,
            bytes: code[1..].parse().ok()?,
            is_big_endian,
            convert,
            keeps_integers: false,
        })
    }

    /// Whether the bytes are this machine's `f32` as they are.
    pub fn is_native(self) -> bool {
        self.name == "float32" && self.is_big_endian == cfg!(target_endian = "big")
    }

    pub fn is_float(self) -> bool {
        self.name.starts_with("float")
    }

    /// Fails on an integer that is to be kept, and does not fit.
    pub fn convert(self, bytes: &[u8], values: &mut [f32]) -> Result<(), Error> {
        if !self.keeps_integers {
            (self.convert)(bytes, self.is_big_endian, values);
            return Ok(());
        }
        for (value, bytes) in values.iter_mut().zip(bytes.chunks(self.bytes)) {
            let append = |number: i128, &byte: &u8| number << 8 | i128::from(byte);
            let unsigned = match self.is_big_endian {
                true => bytes.iter().fold(0, append),
                false => bytes.iter().rev().fold(0, append),
            };
            let spare = 128 - 8 * self.bytes;
            let number =
                if self.name.starts_with("int") { unsigned << spare >> spare } else { unsigned };
            let number =
                i32::try_from(number).map_err(|_| Error::LargeInteger(number.to_string()))?;
            *value = f32::from_bits(number.cast_unsigned());
        }
        Ok(())
    }
}

/// Makes a [`Convert`] of a function that converts one little-endian element.
macro_rules! each {
    ($one:expr) => {
        |bytes, is_big_endian, values| convert_each(bytes, is_big_endian, values, $one)
    };
}
use each;

fn convert_each<const N: usize>(
    bytes: &[u8],
    is_big_endian: bool,
    values: &mut [f32],
    convert: impl Fn([u8; N]) -> f32,
) {
    for (value, mut bytes) in values.iter_mut().zip(bytes.as_chunks::<N>().0.iter().copied()) {
        if is_big_endian {
            bytes.reverse();
        }
        *value = convert(bytes);
    }
}
