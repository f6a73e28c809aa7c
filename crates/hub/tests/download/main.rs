//! Downloads from a small hub on the loopback interface.

mod mock;

use std::fs::{self, File};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use mock::Fault::{Body, Cut, Stall, Status};
use mock::{EMPTY, HELLO, Server, WEIGHTS};

fn read(server: &Server, file: &str) -> String {
    fs::read_to_string(server.model().require(file).unwrap()).unwrap()
}

fn error(server: &Server, file: &str) -> String {
    server.model().require(file).unwrap_err().to_string()
}

fn waits(server: &Server) -> Vec<f64> {
    server.retries.lock().unwrap().iter().map(|retry| retry.1.as_secs_f64()).collect()
}

#[test]
fn many_ranks_download_once_into_the_standard_layout() {
    let server = Server::start([]);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(read(&server, "weights"), "abc"));
        }
    });
    assert_eq!(server.count("GET /storage"), 1);
    assert_eq!(fs::read_to_string(server.path("refs/main")).unwrap(), "c0");
    let target = fs::read_link(server.path("snapshots/c0/weights")).unwrap();
    assert_eq!(target.to_str().unwrap(), format!("../../blobs/{}", WEIGHTS[1]));
    assert_eq!(fs::read_dir(server.path("blobs")).unwrap().count(), 1);

    assert_eq!(error(&server, "other"), "some/model has no other");
    let (requests, model) = (server.count(""), server.model());
    let weights = model.find("weights").unwrap().unwrap();
    assert_eq!(
        (model.find("other").unwrap(), model.find("../../refs/main").unwrap()),
        (None, None)
    );
    assert_eq!(server.count(""), requests, "the cache knows all of this");
    assert_eq!(model.found(), [weights]);
}

#[test]
fn a_download_that_breaks_off_is_resumed() {
    let server = Server::start([("GET", Cut(Some(1))), ("GET", Cut(Some(1)))]);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let hub = server.hub.clone().on_progress(move |p| log.lock().unwrap().push((p.done, p.total)));
    let path = hub.model("some/model").unwrap().require("weights").unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), "abc");
    assert_eq!(*seen.lock().unwrap(), [(1, 3), (2, 3), (3, 3)]);
}

#[test]
fn a_later_run_goes_on_from_a_process_that_died() {
    let server = Server::start([("GET", Cut(Some(2))), ("GET", Status("400 Bad"))]);
    assert!(error(&server, "weights").contains("HTTP 400"));
    fs::write(server.path(&format!("../.locks/models--some--model/{}.claim", WEIGHTS[1])), "7")
        .unwrap();
    assert_eq!(read(&server, "weights"), "abc");
    assert_eq!([server.count("GET /storage from 0"), server.count("GET /storage from 2")], [1, 2]);
    assert_eq!(fs::read_dir(server.path("blobs")).unwrap().count(), 1);
}

#[test]
fn a_wrong_reply_never_enters_the_cache() {
    for (file, [content, _], wrong) in [
        ("config", HELLO, "<a>"),
        ("config", HELLO, "<html>"),
        ("config", HELLO, "<html></html>"),
        ("weights", WEIGHTS, "abd"),
    ] {
        assert_eq!(read(&Server::start([("GET", Body(wrong))]), file), content);
        let server = Server::start([(); 3].map(|()| ("GET", Body(wrong))));
        assert!(error(&server, file).contains("arrived damaged"));
        assert_eq!(server.model().local(file), None);
        assert_eq!(read(&server, file), content);
    }
}

#[test]
fn what_an_unchecked_download_left_is_replaced() {
    for (suffix, content) in [(".incomplete", "<a>"), ("", "<a>lo\n")] {
        let server = Server::start([]);
        fs::write(server.path(&format!("blobs/{}{suffix}", HELLO[1])), content).unwrap();
        assert_eq!(read(&server, "config"), HELLO[0]);
    }
}

#[test]
fn passing_trouble_is_waited_out_on_both_requests() {
    for method in ["HEAD", "GET"] {
        let faults = [
            Status("408 Timeout"),
            Cut(None),
            Status("429 Busy\nretry-after: 2"),
            Status("503 Down\nretry-after: Sun, 06 Nov 1994 08:49:37 GMT"),
        ];
        let server = Server::start(faults.map(|fault| (method, fault)));
        assert_eq!(read(&server, "config"), HELLO[0]);
        assert_eq!(waits(&server), [0.25, 0.5, 2.0, 0.0]);
    }
}

#[test]
fn lasting_trouble_ends_the_download() {
    let server = Server::start([(); 7].map(|()| ("GET", Status("500 Oops\nretry-after: 0"))));
    assert!(error(&server, "weights").contains("HTTP 500") && waits(&server).len() == 6);
    assert_eq!(server.model().local("weights"), None);

    let server = Server::start([("HEAD", Status("429 Busy\nretry-after: 86400"))]);
    assert!(
        error(&server, "weights").contains("asks to wait 86400 s") && waits(&server).is_empty()
    );
}

#[test]
fn a_stall_is_told_and_resumed_while_other_ranks_wait() {
    let server = Server::start([("GET", Stall)]);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(read(&server, "weights"), "abc"));
        }
    });
    assert_eq!(server.retries.lock().unwrap()[0].0, "it has stalled for 25 s");
    assert_eq!([server.count("GET /storage from 0"), server.count("GET /storage from 1")], [1, 1]);
}

#[test]
fn a_file_that_the_model_has_gained_is_found() {
    let server = Server::start([]);
    assert_eq!(read(&server, "config"), HELLO[0]);
    assert!(error(&server, "needed").ends_with("has no needed"));
    let files = vec![("config", HELLO), ("needed", EMPTY)];
    server.state.lock().unwrap().history.push(files.clone());
    assert_eq!(read(&server, "needed"), "");
    assert_eq!(fs::read_to_string(server.path("refs/main")).unwrap(), "c1");
    assert!(server.model().local("config").is_some(), "it still works offline");

    // One that a model can do without is asked for again after an hour, and then only once.
    let an_hour_passes = || {
        let mark = File::open(server.path(".no_exist/c1/optional")).unwrap();
        mark.set_modified(SystemTime::now() - Duration::from_secs(3700)).unwrap();
    };
    assert_eq!(server.model().find("optional").unwrap(), None);
    server.state.lock().unwrap().history.push([files, vec![("optional", HELLO)]].concat());
    server.state.lock().unwrap().faults.push(("HEAD", Cut(None)));
    an_hour_passes();
    assert_eq!([(); 2].map(|()| server.model().find("optional").unwrap()), [None, None]);
    an_hour_passes();
    assert!(server.model().find("optional").unwrap().is_some());
}

#[test]
fn files_of_two_commits_are_not_mixed() {
    let server = Server::start([]);
    let model = server.model();
    model.require("config").unwrap();
    server.state.lock().unwrap().history.push(vec![("config", EMPTY), ("needed", HELLO)]);
    assert!(model.require("needed").unwrap_err().to_string().contains("has changed on the hub"));
    assert_eq!([read(&server, "config"), read(&server, "needed")], ["", HELLO[0]]);
}

#[test]
fn an_unknown_model_is_named() {
    let server = Server::start([]);
    let error = server.hub.model("some/typo").unwrap().require("weights").unwrap_err();
    assert!(error.to_string().starts_with("some/typo: no such folder, and the hub refuses"));
    for path in ["./some/model", "/some/model", "model", "../model", "some/model/deeper"] {
        let error = server.hub.model(path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{path}: no such file or folder")));
    }
}

#[test]
fn a_preview_has_the_start_of_a_file_that_is_not_here_yet() {
    let server = Server::start([]);
    assert_eq!(server.model().preview("weights", 2).unwrap(), b"ab");
    assert_eq!(server.model().preview("absent", 2), None);
    assert_eq!(server.model().local("weights"), None);
    server.model().require("weights").unwrap();
    assert_eq!(server.model().preview("weights", 2), None);
}
