//! Squares ten numbers, and after Ctrl-C goes on where it was:
//! `cargo run -p convoy-journal --example count_slowly FILE`.
#![expect(clippy::print_stdout)]

use std::error::Error;
use std::time::Duration;

use convoy_journal::Journal;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a file for the journal")?;
    let mut journal = Journal::open(path.as_ref(), &[], serde_json::json!({ "power": 2 }))?;
    for number in journal.entries().count()..10 {
        std::thread::sleep(Duration::from_millis(300));
        journal.add(number, 0, false, &number.pow(2).to_string())?;
    }
    println!("{}", journal.rows().collect::<Result<Vec<_>, _>>()?.join(" "));
    Ok(journal.delete()?)
}
