//! Structured logs on standard error.
//!
//! A thread of their own writes them, so that a reader who falls behind costs lines, which are
//! counted, and never holds up a request or the exit.

use std::io::{BufWriter, IsTerminal, stderr};
use std::time::Duration;
use std::{process, thread};

use parking_lot::Mutex;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{LogFormat, LogLevel, LogSection};

const MOST_WAITING_LINES: usize = 4096;
/// Linux writes this much to a pipe in one piece, so lines stay whole where processes share one.
const WRITE_BYTES: usize = 4096;
/// How long the last lines may take to be written.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// The count of dropped lines, and the thread that writes the others.
static WRITER: Mutex<Option<(ErrorCounter, WorkerGuard)>> = Mutex::new(None);

/// Call [`finish`] before the process exits.
pub fn install(config: &LogSection) {
    let level = match config.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Only Levee's own lines: the libraries' may quote a URL, a statement or a token.
    let own = Targets::new().with_target("levee", level).with_target("levee::access", Level::INFO);
    let (writer, guard) = NonBlockingBuilder::default()
        .lossy(true)
        .buffered_lines_limit(MOST_WAITING_LINES)
        .finish(BufWriter::with_capacity(WRITE_BYTES, stderr()));
    *WRITER.lock() = Some((writer.error_counter(), guard));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = match config.format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(own).init();
}

pub fn dropped_lines() -> u64 {
    WRITER.lock().as_ref().map_or(0, |(dropped, _)| dropped.dropped_lines() as u64)
}

/// Writes the lines that wait. The process must be about to exit with `outcome`: if that write, or
/// the message of a failure, is still blocked after [`EXIT_WAIT`], it exits without them.
pub fn finish(outcome: anyhow::Result<()>) -> anyhow::Result<()> {
    let code = if outcome.is_ok() { 0 } else { 1 };
    thread::spawn(move || {
        thread::sleep(EXIT_WAIT);
        process::exit(code);
    });
    let writer = WRITER.lock().take();
    drop(writer);
    outcome
}
