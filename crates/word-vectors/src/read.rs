//! Reads vector files. The contents tell the format, and no count in them is trusted with memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use text::{decode, next_line, unpacked, without_utf16};

use crate::{Error, Vectors, fasttext};

/// Enough for the header and the first line of the longest vectors.
const HEAD_BYTES: u64 = 2 << 20;
pub(crate) const LONGEST_WORD: u64 = 1 << 16;

#[derive(Clone, Copy)]
struct Header {
    words: usize,
    dim: usize,
}

impl Vectors {
    /// Reads the first `most_words` of a file in either of word2vec's formats, or of a fastText
    /// model, whatever its name. A text file may lack its first line, as GloVe's do. Any may be packed.
    pub fn read(path: &Path, most_words: usize) -> Result<Self, Error> {
        File::open(path)
            .and_then(unpacked)
            .and_then(|file| read(without_utf16(file), most_words))
            .map_err(|e| Error::file(path, e))
    }
}

fn read(mut file: impl Read, most_words: usize) -> io::Result<Vectors> {
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    if head.starts_with(&fasttext::MAGIC) {
        return Ok(fasttext::read(head.as_slice().chain(file), Some(most_words))?.into_vectors());
    }
    refuse_models(&head)?;
    let mut lines = head
        .split(|byte| matches!(byte, b'\n' | b'\r'))
        .filter(|line| !line.trim_ascii().is_empty());
    let header = Header::parse(lines.next().ok_or(io::Error::other("the file is empty"))?);
    let is_text = header.zip(lines.next()).is_some_and(|(header, line)| {
        parse_line(&decode(line), None, &mut Vec::new()).is_ok_and(|(_, dim)| dim == header.dim)
    });
    let looks_binary =
        head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
            || str::from_utf8(&head).is_err_and(|error| error.error_len().is_some());

    let input = BufReader::new(head.as_slice().chain(file));
    let vectors = match header {
        Some(header) if looks_binary && !is_text => read_binary(input, header, most_words)?,
        _ => read_text(input, header, most_words)?,
    };
    if let Some(at) = vectors.values.iter().position(|value| !value.is_finite()) {
        let word = &vectors.words[at / vectors.dim];
        return Err(io::Error::other(format!("the vector of {word:?} is not finite")));
    }
    match header.map(|header| header.words) {
        Some(words) if vectors.words.len() < words.min(most_words) => Err(io::Error::other(
            format!("the file is cut off: it holds {} of its {words} words", vectors.words.len()),
        )),
        _ => Ok(vectors),
    }
}

/// Whole models have the extensions of vector files.
fn refuse_models(head: &[u8]) -> io::Result<()> {
    let problem = match head {
        [0x80, 2..=5, ..] => {
            "this is a Python pickle: have gensim write it with save_word2vec_format"
        }
        _ if head.starts_with(b"CONVOY-W2V") => {
            "this is a checkpoint: resume its run to get the vectors"
        }
        _ => return Ok(()),
    };
    Err(io::Error::other(problem))
}

impl Header {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut numbers = str::from_utf8(line).ok()?.split_whitespace().map(|n| n.parse().ok());
        match (numbers.next()??, numbers.next()??, numbers.next()) {
            (words, dim @ 1.., None) => Some(Self { words, dim }),
            _ => None,
        }
    }
}

/// For one more vector. Small steps let a file that just fits be read.
pub(crate) fn make_room(values: &mut Vec<f32>, dim: usize) -> io::Result<()> {
    if values.capacity() - values.len() < dim {
        let more = (values.len() / 8).max(dim).max(1 << 20);
        let lack = |shortfall| {
            io::Error::other(format!("{shortfall}; read fewer words (--restrict-vocab)"))
        };
        comm::Room::now().check((more * size_of::<f32>()) as u64).map_err(lack)?;
        values.reserve_exact(more);
    }
    Ok(())
}

/// Stops quietly at a cut, which the caller finds from the number of words.
fn read_binary(mut input: impl BufRead, header: Header, most_words: usize) -> io::Result<Vectors> {
    let mut vectors = Vectors::new(Vec::new(), header.dim, Vec::new());
    let vector_bytes = (header.dim as u64).saturating_mul(4);
    let (mut word, mut vector) = (Vec::new(), Vec::new());
    input.skip_until(b'\n')?;
    while vectors.words.len() < header.words.min(most_words) {
        word.clear();
        vector.clear();
        input.by_ref().take(LONGEST_WORD).read_until(b' ', &mut word)?;
        if input.by_ref().take(vector_bytes).read_to_end(&mut vector)? as u64 != vector_bytes {
            break;
        }
        // gensim leaves out the line feed after a vector, and word2vec writes it.
        vectors.words.push(decode(word.trim_ascii()).into_owned());
        make_room(&mut vectors.values, header.dim)?;
        vectors.values.extend(vector.as_chunks().0.iter().copied().map(f32::from_le_bytes));
    }
    Ok(vectors)
}

fn read_text(
    mut input: impl BufRead,
    header: Option<Header>,
    most_words: usize,
) -> io::Result<Vectors> {
    let (mut words, mut values, mut line) = (Vec::new(), Vec::new(), Vec::new());
    let (mut dim, mut header_is_next) = (header.map(|header| header.dim), header.is_some());
    while words.len() < most_words && next_line(&mut input, &mut line, HEAD_BYTES as usize)? {
        if line.trim_ascii().is_empty() || std::mem::take(&mut header_is_next) {
            continue;
        }
        let damaged = |cause| match (header, words.len()) {
            (None, 0) => io::Error::other("this is no file of word vectors"),
            (_, before) => io::Error::other(format!("vector {}: {cause}", before + 1)),
        };
        make_room(&mut values, dim.unwrap_or(0))?;
        let line = decode(&line);
        let (word, len) = parse_line(&line, dim, &mut values).map_err(damaged)?;
        match *dim.get_or_insert(len) {
            dim if dim == len && len > 0 => words.push(word.to_owned()),
            dim => return Err(damaged(format!("it has {len} numbers, and should have {dim}"))),
        }
    }
    Ok(Vectors { words, dim: dim.unwrap_or(1), values, ngrams: None })
}

/// Appends the line's numbers to `values`, and returns its word and their count.
fn parse_line<'a>(
    line: &'a str,
    dim: Option<usize>,
    values: &mut Vec<f32>,
) -> Result<(&'a str, usize), String> {
    let (mut fields, before) = (line.split_ascii_whitespace(), values.len());
    let mut word = fields.next().unwrap_or_default();
    while let Some(field) = fields.next() {
        match field.parse() {
            Ok(value) => values.push(value),
            // A few of GloVe's words have spaces in them.
            Err(_) if dim.is_some_and(|dim| fields.clone().count() >= dim) => {
                word = line[..field.as_ptr().addr() - line.as_ptr().addr() + field.len()]
                    .trim_ascii_start();
                values.truncate(before);
            }
            Err(_) => return Err(format!("\"{field:.20}\" is no number")),
        }
    }
    Ok((word, values.len() - before))
}
