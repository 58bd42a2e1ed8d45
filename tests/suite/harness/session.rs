//! A psql that stays connected. Dropping it rolls back whatever it has open.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use ::levee::sandbox::postgres_program;

use super::PATIENCE;

const END: &str = "-- end of reply --";

pub struct Session {
    psql: Child,
    output: BufReader<ChildStdout>,
}

impl Session {
    pub fn open(url: &str) -> Self {
        let mut session = Self::open_plain(url);
        session.run(&format!("SET statement_timeout = {}", PATIENCE.as_millis()));
        session
    }

    /// With no setting changed.
    pub fn open_plain(url: &str) -> Self {
        let mut psql = Command::new(postgres_program("psql").unwrap())
            .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", url])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(psql.stdout.take().unwrap());
        Self { psql, output }
    }

    /// Runs statements and returns their rows.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> String {
        self.send(sql);
        self.finish()
    }

    /// Starts statements that may block. `finish` waits for them.
    pub fn send(&mut self, sql: &str) {
        writeln!(self.psql.stdin.as_mut().unwrap(), "{sql};\n\\echo '{END}'").unwrap();
    }

    #[track_caller]
    pub fn finish(&mut self) -> String {
        let mut rows = Vec::new();
        for line in (&mut self.output).lines().map(Result::unwrap) {
            if line == END {
                return rows.join("\n");
            }
            rows.push(line);
        }
        panic!("a statement failed; psql printed why");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.psql.kill();
        let _ = self.psql.wait();
    }
}
