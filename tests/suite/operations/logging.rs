//! Standard error: a reader who falls behind holds nothing up, and one who keeps up misses nothing.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::thread;

use rustix::fs::{OFlags, fcntl_setfl};

use crate::harness::*;

/// It ends a start once the log is set up, and before anything is dialled.
const UNUSABLE_URL: &str = "postgres://app@127.0.0.1/shop?sslmode=wrong";

/// Starts a gateway whose standard output and error are a pipe that is full, and is never read.
fn unheard(config: Config) -> (Levee, PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    fill(&writer);
    let levee = Levee::launch(config, |home| {
        let mut shell = clean(home.command("sh"), &[]);
        // The harness sets the other two descriptors itself, so the pipe comes in as standard input.
        shell.args(["-c", r#"exec "$0" serve --config levee.toml >&0 2>&0"#, env!("CARGO_BIN_EXE_levee")]);
        shell.stdin(writer);
        shell
    });
    (levee, reader)
}

fn fill(mut pipe: &PipeWriter) {
    fcntl_setfl(pipe, OFlags::NONBLOCK).unwrap();
    while pipe.write(b"\n").is_ok() {}
    fcntl_setfl(pipe, OFlags::empty()).unwrap();
}

#[test]
fn when_nobody_reads_the_log_lines_are_dropped_and_counted_and_all_else_goes_on() {
    let world = World::new();
    let (mut levee, _pipe) = unheard(world.config().with("log.access = true"));
    levee.await_ready();
    let mut client = levee.client();
    (0..6000).for_each(|_| drop(client.send("/products/1").is(200)));
    levee.admin("/livez").is(200);
    let dropped = levee.metric("levee_log_lines_dropped_total");
    assert!((1000.0..6000.0).contains(&dropped), "{dropped}");

    levee.signal(Signal::TERM);
    assert_eq!(levee.await_exit().code(), Some(0));
}

#[test]
fn a_start_that_fails_ends_even_if_nobody_reads_why() {
    let (mut levee, _pipe) = unheard(Config::new(UNUSABLE_URL));
    assert_eq!(levee.await_exit().code(), Some(1));
}

#[test]
fn lines_that_wait_at_the_exit_are_still_written() {
    let world = World::new();
    let (mut levee, pipe) = unheard(world.config());
    levee.await_ready();
    levee.signal(Signal::TERM);
    eventually("it has all but exited", || Client::connect(levee.admin_address()).is_err());
    let reader = thread::spawn(|| io::read_to_string(pipe).unwrap());
    assert_eq!(levee.await_exit().code(), Some(0));
    let log = reader.join().unwrap();
    assert!(log.contains("ready") && log.trim_end().ends_with("stopped"), "{}", log.trim());
}

#[test]
fn the_lines_before_a_failed_start_come_before_its_cause() {
    let config = Config::new(UNUSABLE_URL);
    let log = Levee::spawn(config, &[("LEVEE_FEED__MAX_LAG", "6s")]).fails();
    let (warning, cause) = log.split_once("error: ").unwrap();
    assert!(warning.contains("overrides feed.max_lag") && cause.contains("sslmode"), "{log}");
}
