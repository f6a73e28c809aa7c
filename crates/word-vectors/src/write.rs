//! Writes vector files.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use sched::Pool;

use crate::{Format, Vectors};

/// The values that one thread spells at a time.
const PIECE_VALUES: usize = 16 << 10;
const PIECES_FOR_A_THREAD: usize = 8;

impl Vectors {
    /// gensim's `load_word2vec_format` reads word2vec's two formats. `output` needs no buffer.
    pub fn write(&self, mut output: impl Write, format: Format, pool: &mut Pool) -> io::Result<()> {
        let header = match format {
            Format::Csv => {
                (0..self.dim).fold("word".to_owned(), |line, at| line + &format!(",{at}"))
            }
            _ => format!("{} {}", self.words.len(), self.dim),
        };
        output.write_all((header + "\n").as_bytes())?;
        let piece_words = PIECE_VALUES.div_ceil(self.dim);
        let firsts = Vec::from_iter((0..self.words.len()).step_by(piece_words));
        for firsts in firsts.chunks(PIECES_FOR_A_THREAD * pool.threads()) {
            let pieces = pool.map(firsts, |&first| {
                let mut bytes = Vec::new();
                for index in first..self.words.len().min(first + piece_words) {
                    self.spell(index, format, &mut bytes);
                }
                bytes
            });
            pieces.iter().try_for_each(|piece| output.write_all(piece))?;
        }
        output.flush()
    }

    /// As a matrix in NumPy's format, with a row for each word.
    pub fn write_array(&self, file: &File) -> io::Result<()> {
        let mut writer = npy::Writer::new(file, &[self.words.len(), self.dim])?;
        let mut pieces = self.values.chunks(PIECE_VALUES).zip((0..).step_by(PIECE_VALUES));
        pieces.try_for_each(|(piece, first)| writer.write_at(first, piece))
    }

    /// The words of those rows, one on each line. `output` needs no buffer.
    pub fn write_words(&self, output: impl Write) -> io::Result<()> {
        let mut output = BufWriter::new(output);
        self.words.iter().try_for_each(|word| writeln!(output, "{word}"))?;
        output.flush()
    }

    fn spell(&self, index: usize, format: Format, bytes: &mut Vec<u8>) {
        let word = &self.words[index];
        if format == Format::Csv {
            let guard = if word.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
            bytes.extend(format!("\"{guard}{}\"", word.replace('"', "\"\"")).bytes());
        } else {
            bytes.extend_from_slice(word.as_bytes());
        }
        let vector = self.vector(index).iter();
        match format {
            Format::Binary => {
                bytes.push(b' ');
                bytes.extend(vector.flat_map(|value| value.to_le_bytes()));
            }
            Format::Text | Format::Csv => {
                let mut digits = zmij::Buffer::new();
                for &value in vector {
                    bytes.push(if format == Format::Csv { b',' } else { b' ' });
                    bytes.extend_from_slice(digits.format(value).as_bytes());
                }
            }
        }
        bytes.push(b'\n');
    }
}
