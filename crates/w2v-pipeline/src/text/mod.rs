//! From files, however they were saved, to words.

mod file;
mod reader;
mod share;
mod split;
mod word_list;

pub(crate) use self::file::{TextFile, decode, read_whole, refuse_packed};
pub(crate) use self::reader::Reader;
pub(crate) use self::share::{Part, share};
pub(crate) use self::split::split;
pub(crate) use self::word_list::{Packed, Token, Word, WordList};
