//! Vector files.

use convoy_w2v_pipeline::{Format, Layout, Vectors};
use proptest::prelude::*;
use test_support::made_up_text::lines;
use test_support::seeded;

use crate::{files, options, pool, run};

fn read(bytes: &[u8], most_words: usize) -> Result<Vectors, String> {
    Vectors::read(&files(&[bytes]).paths[0], most_words).map_err(|error| error.to_string())
}

fn written(vectors: &Vectors, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    vectors.write(&mut bytes, format, &mut pool(2)).unwrap();
    bytes
}

const TEXT: &str = "2 2\nthe 1.0 -0.5\ncafé 0.25 2.0\n";
const BINARY: &[u8] = b"2 2\nthe \0\0\x80\x3f\0\0\0\xbf\ncaf\xc3\xa9 \0\0\x80\x3e\0\0\0\x40\n";

#[test]
fn both_formats_are_word2vecs() {
    let vectors = read(TEXT.as_bytes(), usize::MAX).unwrap();
    assert_eq!((vectors.words()[1].as_str(), vectors.vector(1)), ("café", &[0.25, 2.0][..]));
    assert_eq!(written(&vectors, Format::Text), TEXT.as_bytes());
    assert_eq!(written(&vectors, Format::Binary), BINARY);
    assert_eq!(read(BINARY, 1).unwrap().words(), ["the"]);
}

#[test]
fn trained_vectors_read_back_exactly() {
    let mut options = options(Layout::Fused);
    options.dim = 300.try_into().unwrap();
    let vectors = run(1, &files(&[lines(1, 500, 300)]), &options).trained.vectors;
    for format in [Format::Binary, Format::Text] {
        assert!(read(&written(&vectors, format), usize::MAX).unwrap() == vectors);
    }
}

#[test]
fn other_programs_and_editors_files_give_the_same_vectors() {
    let gensims = [&BINARY[..16], &BINARY[17..BINARY.len() - 1]].concat();
    let utf16 = format!("\u{feff}{TEXT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        gensims,
        utf16,
        TEXT[4..].into(),
        TEXT.replace('\n', " \r\n").into(),
        TEXT.replace('\n', "\r").replace(' ', "\t").into(),
        format!("\u{feff}\n{}", TEXT.trim_end()).into(),
        encoding_rs::WINDOWS_1252.encode(TEXT).0.into(),
    ] {
        assert_eq!(read(&saved, usize::MAX), read(BINARY, usize::MAX), "{saved:?}");
    }
}

#[test]
fn gloves_words_may_hold_spaces() {
    let vectors = read(b"the 1 2\n. . . 3 4\nat 5 x@y.z 5 6\n", usize::MAX).unwrap();
    assert_eq!(
        (vectors.words().join("|"), vectors.vector(2)),
        ("the|. . .|at 5 x@y.z".into(), &[5.0, 6.0][..])
    );
}

#[test]
fn neighbours_are_by_cosine_and_leave_out_the_given_words() {
    let vectors =
        read(b"man 2 0\nking 3 3\nwoman 0 -1\nqueen -1 -1\nkings 5 4\nking 3 3\nnil 0 0\n", 99)
            .unwrap();
    let nearest = |plus: &[usize], minus: &[usize], count| {
        let found = vectors.nearest(plus, minus, count, &mut pool(2));
        Vec::from_iter(found.iter().map(|near| format!("{} {:.3}", near.word, near.similarity)))
            .join(", ")
    };
    assert_eq!(
        nearest(&[1], &[], 99),
        "kings 0.994, man 0.707, nil 0.000, woman -0.707, queen -1.000"
    );
    assert_eq!(nearest(&[1, 2], &[0], 1), "queen 1.000");
    assert_eq!(["king", "King", "kin"].map(|word| vectors.find(word)), [Some(1), Some(1), None]);
    assert_eq!(vectors.spelt_like("Wmoan", 3), ["woman", "man"]);
}

#[test]
fn damaged_files_are_named_as_such() {
    for (bytes, cause) in [
        (&b""[..], "the file is empty"),
        (&BINARY[..25], "the file is cut off: it holds 1 of its 2 words"),
        (b"9999999999999 9999999999999\nthe \0\0", "it holds 0 of its 9999999999999 words"),
        (b"3 1\na 1\nb 2\n", "it holds 2 of its 3 words"),
        (b"2 2\na 1 2\nb 1\n", "vector 2: it has 1 numbers, and should have 2"),
        (b"2 2\na 1 x\nb 1 2\n", "vector 1: \"x\" is no number"),
        (b"1 2\na 1 NaN\n", "the vector of \"a\" is not finite"),
        (b"\xba\x16\x4f\x2f\x0c", "the fastText model is cut off"),
        (b"Call me later.\n", "this is no file of word vectors"),
    ] {
        let error = read(bytes, usize::MAX).unwrap_err();
        assert!(error.contains("0.txt: ") && error.ends_with(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_changed_byte_gives_an_error_or_whole_vectors(
        binary: bool,
        at: prop::sample::Index,
        byte: u8,
    ) {
        let mut bytes = Vec::from(if binary { BINARY } else { TEXT.as_bytes() });
        *at.get_mut(&mut bytes) = byte;
        if let Ok(vectors) = read(&bytes, usize::MAX) {
            for at in 0..vectors.words().len() {
                prop_assert_eq!(vectors.vector(at).len(), vectors.dim());
            }
        }
    }
}
