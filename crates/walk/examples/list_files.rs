//! Prints the files in the folders that are named.
#![expect(clippy::print_stdout)]

use convoy_walk::Walker;

fn main() {
    let mut walker = Walker::default();
    for folder in std::env::args_os().skip(1) {
        for (path, kind) in walker.files_in(folder.as_ref()) {
            let problem = kind.err().map_or(String::new(), |error| format!(": {error}"));
            println!("{}{problem}", path.display());
        }
    }
    println!("{} hidden, {} repeated", walker.hidden().len(), walker.repeated().len());
}
