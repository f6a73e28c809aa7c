//! Writes the vectors as `--output` and `--format` say.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use flate2::write::GzEncoder;
use sched::Pool;
use w2v_pipeline::Trained;
use word_vectors::Format;

use crate::cli::{TrainArgs, VectorFormat};
use crate::launch::RankContext;
use crate::output::Output;

/// A name that ends so promises something other than word2vec's text.
const OTHER_EXTENSIONS: &str =
    "bz2 csv gz h5 json jsonl kv model npy npz parquet pkl pt safetensors tsv xlsx xz zip zst";

pub struct VectorFile<'a> {
    output: Output<'a>,
    layout: Layout<'a>,
}

enum Layout<'a> {
    /// With no format, it is fastText's model.
    Words { format: Option<Format>, is_packed: bool },
    /// The words go to a file of their own.
    Array(Output<'a>),
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Where the words of an array go.
pub fn words_path(args: &TrainArgs) -> Option<PathBuf> {
    (args.format() == Some(VectorFormat::Npy)).then(|| args.output.with_extension("words.txt"))
}

impl<'a> VectorFile<'a> {
    /// `words` is the output at [`words_path`].
    pub fn new(
        output: Output<'a>,
        words: Option<Output<'a>>,
        (args, has_ngrams): (&TrainArgs, bool),
        rank: &RankContext,
    ) -> Result<Self> {
        let (name, extension) = (args.output.display(), extension(&args.output));
        let is_packed = args.format().is_some() && extension == "gz";
        let cannot_pack =
            ["bz2", "xz", "zip", "zst"].contains(&&*extension) || is_packed && words.is_some();
        ensure!(
            args.format().is_none() || !cannot_pack,
            "{}: --format packs only as .gz, and not npy",
            output.cannot_write()
        );
        if has_ngrams && args.format().map_or(extension != "bin", |it| it != VectorFormat::Fasttext)
        {
            rank.note(format_args!("note: {name} gets no n-grams, so it cannot answer for unseen words; --format fasttext keeps them"));
        }
        if let Some(words) = words {
            return Ok(Self { output: output.must_be_seekable()?, layout: Layout::Array(words) });
        }
        let format = match args.format() {
            Some(VectorFormat::Fasttext) => None,
            None if has_ngrams && extension == "bin" => None,
            Some(VectorFormat::Binary) => Some(Format::Binary),
            Some(VectorFormat::Csv) => Some(Format::Csv),
            Some(_) => Some(Format::Text),
            None => Some(Format::for_path(&args.output)),
        };
        ensure!(format.is_some() || has_ngrams, "--format fasttext needs --subwords");
        if args.format().is_none() && OTHER_EXTENSIONS.split(' ').any(|other| other == extension) {
            rank.warn(format_args!(
                "{name} gets word2vec's text, unpacked, whatever its name; --format writes binary, npy \
                 or csv, and packs a name that ends in .gz"
            ));
        }
        Ok(Self { output, layout: Layout::Words { format, is_packed } })
    }

    pub fn write(
        &self,
        Trained { vectors, fasttext, .. }: &Trained,
        pool: &mut Pool,
    ) -> Result<()> {
        let mut write = |file: &mut dyn Write, format| match format {
            Some(format) => vectors.write(file, format, pool),
            None => fasttext.as_ref().expect("the run has n-grams").write(file),
        };
        match self.layout {
            Layout::Words { format, is_packed: false } => {
                self.output.write(|file| write(file, format))
            }
            Layout::Words { format, is_packed: true } => self.output.write(|file| {
                // Floats hardly pack, however hard one tries.
                let mut packer = GzEncoder::new(file, flate2::Compression::fast());
                write(&mut packer, format).and_then(|()| packer.try_finish())
            }),
            // Both are whole before either takes an earlier file's place.
            Layout::Array(ref words) => words.write_during(|list| {
                vectors
                    .write_words(list)
                    .map_err(|error| anyhow::Error::new(error).context(words.cannot_write()))?;
                self.output.write(|file| vectors.write_array(file))
            }),
        }
    }
}
