//! The values of the metadata.

use std::fmt;

use crate::Problem;
use crate::cursor::Cursor;

/// Far more than any model has. It bounds the recursion.
const DEEPEST_NESTING: usize = 8;

/// Numbers of every width are widened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An integer with or without a sign.
    Integer(i128),
    /// A float.
    Float(f64),
    /// A truth value.
    Bool(bool),
    /// It should be UTF-8, but some vocabularies hold other bytes.
    Text(&'a [u8]),
    /// Values of one type.
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    pub(crate) fn read(cursor: &mut Cursor<'a>, kind: u32, depth: usize) -> Result<Self, Problem> {
        Ok(match kind {
            0 => Self::Integer(u8::from_le_bytes(cursor.bytes()?).into()),
            1 => Self::Integer(i8::from_le_bytes(cursor.bytes()?).into()),
            2 => Self::Integer(u16::from_le_bytes(cursor.bytes()?).into()),
            3 => Self::Integer(i16::from_le_bytes(cursor.bytes()?).into()),
            4 => Self::Integer(cursor.u32()?.into()),
            5 => Self::Integer(cursor.u32()?.cast_signed().into()),
            6 => Self::Float(f32::from_bits(cursor.u32()?).into()),
            7 => Self::Bool(cursor.bytes()? != [0]),
            8 => Self::Text(cursor.text()?),
            9 if depth < DEEPEST_NESTING => {
                let (kind, len) = (cursor.u32()?, cursor.count(1)?);
                let array = Array { cursor: *cursor, kind, len };
                (0..len).try_for_each(|_| Self::read(cursor, kind, depth + 1).map(drop))?;
                Self::Array(array)
            }
            9 => return Err(Problem::Damaged("its arrays are nested too deeply".into())),
            10 => Self::Integer(cursor.u64()?.into()),
            11 => Self::Integer(cursor.u64()?.cast_signed().into()),
            12 => Self::Float(f64::from_bits(cursor.u64()?)),
            _ => return Err(Problem::Damaged(format!("a value has the unknown type {kind}"))),
        })
    }

    /// If it is an integer that fits.
    pub fn as_integer<T: TryFrom<i128>>(&self) -> Option<T> {
        if let Self::Integer(number) = *self { number.try_into().ok() } else { None }
    }

    /// If it is any number.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Float(number) => Some(number),
            Self::Integer(number) => Some(number as f64),
            _ => None,
        }
    }

    /// If it is a truth value.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(truth) = *self { Some(truth) } else { None }
    }

    /// If it is any text.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        if let Self::Text(bytes) = *self { Some(bytes) } else { None }
    }

    /// If it is text in UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// If it is an array.
    pub fn as_array(&self) -> Option<Array<'a>> {
        if let Self::Array(array) = self { Some(array.clone()) } else { None }
    }
}

/// An array's values, which are read one by one.
#[derive(Clone)]
pub struct Array<'a> {
    cursor: Cursor<'a>,
    kind: u32,
    len: usize,
}

impl<'a> Iterator for Array<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        self.len = self.len.checked_sub(1)?;
        Value::read(&mut self.cursor, self.kind, 0).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Array<'_> {}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} values", self.len)
    }
}
