//! What a reader of the folder sees while a file is replaced.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use convoy_draft::Draft;
use tempfile::TempDir;

#[test]
fn only_a_finished_draft_shows_and_it_keeps_the_permissions() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    for (finishes, expected) in [(false, "old"), (true, "new")] {
        let mut draft = Draft::beside(&path, |_| ()).unwrap();
        draft.file().write_all(b"new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        if finishes {
            draft.replace(&path).unwrap();
        } else {
            drop(draft);
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_failed_replacement_leaves_nothing() {
    let folder = TempDir::new().unwrap();
    let taken = folder.path().join("taken");
    fs::create_dir(&taken).unwrap();
    assert!(convoy_draft::write(&taken, b"new").is_err());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
