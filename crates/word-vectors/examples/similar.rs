//! Lists the words nearest to one: `cargo run -p convoy-word-vectors --example similar FILE WORD`.
#![expect(clippy::print_stdout)]

use std::error::Error;

use convoy_word_vectors::Vectors;
use convoy_word_vectors::sched::Pool;

fn main() -> Result<(), Box<dyn Error>> {
    let [path, word] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("name a file of vectors, and a word".into());
    };
    let vectors = Vectors::read(path.as_ref(), usize::MAX)?;
    let index = vectors.find(word).ok_or("the word has no vector")?;
    let mut pool = Pool::new(std::thread::available_parallelism()?)?;
    for neighbour in vectors.nearest(&[index], &[], 10, &mut pool) {
        println!("{:.3} {}", neighbour.similarity, neighbour.word);
    }
    Ok(())
}
