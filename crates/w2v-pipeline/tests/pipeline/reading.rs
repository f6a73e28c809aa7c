//! Text gives the same words however it was saved, and however it is shared out.

use std::collections::BTreeMap;
use std::io::Write;

use convoy_w2v_pipeline::{Layout, Tokenizer};
use test_support::made_up_text::lines;

use crate::{files, options, run, try_run};

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn most_frequent_first(text: &str, min_count: usize) -> Vec<&str> {
    let mut counts = BTreeMap::<_, usize>::new();
    text.split_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    let mut words = Vec::from_iter(counts.keys().copied().filter(|word| counts[word] >= min_count));
    words.sort_by_key(|word| std::cmp::Reverse(counts[word]));
    words
}

#[test]
fn every_way_of_saving_gives_the_same_vectors() {
    let clean = lines(1, 4000, 50).replace('c', "ç").replace("d1", "it’s");
    let saved = [
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\n', " \n\n").replace(' ', " \t").into_bytes(),
        clean.replace(" a", "\u{a0}a").replace('ç', "C\u{327}").replace('’', "'").into_bytes(),
        format!("\u{feff}{}", clean.trim_end()).into_bytes(),
        encoding_rs::WINDOWS_1252.encode(&clean).0.into_owned(),
        utf16(&clean, u16::to_le_bytes),
        utf16(&clean, u16::to_be_bytes),
        gzip(&utf16(clean.trim_end(), u16::to_le_bytes)),
        // Packed files that were joined, in the middle of a word.
        clean.as_bytes().chunks(70_001).flat_map(gzip).collect(),
        clean.as_bytes().chunks(70_001).flat_map(zstd).collect(),
        clean.as_bytes().chunks(70_001).flat_map(bzip2).collect(),
    ];
    let mut options = options(Layout::Fused);
    options.sample = 1e-3;
    let expected = run(1, &files(&[&clean]), &options).trained;
    for (way, saved) in saved.iter().enumerate() {
        let files = files(&[saved]);
        let (alone, shared) = (run(1, &files, &options), run(5, &files, &options).trained);
        assert!(alone.trained.vectors == expected.vectors, "way {way}");
        assert_eq!(alone.trained.summary.validation_loss, expected.summary.validation_loss);
        assert_eq!(alone.plan.words_not_utf8 > 0, way == 5);
        assert_eq!(shared.vectors.words(), expected.vectors.words(), "way {way}");
        assert_eq!(shared.summary.words, expected.summary.words, "way {way}");
    }
}

#[test]
fn the_vocabulary_is_the_same_on_any_ranks_and_threads() {
    let long_words = lines(2, 3000, 400).replace('b', "𝔟_a_word_past_fifteen_bytes_");
    let one_line = lines(3, 15_000, 900).replace('\n', " ").replace('e', "É");
    let texts = [lines(1, 1, 5), long_words, one_line];
    let all = texts.join("\n");
    let saved =
        [texts[0].clone().into(), utf16(&texts[1], u16::to_be_bytes), texts[2].clone().into()];
    let packed = saved.each_ref().map(|bytes| zstd(bytes));
    for (layout, ranks, threads) in [
        (Layout::Fused, 1, 3),
        (Layout::Fused, 3, 2),
        (Layout::Fused, 8, 1),
        (Layout::Staged, 13, 1),
    ] {
        let mut options = options(layout);
        (options.tokenizer, options.min_count) = (Tokenizer::Whitespace, 9);
        for saved in [&saved, &packed] {
            let trained = try_run(ranks, threads, &files(saved).paths, &options).unwrap().trained;
            assert_eq!(trained.vectors.words(), most_frequent_first(&all, 9), "on {ranks} ranks");
            assert_eq!(trained.summary.words as usize, 2 * all.split_whitespace().count());
        }
    }
}

#[test]
fn text_without_spaces_is_cut_between_characters() {
    let files = files(&["日本語。".repeat(40_000)]);
    let run = run(3, &files, &options(Layout::Fused));
    assert_eq!(run.trained.vectors.words(), ["日", "本", "語"]);
    assert_eq!((run.plan.corpus_words, run.plan.words_not_utf8), (120_000, 0));
}

#[test]
fn windows_stop_at_the_ends_of_lines_and_files_but_not_of_batches() {
    let mut options = options(Layout::Fused);
    options.batch_size = 1.try_into().unwrap();
    let windows = |texts: &[&str]| run(1, &files(texts), &options).trained.summary.windows;
    assert_eq!(windows(&["a\nb\r\nc\rd", "e"]), 0);
    assert_eq!(windows(&["a b\nc\nd e f"]), 2 * 5);
}

#[test]
fn a_folder_is_read_without_its_hidden_files() {
    let files = files(&[b"a b\n".to_vec(), gzip(b"b c"), gzip(b""), bzip2(b"")]);
    let folder = files.paths[0].parent().unwrap();
    std::fs::create_dir(folder.join("deeper")).unwrap();
    std::fs::write(folder.join("deeper/more"), "c b").unwrap();
    std::fs::write(folder.join(".DS_Store"), b"\0\0").unwrap();
    for (layout, ranks) in [(Layout::Fused, 1), (Layout::Fused, 3), (Layout::Staged, 5)] {
        let run = try_run(ranks, 1, &[folder], &options(layout)).unwrap();
        assert_eq!(
            (run.trained.vectors.words().concat(), run.plan.corpus_words),
            ("bca".into(), 6)
        );
    }
}

#[test]
fn json_lines_give_the_text_of_their_field() {
    let clean = lines(1, 3000, 50).replace('c', "ç");
    let record = |line: &str| {
        format!("{{\"id\": 1, \"a\": {{\"b\": \"{}\"}}}}\r\n", line.replace('ç', r"\u00e7"))
    };
    let json = clean.lines().map(record).collect::<String>() + "{\"a\": 5}\n\n{\"cut";
    let mut options = options(Layout::Fused);
    let expected = run(1, &files(&[&clean]), &options).trained.vectors;
    options.text_field = Some("a.b".into());
    let json = files(&[json]);
    let (alone, shared) = (run(1, &json, &options), run(3, &json, &options));
    assert!(
        alone.trained.vectors == expected && shared.trained.vectors.words() == expected.words()
    );
    assert_eq!([alone.plan.skipped_lines, shared.plan.skipped_lines], [2, 2]);

    options.text_field = Some("body".into());
    let error = try_run(2, 1, &json.paths, &options).err().unwrap();
    assert!(error.contains("line(s) is a JSON object with text in the field \"body\""), "{error}");
}

#[test]
fn what_is_no_text_is_refused_by_name() {
    let (text, program) = (lines(1, 300, 30).into_bytes(), b"\x7fELF\x02\0\0");
    let [a, b, c] = [gzip, zstd, bzip2].map(|pack| pack(&text)[..900].to_vec());
    let files = files(&[a, b, c, program.into(), gzip(program), b"PK\x03\x04".into()]);
    let empty = tempfile::TempDir::new().unwrap();
    for (path, cause) in [
        (&*files.paths[0], "the gzip data is damaged or cut off"),
        (&files.paths[1], "the zstd data is damaged or cut off"),
        (&files.paths[2], "the bzip2 data is damaged or cut off"),
        (&files.paths[3], "this is a binary file"),
        (&files.paths[4], "this is a binary file"),
        (&files.paths[5], "this is a zip file"),
        (&empty.path().join("missing"), "No such file"),
        (empty.path(), "this folder holds no files"),
        ("/dev/zero".as_ref(), "this is a binary file"),
    ] {
        let error = try_run(2, 1, &[path], &options(Layout::Fused)).err().unwrap();
        assert!(error.starts_with(&format!("{}: {cause}", path.display())), "{error}");
    }
}
