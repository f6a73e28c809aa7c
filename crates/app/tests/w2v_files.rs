//! What `w2v` makes of the files that people have, and the files that it writes.

mod common;
mod in_folder;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::Path;

use common::{assert_fails, json_lines, stderr};
use in_folder::{PLAIN, listing, run_in};
use tempfile::TempDir;

const SENTENCES: [&str; 3] = ["the kettle boils, and fast", "the lid came off", "a good lid"];
const TRAIN: &str = "w2v train --min-count 1 --sample 0 --dim 4 --threads 1 --quiet --json";

fn write(folder: &Path, name: &str, line: impl Fn(usize, &str) -> String, above: &str) {
    let lines =
        SENTENCES.iter().cycle().take(30).enumerate().map(|(at, text)| line(at, text) + "\n");
    fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    fs::write(folder.join(name), above.to_owned() + &String::from_iter(lines)).unwrap();
}

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    write(folder.path(), "corpus/v1/text", |_, text| text.into(), "");
    folder
}

/// The vectors, and the warnings.
fn train(folder: &Path, ranks: usize, arguments: &str) -> (String, String) {
    let output = run_in(folder, ranks, &format!("{TRAIN} --output out {arguments}"));
    json_lines(&output);
    (fs::read_to_string(folder.join("out")).unwrap(), stderr(&output))
}

#[test]
fn a_field_of_records_gives_the_plain_texts_vectors_and_its_lack_a_warning() {
    let folder = folder();
    let (folder, expected) = (folder.path(), train(folder.path(), PLAIN, "corpus"));
    assert_eq!(expected.1, "");
    write(folder, "a.csv", |at, text| format!("{at},\"{text}\",5"), "id,text,stars\n");
    write(folder, "b", |at, text| format!("{at};{text}\r"), "Reviews\r\n\r\nid;text\r\n");
    write(folder, "c.tsv", |at, text| format!("{text}\t{at}"), "text\tid\n");
    write(folder, "d", |_, text| format!(r#"{{"text": "{text}"}}"#), "");
    write(
        folder,
        "e",
        |_, text| format!(r#"{{"text": {:?}}}"#, Vec::from_iter(text.split(' '))),
        "",
    );
    for name in ["a.csv", "b", "c.tsv", "d", "e"] {
        assert_eq!(train(folder, PLAIN, &format!("{name} --text-field text")), expected, "{name}");
        let warning = train(folder, 2, name).1;
        assert!(
            warning.starts_with(&format!("warning: {name}: ")) && warning.contains("--text-field"),
            "{warning}"
        );
        assert_eq!(warning.lines().count(), 1);
    }
    write(folder, "f", |_, _| "我们 喜欢 学习 语言".into(), "");
    assert!(train(folder, 5, "f --layout staged").1.contains("--tokenizer whitespace"));
    assert_eq!(train(folder, PLAIN, "f --tokenizer whitespace").1, "");
    write(folder, "g", |at, _| format!("w{at}"), "");
    assert!(train(folder, PLAIN, "g").1.contains("the vectors are untrained"));
}

#[test]
fn a_folder_is_read_once_without_what_is_no_text() {
    let folder = folder();
    let (folder, expected) = (folder.path(), train(folder.path(), PLAIN, "corpus").0);
    symlink("v1", folder.join("corpus/latest")).unwrap();
    for (name, bytes) in
        [("logo.png", &b"\x89PNG\0"[..]), ("notes.docx", b"PK\x03\x04"), (".hidden", b"no")]
    {
        fs::write(folder.join("corpus").join(name), bytes).unwrap();
    }
    let (vectors, warnings) = train(folder, PLAIN, "corpus");
    assert_eq!(vectors, expected);
    for said in
        ["binary: corpus/logo.png and 1 more", "hidden: corpus/.hidden", "path: corpus/latest"]
    {
        assert!(warnings.contains(said), "{warnings}");
    }
    assert_eq!(train(folder, 2, "corpus").1, warnings);
    assert_eq!(train(folder, PLAIN, "corpus/latest corpus/v1").0, expected);
    let named = run_in(folder, PLAIN, &format!("{TRAIN} --output out corpus/logo.png"));
    assert_fails(&named, 1, "corpus/logo.png: this is a binary file");

    symlink("../out", folder.join("corpus/link")).unwrap();
    for flags in ["--output out", "--output new --trace corpus/v1/text"] {
        assert_fails(
            &run_in(folder, PLAIN, &format!("{TRAIN} corpus {flags}")),
            1,
            "it is one of the input files",
        );
    }
}

#[test]
fn every_format_holds_the_same_vectors() {
    let folder = folder();
    let folder = folder.path();
    fs::write(folder.join("corpus/more"), "=1+1 \"hi\"\n").unwrap();
    let run = |flags: &str| {
        run_in(folder, PLAIN, &format!("{TRAIN} corpus --tokenizer whitespace --output {flags}"))
    };
    let read = |name: &str| fs::read(folder.join(name)).unwrap();
    for flags in [
        "v.txt",
        "v.bin",
        "v.npy --format npy",
        "v.csv --format csv",
        "v.bin.gz --format binary",
        "b --binary 1",
    ] {
        assert_eq!(stderr(&run(flags)), "");
    }
    let vectors = w2v_pipeline::Vectors::read(&folder.join("v.txt"), usize::MAX).unwrap();
    let values =
        Vec::from_iter((0..vectors.words().len()).flat_map(|at| vectors.vector(at)).copied());
    assert_eq!(npy::Reader::open(folder.join("v.npy")).unwrap().read_all().unwrap(), values);
    assert_eq!(read("v.words.txt"), (vectors.words().join("\n") + "\n").as_bytes());
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(File::open(folder.join("v.bin.gz")).unwrap())
        .read_to_end(&mut unpacked)
        .unwrap();
    assert!(unpacked == read("v.bin") && unpacked == read("b"));
    let table = String::from_utf8(read("v.csv")).unwrap();
    for start in ["word,0,1,2,3\n", "\n\"boils,\",", "\n\"'=1+1\",", "\n\"\"\"hi\"\"\","] {
        assert!(table.contains(start), "{table}");
    }
    let numbers =
        table.lines().skip(1).flat_map(|row| row.rsplit_once("\",").unwrap().1.split(','));
    assert_eq!(Vec::from_iter(numbers.map(|number| number.parse::<f32>().unwrap())), values);

    for name in ["w.npy", "w.csv", "w.bin.gz"] {
        assert!(stderr(&run(name)).contains("--format") && read(name) == read("v.txt"));
    }
    let before = listing(folder);
    assert_fails(&run("x.bin.zst --format binary"), 1, "--format packs only as .gz");
    assert_fails(
        &run("v.npy --format npy v.words.txt"),
        1,
        "v.words.txt: it is one of the input files",
    );
    assert_eq!(listing(folder), before);
}

#[test]
fn gensims_and_word2vecs_names_are_taken() {
    let folder = folder();
    let run = |flags: &str| {
        let output = run_in(
            folder.path(),
            PLAIN,
            &format!("w2v train --output out --sample 0 --json {flags}"),
        );
        json_lines(&output);
        fs::read(folder.path().join("out")).unwrap()
    };
    let expected = run("corpus --dim 3 --epochs 2 --lr 0.1 --mode cbow --threads 1 --min-count 2");
    assert_eq!(
        run("corpus --vector-size 3 --epochs 2 --alpha 0.1 --sg 0 --workers 1 --min_count 2"),
        expected
    );
    assert_eq!(
        run(
            "--train corpus --size 3 --iter 2 --alpha 0.1 --cbow 1 --hs 0 --threads 1 --min-count 2"
        ),
        expected
    );
    assert_fails(
        &run_in(folder.path(), PLAIN, "w2v train corpus --output out --hs 1"),
        2,
        "only negative sampling",
    );
}

#[test]
fn pairs_may_be_numbered_or_have_tags() {
    let folder = folder();
    train(folder.path(), PLAIN, "corpus");
    let eval = |above: &str, line: fn(usize, &str, &str, f32) -> String| {
        let pairs = [
            ("kettle", "lid", 6.5),
            ("fast", "good", 3.0),
            ("kettle", "good", 1.0),
            ("a", "the", 9.0),
        ];
        let lines =
            pairs.into_iter().enumerate().map(|(at, (a, b, score))| line(at, a, b, score) + "\n");
        fs::write(folder.path().join("pairs"), above.to_owned() + &String::from_iter(lines))
            .unwrap();
        let output = run_in(folder.path(), PLAIN, "w2v eval out pairs --json --quiet");
        let row = &json_lines(&output)[0];
        (["kind", "scored", "pearson"].map(|key| row[key].clone()), stderr(&output))
    };
    let expected = eval("", |_, a, b, score| format!("{a} {b} {score}")).0;
    assert!(expected[0] == "pairs" && expected[1] == 4);
    let numbered =
        eval(",word1,word2,similarity\n", |at, a, b, score| format!("{at},{a},{b},{score}"));
    assert!(numbered.0 == expected && numbered.1.contains("skipped 1 line(s)"));
    assert_eq!(
        eval("word1\tword2\tPOS\tscore\tconc\n", |at, a, b, score| format!(
            "{a}\t{b}\tN\t{score}\t{at}"
        ))
        .0,
        expected
    );
    // An empty score is not made up for by the next column, but doubled tabs may align a line.
    let gaps = eval("lid\tfast\tN\t\t7\n", |at, a, b, score| {
        format!("{a}{}{b}\tN\t{score}\t{at}", "\t".repeat(1 + at % 2))
    });
    assert!(gaps.0 == expected && gaps.1.contains("skipped 1 line(s)"));
    assert!(eval("", |_, a, b, _| format!("{a} {b} no such")).1.contains("nothing is scored"));
}
