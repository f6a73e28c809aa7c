//! Why a file cannot be read.

use std::io;

use crate::shape_text;

/// None names the file, which the caller knows.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is something else. The text says what, where that is known.
    #[error("not a .npy file: {0}")]
    NotNpy(&'static str),
    /// The file is of a later format than 3.
    #[error("version {0}.{1} of the .npy format is not known")]
    Version(u8, u8),
    /// An integer was to be kept as it is.
    #[error("it holds the integer {0}, which does not fit 32 bits")]
    LargeInteger(String),
    /// The header is not as NumPy writes it.
    #[error("the header is damaged: {0}")]
    Header(&'static str),
    /// The elements are no real numbers.
    #[error("the element type is {0}, where floats of up to 64 bits or integers are needed")]
    Element(String),
    /// The array's bytes cannot be counted.
    #[error("the shape {} is too large to address", shape_text(.0))]
    TooLarge(Vec<u64>),
    /// The file ends early.
    #[error(
        "the file is cut off: the shape {} needs {needed} bytes of data, but there are {found}",
        shape_text(.shape)
    )]
    CutOff {
        /// The array's.
        shape: Vec<usize>,
        /// The bytes after the header.
        needed: u64,
        /// Those that the file has.
        found: u64,
    },
    /// The host has no room for so many floats.
    #[error("out of memory: {:.0} MB more are needed", *.0 as f64 * 4e-6)]
    OutOfMemory(usize),
    /// A large array in Fortran order could not be sorted on disk.
    #[error("cannot reorder the array from Fortran order, in {}", std::env::temp_dir().display())]
    Reorder(#[source] io::Error),
    /// An array that is to be read from any place could not be kept on disk.
    #[error("cannot keep a copy of the array in {}", std::env::temp_dir().display())]
    Copy(#[source] io::Error),
}

pub(crate) fn zeroed(len: usize) -> Result<Vec<f32>, Error> {
    bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory(len))
}
