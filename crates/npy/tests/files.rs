//! Files as NumPy's description of the format has them, and damaged ones.

use std::io::{Cursor, Write};

use convoy_npy::{Error, Reader, Writer};

fn file(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let len = (header.len() as u32).to_le_bytes();
    [
        b"\x93NUMPY",
        &[version, 0][..],
        &len[..if version == 1 { 2 } else { 4 }],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn header(element: &str, order: &str, shape: &str) -> String {
    format!("{{'descr': '{element}', 'fortran_order': {order}, 'shape': {shape}, }}   \n")
}

fn read(bytes: &[u8]) -> Result<(Vec<usize>, Vec<f32>), Error> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    let reader = Reader::open(file.path())?;
    Ok((reader.shape().to_vec(), reader.read_all()?))
}

#[test]
fn every_element_is_read_in_every_version_and_byte_order() {
    let cases: [(&str, &[u8], f32); 12] = [
        ("f2", &half::f16::from_f32(-1.5).to_le_bytes(), -1.5),
        ("f4", &0.1_f32.to_le_bytes(), 0.1),
        ("f8", &0.1_f64.to_le_bytes(), 0.1),
        ("i1", &(-3_i8).to_le_bytes(), -3.0),
        ("i2", &(-300_i16).to_le_bytes(), -300.0),
        ("i4", &(-70_000_i32).to_le_bytes(), -7e4),
        ("i8", &(-5_000_000_000_i64).to_le_bytes(), -5e9),
        ("u1", &[200], 200.0),
        ("u2", &60_000_u16.to_le_bytes(), 6e4),
        ("u4", &4_000_000_000_u32.to_le_bytes(), 4e9),
        ("u8", &10_000_000_000_000_000_000_u64.to_le_bytes(), 1e19),
        ("b1", &[1], 1.0),
    ];
    // More than are converted at once.
    let count = 40_000;
    for (code, little, expected) in cases {
        let big = Vec::from_iter(little.iter().rev().copied());
        for (version, order, bytes) in [(1, '<', little), (2, '>', &big), (3, '<', little)] {
            let header = header(&format!("{order}{code}"), "False", &format!("({count},)"));
            let array = read(&file(version, &header, &bytes.repeat(count))).unwrap();
            assert!(array == (vec![count], vec![expected; count]), "{order}{code}");
        }
    }
}

#[test]
fn headers_of_other_writers_and_either_order_give_the_same_array() {
    let (by_rows, by_columns) = ([1, 2, 3, 4, 5, 6], [1, 4, 2, 5, 3, 6]);
    for (header, data) in [
        (header("|u1", "True", "(2, 3)"), by_columns),
        (header("|u1", "False", "(2L, 3L)"), by_rows),
        (r#"{"shape":(2,3,),"fortran_order":False,"descr":"<u1"}"#.to_owned(), by_rows),
    ] {
        assert_eq!(
            read(&file(1, &header, &data)).unwrap(),
            (vec![2, 3], by_rows.map(f32::from).to_vec())
        );
    }
    assert_eq!(read(&file(1, &header("|u1", "True", "()"), &[7])).unwrap(), (vec![], vec![7.0]));
    assert_eq!(
        read(&file(1, &header("|u1", "True", "(0, 3)"), &[])).unwrap(),
        (vec![0, 3], vec![])
    );
}

#[test]
fn a_bad_file_gets_an_error_with_its_numbers() {
    let of = |element, shape| file(1, &header(element, "False", shape), &[0; 20]);
    for (bytes, expected) in [
        (of("<f4", "(2, 3)"), "the shape (2, 3) needs 24 bytes of data, but there are 20"),
        (of("<f4", "(4294967296, 4294967296)"), "(4294967296, 4294967296) is too large"),
        (of("<f4", "(0, 4294967296, 4294967296)"), "is too large"),
        (of("<f4", "(-1, 3)"), "not made of 64-bit sizes"),
        (of("<c8", "(1,)"), "the element type is '<c8'"),
        (of("|O", "(1,)"), "the element type is '|O'"),
        (
            file(1, "{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,)}", &[]),
            "a record",
        ),
        (file(4, "", &[]), "version 4.0"),
        (b"PK\x03\x04".to_vec(), "zip archive"),
        (Vec::new(), "it is empty"),
    ] {
        let error = read(&bytes).unwrap_err().to_string();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

#[test]
fn no_cut_passes_and_no_changed_byte_panics() {
    let whole = file(2, &header("<i2", "True", "(2, 3)"), &[1; 12]);
    for at in 0..whole.len() {
        assert!(read(&whole[..at]).is_err(), "cut to {at} bytes");
        for byte in [0, b'9', b'\'', b'(', 0xff] {
            let changed = [&whole[..at], &[byte], &whole[at + 1..]].concat();
            if let Ok((shape, values)) = read(&changed) {
                assert_eq!(values.len(), shape.iter().product());
            }
        }
    }
}

#[test]
#[cfg(target_endian = "little")]
fn a_written_file_is_laid_out_as_numpys() {
    let mut bytes = Cursor::new(Vec::new());
    Writer::new(&mut bytes, &[1]).unwrap().write_at(0, &[2.5]).unwrap();
    let text = format!("{:<117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }");
    assert_eq!(bytes.into_inner(), file(1, &text, &2.5_f32.to_le_bytes()));
}

#[test]
fn integers_stay_integers() {
    let bits = |integer: i32| f32::from_bits(integer.cast_unsigned());
    for (name, integer) in [("bool", 1), ("int8", -128), ("uint16", 65_535), ("int64", -16_777_217)]
    {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::of_integers(&mut file, &[0, 1], name).unwrap();
        writer.write_at(0, &[bits(0), bits(integer)]).unwrap();
        writer.set_shape(&[2, 1]).unwrap();
        let mut reader = Reader::open(file.path()).unwrap();
        assert!(reader.keep_integers() && reader.element() == name);
        let words = reader.read_all().unwrap().into_iter().map(|it| it.to_bits().cast_signed());
        assert_eq!(Vec::from_iter(words), [0, integer]);
    }
    let mut wide = tempfile::NamedTempFile::new().unwrap();
    wide.write_all(&file(1, &header("<i8", "False", "(1,)"), &(1_i64 << 31).to_le_bytes()))
        .unwrap();
    let mut reader = Reader::open(wide.path()).unwrap();
    assert!(reader.keep_integers() && reader.read_all().is_err());
}
