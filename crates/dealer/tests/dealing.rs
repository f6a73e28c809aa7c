//! Runs and proofs, on the thread transport with unbuffered sends, which also detects a deadlock.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use convoy_dealer::comm::{Rank, threads};
use convoy_dealer::{Access, Dealer, Error, Work, share_input, share_output};

fn job(ranks: usize) -> threads::Job {
    threads::Job::new(ranks.try_into().unwrap()).unbuffered()
}

#[test]
fn each_chunk_is_read_and_written_once_by_whoever_has_the_access() {
    let access = |Rank(rank)| Access { reads: rank & 1 == 1, writes: rank & 2 == 2 };
    for chunks in [0, 3, 200] {
        let [reads, writes, takers] = [(); 3].map(|()| Mutex::new(vec![Vec::new(); chunks]));
        let outcome = job(5).run(|comm| {
            let (rank, computers) = (comm.rank(), 1 + comm.rank().0 % 3);
            let double = |_, input: &[f32], output: &mut [f32]| {
                output.fill(2.0 * input.iter().sum::<f32>());
                Ok(())
            };
            let work = Work {
                lens: |chunk| [1 + chunk % 3, 1 + chunk % 2],
                read: |chunk: usize, input: &mut [f32]| {
                    reads.lock().unwrap()[chunk].push(rank);
                    input.fill(chunk as f32);
                    Ok(())
                },
                computers: vec![double; computers],
                write: |chunk: usize, output: &[f32]| {
                    writes.lock().unwrap()[chunk].push(rank);
                    assert_eq!(output, vec![(2 * chunk * (1 + chunk % 3)) as f32; 1 + chunk % 2]);
                    Ok::<_, Error>(())
                },
            };
            let on_done = |taker, chunk: usize| takers.lock().unwrap()[chunk].push(taker);
            Dealer::new(comm, access(rank), computers)?.run(chunks, work, on_done)
        });
        outcome.unwrap();
        let [reads, writes, takers] = [reads, writes, takers].map(|it| it.into_inner().unwrap());
        for (chunk, takers) in takers.iter().enumerate() {
            let (&[taker], Access { reads: has_read, writes: has_written }) =
                (&takers[..], access(takers[0]))
            else {
                panic!("{takers:?} took chunk {chunk}");
            };
            assert_eq!(reads[chunk], [if has_read { taker } else { Rank::ROOT }]);
            assert_eq!(writes[chunk], [if has_written { taker } else { Rank::ROOT }]);
        }
    }
}

#[test]
fn a_copy_of_the_input_is_not_the_input() {
    let folder = tempfile::tempdir().unwrap();
    let [path, copy] = ["input", "copy"].map(|name| folder.path().join(name));
    fs::write(&path, [7; 5000]).unwrap();
    let (own, shares) = (File::open(&path).unwrap(), |own: Option<&File>| {
        let given = |rank| own.filter(|_| rank == Rank::ROOT).map(|file| (path.as_path(), file));
        job(2).run(|comm| share_input(comm, given(comm.rank()))).unwrap()[1].is_some()
    });
    assert!(shares(Some(&own)) && !shares(None));

    // As on a host to which it was copied with its time.
    fs::copy(&path, &copy).unwrap();
    File::open(&copy).unwrap().set_modified(own.metadata().unwrap().modified().unwrap()).unwrap();
    fs::rename(copy, &path).unwrap();
    assert!(!shares(Some(&own)));
}

#[test]
fn the_output_keeps_no_marks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = job(3).run(|comm| {
        let own = share_output(comm, (comm.rank() == Rank::ROOT).then_some((file.path(), 4)))?;
        own.unwrap().write_all_at(b"x", comm.rank().0 as u64).map_err(Error::Output)
    });
    outcome.unwrap();
    assert_eq!(fs::read(file.path()).unwrap(), b"xxx\0");
    assert!(job(2).run(|comm| share_output(comm, None)).unwrap().iter().all(Option::is_none));
}

/// Each thread sees this path as its own file, as each host would on its own disk.
#[test]
fn a_file_of_the_same_name_is_not_written_to() {
    let path = "/proc/thread-self/comm".as_ref();
    let given = |rank| (rank == Rank::ROOT).then_some((path, 0));
    let files = job(2).run(|comm| share_output(comm, given(comm.rank()))).unwrap();
    assert!(files[0].is_some() && files[1].is_none());
}
