//! A private Postgres cluster.

use std::env;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Daemon, Home, Port, Signal, postgres_program};

/// The superuser can run programs as the server's account, so other users of the machine must not reach it.
/// Roles that a test creates need no password.
const ACCESS: &str = "\
host all,replication postgres 127.0.0.1/32 scram-sha-256
host all all 127.0.0.1/32 trust
";

pub struct PrivatePostgres {
    // First, so that it stops before its folder is removed.
    pub server: Option<Daemon>,
    /// The cluster is in its `data/`.
    pub home: Home,
    pub port: Port,
    pub password: String,
}

impl PrivatePostgres {
    /// Creates a UTF8 cluster and starts it. `settings` are lines of `postgresql.conf`, such as `("fsync", "off")`.
    pub fn start(settings: &[(&str, &str)]) -> Result<Self> {
        let mut postgres = Self::empty(uuid::Uuid::new_v4().simple().to_string())?;
        postgres.home.write("password", &postgres.password)?;
        run(postgres
            .command("initdb")?
            .args(["--pgdata=data", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256"])
            .args(["--encoding=UTF8", "--no-locale", "--no-sync"]))?;
        postgres.home.write("data/pg_hba.conf", ACCESS)?;
        postgres.configure(&[("listen_addresses", "127.0.0.1"), ("unix_socket_directories", "")])?;
        postgres.configure(settings)?;
        postgres.start_again()?;
        Ok(postgres)
    }

    /// A folder and a port, with no cluster yet.
    pub fn empty(password: String) -> Result<Self> {
        Ok(Self { server: None, home: Home::unprivileged("postgres")?, port: Port::reserve()?, password })
    }

    /// The superuser's URL for the database `postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@{}/postgres", self.password, self.port.address())
    }

    /// For another role than the superuser, which needs no password here.
    pub fn url_of(&self, role: &str) -> String {
        format!("postgres://{role}@{}/postgres", self.port.address())
    }

    /// Runs a script as the superuser, up to its first error. Returns a line per row, with `|` between columns.
    pub fn psql(&self, script: &str) -> Result<String> {
        self.psql_in("postgres", script)
    }

    pub fn psql_in(&self, database: &str, script: &str) -> Result<String> {
        let mut input = tempfile::tempfile()?;
        input.write_all(script.as_bytes())?;
        input.rewind()?;
        run(self
            .command("psql")?
            .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"])
            .args([
                "--host=127.0.0.1",
                "--username=postgres",
                "--port",
                &self.port.to_string(),
                "--dbname",
                database,
            ])
            .env("PGPASSWORD", &self.password)
            .env("PGCLIENTENCODING", "UTF8")
            .stdin(input))
    }

    /// Adds settings, which hold from the next start or reload.
    pub fn configure(&self, settings: &[(&str, &str)]) -> Result<()> {
        let mut file = File::options().append(true).open(self.home.path().join("data/postgresql.conf"))?;
        for (name, value) in settings {
            writeln!(file, "{name} = '{}'", value.replace('\'', "''"))?;
        }
        Ok(())
    }

    /// Shuts down cleanly, ending all sessions.
    pub fn stop(&mut self) -> Result<()> {
        if let Some(mut server) = self.server.take() {
            server.stop(Signal::INT)?;
        }
        Ok(())
    }

    /// Starts on the same port, after a clean shutdown if it is running.
    pub fn start_again(&mut self) -> Result<()> {
        self.stop()?;
        let mut command = self.command("postgres")?;
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        let mut server = Daemon::spawn(&mut command, &self.home.path().join("log"), Signal::QUIT)?;
        let (pid, pid_file) = (server.pid().to_string(), self.home.path().join("data/postmaster.pid"));
        // As pg_ctl does it: the file's first line is the pid, and its eighth the state.
        let ready = || {
            let file = fs::read_to_string(&pid_file).unwrap_or_default();
            file.lines().next() == Some(&pid) && file.lines().nth(7).map(str::trim) == Some("ready")
        };
        server.wait_until(ready).context("Postgres did not start")?;
        self.server = Some(server);
        Ok(())
    }

    /// One of Postgres's programs, to be run in this folder.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.home.command(postgres_program(program)?);
        // The user's PGHOST, PGSSLMODE and the like are meant for another server.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command.env("LC_ALL", "C").env("HOME", self.home.path());
        Ok(command)
    }
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| {
        format!(
            "can't run {program} (under root, it and TMPDIR must be open to the user `postgres` or `nobody`)"
        )
    })?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}
