//! From files, however they were saved, to words.

mod caveat;
mod corpus;
mod file;
mod reader;
mod records;
mod share;
mod split;
mod spool;
mod stream;
mod table;
mod word_list;

pub(crate) use ::text::decode;

pub use self::caveat::{Caveat, CaveatKind};
pub(crate) use self::corpus::Corpus;
pub(crate) use self::file::TextFile;
pub(crate) use self::reader::Reader;
pub(crate) use self::share::{Part, Sections, share};
pub(crate) use self::split::{is_line_end, split};
pub(crate) use self::word_list::{LONGEST_WORD, Packed, Token, Word, WordList};
