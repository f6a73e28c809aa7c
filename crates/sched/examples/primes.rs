//! Counts primes. Later numbers take longer, and stealing evens that out.
#![expect(clippy::print_stdout)]

use convoy_sched::Pool;

const CHUNK: usize = 1000;

fn main() -> std::io::Result<()> {
    let mut pool = Pool::new(std::thread::available_parallelism()?)?;
    let mut are_prime = vec![false; 1_000_000];
    pool.for_each_chunk(&mut are_prime, CHUNK, |index, chunk| {
        for (number, is_prime) in (index * CHUNK..).zip(chunk) {
            *is_prime = number > 1 && (2..=number.isqrt()).all(|factor| number % factor != 0);
        }
    });
    println!("{} primes", are_prime.iter().filter(|&&is_prime| is_prime).count());
    Ok(())
}
