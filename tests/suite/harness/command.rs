//! The real binary, run to its end.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use ::levee::sandbox::{Daemon, Home, find_program};

use super::{Config, Signal};

impl Config {
    /// Runs a subcommand to its end, with `--config` naming this config.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
        fs::write(&file, self.to_string()).unwrap();
        run(&[arguments, &["--config", file.path().to_str().unwrap()]].concat(), &[])
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts success, and returns what was printed.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts an orderly failure whose output has all of `words`, and returns that output.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> String {
        let output = format!("{}{}", self.stdout, self.stderr);
        assert!(matches!(self.code, Some(1 | 2)) && !output.contains("panicked"), "{self:#?}");
        assert!(words.iter().all(|word| output.contains(word)), "expected {words:?} in:\n{output}");
        output
    }
}

/// Runs `levee` to its end with these arguments and environment variables.
pub fn run(arguments: &[&str], variables: &[(&str, &str)]) -> Finished {
    let home = Home::new("command").unwrap();
    let (stdout, stderr) = (home.path().join("stdout"), home.path().join("stderr"));
    let mut shell = clean(home.command("sh"), variables);
    shell.args(["-c", r#"exec "$@" >stdout"#, "sh", env!("CARGO_BIN_EXE_levee")]).args(arguments);
    let status = Daemon::spawn(&mut shell, &stderr, Signal::KILL).unwrap().wait().unwrap();
    let read = |path| fs::read_to_string(path).unwrap();
    Finished { code: status.code(), stdout: read(stdout), stderr: read(stderr) }
}

pub fn command(home: &Home, variables: &[(&str, &str)]) -> Command {
    clean(home.command(env!("CARGO_BIN_EXE_levee")), variables)
}

/// Keeps the developer's own settings, and so their own servers, out of a test.
pub fn clean(mut command: Command, variables: &[(&str, &str)]) -> Command {
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if ["LEVEE_", "PG", "DATABASE_URL", "REDIS_URL", "SSL_CERT_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command.envs(variables.iter().copied());
    command
}

/// A program that `tests/run` installs.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    find_program(name).unwrap_or_else(|| panic!("{name} is not installed: tests/run installs it"))
}

pub fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(60)..].join("\n")
}
