//! Prints the mean of an array, holding one entry of its first axis at a time.
#![expect(clippy::print_stdout)]

use convoy_npy::Reader;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name an .npy file")?;
    let mut reader = Reader::open(path)?;
    let (&entries, entry_shape) = reader.shape().split_first().unwrap_or((&1, &[]));
    let (mut entry, mut sum) = (vec![0.0; entry_shape.iter().product()], 0.0);
    for _ in 0..entries {
        reader.read(&mut entry)?;
        sum += entry.iter().copied().map(f64::from).sum::<f64>();
    }
    let mean = sum / (entries * entry.len()) as f64;
    println!("{:?} of {}, mean {mean}", reader.shape(), reader.element());
    Ok(())
}
