//! The finished rows of a long job, in a file that survives it.
//!
//! The file is JSON Lines: a header with the job's settings, and then a record for each row, in the order
//! in which they were finished. A record that a crash has cut or damaged does not count.
//!
//! ```
//! use convoy_journal::Journal;
//!
//! let folder = tempfile::tempdir()?;
//! let open = |seed: u32| Journal::open(&folder.path().join("j"), &[], serde_json::json!({ "seed": seed }));
//! open(7)?.add(1, 0, false, "the first row")?;
//! assert_eq!(open(7)?.rows().next().unwrap()?, "the first row");
//! assert!(open(8).unwrap_err().to_string().ends_with("seed was 7, and is 8"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const VERSION: u32 = 1;
/// What a loss of power can cost. A kill costs no finished row.
const SYNC_INTERVAL: Duration = Duration::from_secs(5);
/// A model's file is known by its length and so many evenly spaced pieces. That covers all of a small one.
const SAMPLES: u64 = 1024;
const SAMPLE_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Header {
    convoy_journal: u32,
    /// All that the rows depend on. What is missing counts as null.
    #[serde(default)]
    settings: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    line: usize,
    /// The CRC-32 of the input, and of the row.
    input: u32,
    check: u32,
    failed: bool,
    row: String,
}

/// What a journal knows of a row without reading it.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The checksum of what the row was made from.
    pub input: u32,
    /// Whether the row tells of an error.
    pub has_failed: bool,
    offset: u64,
    len: usize,
}

/// Why a journal cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JournalError(String);

/// Its file appears with the first row, and is locked from then on.
#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    settings: Map<String, Value>,
    file: Option<File>,
    /// Up to the end of its last whole line.
    len: u64,
    entries: BTreeMap<usize, Entry>,
    synced: Instant,
}

impl Journal {
    /// Goes on with the one at `path`, if there is one. That must be of the same `files` of the model,
    /// wherever they lie, and the same `settings`.
    ///
    /// # Panics
    ///
    /// If those are no JSON object.
    pub fn open(path: &Path, files: &[PathBuf], mut settings: Value) -> Result<Self, JournalError> {
        let marks =
            files.iter().map(|file| fingerprint(file).map_err(|error| failure(file, error)));
        let mut marks = marks.collect::<Result<Vec<_>, _>>()?;
        marks.sort_unstable();
        marks.dedup();
        settings["model"] = json!(marks);
        // As the file will give them back, which for a float may not be the same.
        let settings =
            serde_json::from_str(&settings.to_string()).map_err(|error| failure(path, error))?;
        let mut journal = Self {
            path: path.into(),
            settings,
            file: None,
            len: 0,
            entries: BTreeMap::new(),
            synced: Instant::now(),
        };
        if let Some((file, header)) = existing(path)? {
            journal.check(&header)?;
            journal.read(file).map_err(|error| failure(path, error))?;
        }
        Ok(journal)
    }

    /// Renames any journal at `path`, so that a new one can begin there. Returns its new name.
    pub fn set_aside(path: &Path) -> Result<Option<PathBuf>, JournalError> {
        let Some(_locked) = existing(path)? else { return Ok(None) };
        let mut names = (1..).map(|number: u64| path.with_added_extension(number.to_string()));
        let free = names.find(|name| name.symlink_metadata().is_err());
        free.iter()
            .try_for_each(|name| fs::rename(path, name))
            .map_err(|error| failure(path, error))?;
        Ok(free)
    }

    /// Each with its line, in the order of those.
    pub fn entries(&self) -> impl Iterator<Item = (usize, Entry)> {
        self.entries.iter().map(|(&line, &entry)| (line, entry))
    }

    /// The error for a journal of a job with other such things.
    pub fn mismatch(&self, what: impl Display) -> JournalError {
        failure(&self.path, format_args!("it is of a job with other {what}"))
    }

    /// It takes the place of any earlier row of this `line`.
    pub fn add(
        &mut self,
        line: usize,
        input: u32,
        failed: bool,
        row: &str,
    ) -> Result<(), JournalError> {
        let record =
            Record { line, input, check: crc32fast::hash(row.as_bytes()), failed, row: row.into() };
        self.append(&record).map_err(|error| {
            JournalError(format!("{error}, in the journal {}", self.path.display()))
        })
    }

    /// By their lines.
    pub fn rows(&self) -> impl Iterator<Item = Result<String, JournalError>> {
        let read = |file: &File, entry: &Entry| {
            let mut bytes = vec![0; entry.len];
            file.read_exact_at(&mut bytes, entry.offset)?;
            io::Result::Ok(serde_json::from_slice::<Record>(&bytes)?.row)
        };
        let rows = self
            .file
            .iter()
            .flat_map(move |file| self.entries.values().map(move |entry| read(file, entry)));
        rows.map(|row| row.map_err(|error| failure(&self.path, error)))
    }

    /// For when the rows are safe elsewhere.
    pub fn delete(self) -> Result<(), JournalError> {
        self.file
            .iter()
            .try_for_each(|_| fs::remove_file(&self.path))
            .map_err(|error| failure(&self.path, error))
    }

    fn check(
        &self,
        Header { convoy_journal: version, settings }: &Header,
    ) -> Result<(), JournalError> {
        if *version != VERSION {
            return Err(failure(
                &self.path,
                format_args!("it has version {version}, and this Convoy reads {VERSION}"),
            ));
        }
        let values = |name| {
            [settings, &self.settings].map(|all| all.get(name).unwrap_or(&Value::Null).to_string())
        };
        match settings
            .keys()
            .chain(self.settings.keys())
            .map(|name| (name, values(name)))
            .find(|(_, [then, now])| then != now)
        {
            Some((name, _)) if name == "model" => Err(self.mismatch("files of the model")),
            Some((name, [then, now])) => {
                Err(self
                    .mismatch(format_args!("settings: {name} was {then:.80}, and is {now:.80}")))
            }
            None => Ok(()),
        }
    }

    fn read(&mut self, file: File) -> io::Result<()> {
        let (mut lines, mut bytes) = (BufReader::new(&file), Vec::new());
        while lines.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
            let record = serde_json::from_slice::<Record>(&bytes).ok();
            self.enter(
                record.as_ref().filter(|it| it.check == crc32fast::hash(it.row.as_bytes())),
                bytes.len(),
            );
            bytes.clear();
        }
        file.set_len(self.len)?;
        self.file = Some(file);
        Ok(())
    }

    /// Notes the file's next line.
    fn enter(&mut self, record: Option<&Record>, len: usize) {
        let entry = |it: &Record| {
            (it.line, Entry { input: it.input, has_failed: it.failed, offset: self.len, len })
        };
        self.entries.extend(record.map(entry));
        self.len += len as u64;
    }

    fn append(&mut self, record: &Record) -> io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => self.create()?,
        };
        let line = serde_json::to_string(record)? + "\n";
        file.write_all(line.as_bytes())?;
        if self.synced.elapsed() > SYNC_INTERVAL {
            file.sync_data()?;
            self.synced = Instant::now();
        }
        self.enter(Some(record), line.len());
        self.file = Some(file);
        Ok(())
    }

    fn create(&mut self) -> io::Result<File> {
        let mut file = File::options().read(true).append(true).create_new(true).open(&self.path)?;
        let header = serde_json::to_string(&Header {
            convoy_journal: VERSION,
            settings: self.settings.clone(),
        })? + "\n";
        // Half a header would pass for somebody else's file.
        let written = lock(&file)
            .and_then(|()| file.write_all(header.as_bytes()))
            .and_then(|()| file.sync_data());
        written.inspect_err(|_| _ = fs::remove_file(&self.path))?;
        self.enter(None, header.len());
        Ok(file)
    }
}

/// The journal at `path`, locked, and with nothing read from it yet.
fn existing(path: &Path) -> Result<Option<(File, Header)>, JournalError> {
    let file = match File::options().read(true).append(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(|error| failure(path, error))?,
    };
    lock(&file).map_err(|error| failure(path, error))?;
    let mut values = serde_json::Deserializer::from_reader(BufReader::new(&file)).into_iter();
    match values.next() {
        Some(Ok(header)) => io::Seek::rewind(&mut &file).map(|()| Some((file, header))),
        // A job was killed between making it and writing to it.
        None => fs::remove_file(path).map(|()| None),
        Some(Err(_)) => Err(io::Error::other("this is no journal, and is in the way of one")),
    }
    .map_err(|error| failure(path, error))
}

/// Some clusters' file systems have no locks, and a job must still run there.
fn lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another job is writing it")),
        _ => Ok(()),
    }
}

fn fingerprint(path: &Path) -> io::Result<(u64, u32)> {
    let (file, mut sum) = (File::open(path)?, crc32fast::Hasher::new());
    let (len, mut piece) = (file.metadata()?.len(), [0; SAMPLE_BYTES as usize]);
    for offset in (0..len).step_by(SAMPLE_BYTES.max(len / SAMPLES) as usize) {
        let piece = &mut piece[..SAMPLE_BYTES.min(len - offset) as usize];
        file.read_exact_at(piece, offset)?;
        sum.update(piece);
    }
    Ok((len, sum.finalize()))
}

fn failure(path: &Path, problem: impl Display) -> JournalError {
    JournalError(format!("{}: {problem}", path.display()))
}
