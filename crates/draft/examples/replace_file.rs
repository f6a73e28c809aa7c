//! Replaces a file's contents at one stroke: `cargo run -p convoy-draft --example replace_file FILE TEXT`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [path, text] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("name a file, and give its new text".into());
    };
    Ok(convoy_draft::write(path.as_ref(), text.as_bytes())?)
}
