//! Prints the lines of standard input as UTF-8, with their numbers.
#![expect(clippy::print_stdout)]

use convoy_text::Lines;

fn main() -> std::io::Result<()> {
    for line in Lines::new(std::io::stdin().lock()) {
        let line = line?;
        println!("{:6}  {}", line.number, line.text);
    }
    Ok(())
}
