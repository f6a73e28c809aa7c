//! The live page's server. `app`'s tests open the page itself in a browser.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use comm::threads::Job;
use convoy_w2v_pipeline::{Event, Layout, Role, train};
use serde_json::Value;
use test_support::made_up_text::lines;

use crate::{files, options, pool, try_run};

fn connect(port: u16) -> TcpStream {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap()
}

fn get(port: u16, host: &str, path: &str) -> String {
    let (mut stream, mut answer) = (connect(port), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).map(|_| answer).unwrap()
}

#[test]
fn it_answers_during_the_run_and_silent_visitors_stall_nothing() {
    let files = files(&[lines(1, 3000, 20)]);
    for (layout, ranks) in [(Layout::Fused, 2), (Layout::Staged, 6)] {
        let mut options = options(layout);
        options.dashboard = Some(0);
        let states = Job::new(ranks.try_into().unwrap()).unbuffered().run(|comm| {
            let (mut port, mut silent, mut state) = (0, Vec::new(), Value::Null);
            let trained = train(comm, &mut pool(1), &files.paths, &options, |event| match event {
                Event::Serving { rank, port: opened } => {
                    assert_eq!(rank.0, if layout == Layout::Staged { 5 } else { 0 });
                    (port, silent) = (opened, (0..5).map(|_| connect(opened)).collect());
                    assert!(get(port, "localhost:1", "/").contains("<svg"));
                    assert!(get(port, "127.0.0.1", "/other").starts_with("HTTP/1.1 404"));
                    assert!(
                        get(port, "elsewhere.example", "/state.json").starts_with("HTTP/1.1 403")
                    );
                }
                Event::Planned(plan) => {
                    assert_eq!(plan.roles().contains(&Role::Visualizer), ranks == 6);
                }
                Event::Round(progress) if progress.rounds > 1 => {
                    while state.is_null() {
                        let answer = get(port, "localhost", "/state.json");
                        state =
                            serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
                    }
                }
                _ => {}
            });
            trained.map(|_| (state, silent.len()))
        });
        let (state, _) = states.unwrap().swap_remove(0);
        let lens = ["ranks", "words"].map(|list| state[list].as_array().unwrap().len());
        assert_eq!((lens, &state["hasEnded"]), ([ranks, 160], &false.into()));
    }
}

#[test]
fn a_port_in_use_and_too_few_ranks_are_errors() {
    let (taken, files) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), files(&["a b"]));
    let mut options = options(Layout::Staged);
    options.dashboard = Some(taken.local_addr().unwrap().port());
    let error = |ranks| try_run(ranks, 1, &files.paths, &options).err().unwrap();
    assert!(
        error(5).contains("at least 6 ranks") && error(6).starts_with("cannot serve on 127.0.0.1:")
    );
}
