//! A private Postgres that can be replicated, promoted and crashed.

use std::fs;
use std::ops::{Deref, DerefMut};

use ::levee::sandbox::{self, Daemon, Home, Signal};
use anyhow::{Result, ensure};

pub struct Postgres(sandbox::PrivatePostgres);

impl Postgres {
    pub fn start(settings: &[(&str, &str)]) -> Result<Self> {
        sandbox::PrivatePostgres::start(settings).map(Self)
    }

    /// Starts a copy of this stopped cluster, which is far quicker than creating one.
    pub fn copy(&self, settings: &[(&str, &str)]) -> Result<Self> {
        let mut copy = sandbox::PrivatePostgres::empty(self.password.clone())?;
        let copied =
            copy.home.command("cp").arg("-Rp").arg(self.home.path().join("data")).arg(".").status()?;
        ensure!(copied.success(), "the cluster could not be copied");
        copy.configure(settings)?;
        copy.start_again()?;
        Ok(Self(copy))
    }

    /// Starts a streaming replica of this server, with the same settings and password.
    pub fn replica(&self) -> Result<Self> {
        self.replica_through(self.port())
    }

    /// The same, streaming through another loopback port, where a relay can make it lag.
    pub fn replica_through(&self, port: u16) -> Result<Self> {
        let mut replica = sandbox::PrivatePostgres::empty(self.password.clone())?;
        let backup = replica
            .command("pg_basebackup")?
            .args(["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname"])
            .arg(self.url_at(port))
            .output()?;
        ensure!(backup.status.success(), "pg_basebackup failed: {}", String::from_utf8_lossy(&backup.stderr));
        replica.start_again()?;
        Ok(Self(replica))
    }

    /// Makes this replica a primary, and waits until it takes writes.
    pub fn promote(&self) -> Result<()> {
        ensure!(self.psql("SELECT pg_promote()")? == "t", "the replica was not promoted:\n{}", self.log());
        Ok(())
    }

    /// Shuts down cleanly, ending all sessions.
    pub fn stop(&mut self) -> Result<()> {
        self.0.stop()
    }

    /// Shuts down with no checkpoint, so the next start goes through crash recovery and empties unlogged tables.
    pub fn crash(&mut self) -> Result<()> {
        if let Some(mut server) = self.server.take() {
            server.stop(Signal::QUIT)?;
        }
        Ok(())
    }

    /// The superuser's URL through another loopback port: a relay's or a pooler's.
    pub fn url_at(&self, port: u16) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{port}/postgres", self.password)
    }

    /// The URL for another role or database.
    pub fn url_for(&self, role: &str, database: &str) -> String {
        format!("postgres://{role}:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The server's process id, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.server.as_ref().map(Daemon::pid)
    }

    /// The folder that holds the cluster, in `data/`.
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }
}

impl Deref for Postgres {
    type Target = sandbox::PrivatePostgres;

    fn deref(&self) -> &sandbox::PrivatePostgres {
        &self.0
    }
}

impl DerefMut for Postgres {
    fn deref_mut(&mut self) -> &mut sandbox::PrivatePostgres {
        &mut self.0
    }
}
