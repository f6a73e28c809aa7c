//! Prints the mean of an array of any size, in constant memory.
#![expect(clippy::print_stdout)]

use convoy_npy::Reader;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name an .npy file")?;
    let mut reader = Reader::open(path)?;
    let count: usize = reader.shape().iter().product();
    let (mut buffer, mut sum) = ([0.0; 4096], 0.0);
    for first in (0..count).step_by(buffer.len()) {
        let piece = &mut buffer[..4096.min(count - first)];
        reader.read(piece)?;
        sum += piece.iter().copied().map(f64::from).sum::<f64>();
    }
    println!("{:?} of {}, mean {}", reader.shape(), reader.element(), sum / count as f64);
    Ok(())
}
