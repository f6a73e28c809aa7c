//! Each job's input, in a short form and in one that outlasts a test.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use test_support::made_up_model::{MadeUpModel, Recipe};
use test_support::made_up_resnet::{self, save_picture};
use test_support::{faults, made_up_text};

use crate::running::RANKS;

const EARLIER: &str = "an earlier result";

pub struct Job {
    folder: TempDir,
    /// For `LD_PRELOAD`.
    pub faults: PathBuf,
    /// The arguments, without `--output`.
    pub short: String,
    pub long: String,
    /// Whether it prints rows as it goes, unless it is given an `--output`.
    pub prints_rows: bool,
    /// How many ranks write to the output.
    pub writers: usize,
}

impl Job {
    /// Two of its ranks are nearly always in an exchange, and the third is the rest of the pipeline.
    pub fn generate() -> Self {
        let flags =
            "generate --model model.gguf --tensor-parallel 2 --max-tokens 20 --json --prompts";
        let job = Self::new(&format!("{flags} few"), &format!("{flags} many"));
        MadeUpModel::new(Recipe::default()).as_gguf().save(job.folder(), 1);
        fs::write(job.file("few"), "hello\n".repeat(3)).unwrap();
        fs::write(job.file("many"), "hello\n".repeat(1_000_000)).unwrap();
        job
    }

    pub fn w2v() -> Self {
        let flags = "w2v train text --dim 16 --epochs";
        let job = Self::new(&format!("{flags} 1"), &format!("{flags} 1000000000"));
        fs::write(job.file("text"), made_up_text::lines(1, 6000, 10)).unwrap();
        job
    }

    pub fn conv() -> Self {
        let flags = "conv --backend cpu --filter w.npy --input";
        let job = Self::new(&format!("{flags} few.npy"), &format!("{flags} many.npy"));
        for (name, count) in [("w.npy", 16), ("few.npy", 12), ("many.npy", 1 << 22)] {
            // All zeros, in a sparse file.
            let file = File::create(job.file(name)).unwrap();
            let mut writer = npy::Writer::new(file, &[count, 4, 32, 32]).unwrap();
            writer.write_at(count * 4 * 32 * 32 - 1, &[0.0]).unwrap();
        }
        Self { writers: RANKS, ..job }
    }

    pub fn classify() -> Self {
        let short = "classify --backend cpu --model model --json photos";
        let job = Self::new(short, &(short.to_owned() + &" photos".repeat(400)));
        made_up_resnet::save_as_timm(&job.file("model"), &made_up_resnet::tensors());
        (0..200).for_each(|seed| save_picture(&job.file(&format!("photos/{seed}.png")), seed));
        job
    }

    fn new(short: &str, long: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("out")).unwrap();
        fs::write(folder.path().join("out/result"), EARLIER).unwrap();
        let faults = faults::build_in(folder.path());
        let prints_rows = short.contains("--json");
        Self { folder, faults, short: short.into(), long: long.into(), prints_rows, writers: 1 }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn outputs(&self) -> Vec<PathBuf> {
        fs::read_dir(self.file("out")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// A journal is meant to stay, and is cleared away here for the next run.
    pub fn assert_output_is_untouched(&self) {
        let _ = fs::remove_file(self.file("out/result.journal"));
        assert_eq!(self.outputs(), [self.file("out/result")]);
        assert_eq!(fs::read_to_string(self.file("out/result")).unwrap(), EARLIER);
    }
}
