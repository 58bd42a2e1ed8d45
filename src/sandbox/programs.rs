//! Finds the installed servers, which packagers often keep off `PATH`.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const OFF_PATH: [&str; 4] = ["/usr/sbin", "/usr/local/sbin", "/usr/local/bin", "/opt/homebrew/bin"];

/// Folders with one subfolder per Postgres version, and how those are named: Debian, Red Hat and Homebrew.
const VERSIONED: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql@"),
    ("/usr/local/opt", "postgresql@"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql@"),
];

/// Looks on `PATH`, then in the usual places for servers.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(OFF_PATH.map(PathBuf::from))
        .map(|dir| dir.join(name))
        .find(|file| file.is_file())
}

/// One of Postgres's programs, such as `psql` or `pgbench`, from the same installation as the server.
pub fn postgres_program(name: &str) -> Result<PathBuf> {
    let dir = postgres_bin()?;
    let program = dir.join(name);
    ensure!(
        program.is_file(),
        "{} has no {name}: install Postgres's server and client packages",
        dir.display()
    );
    Ok(program)
}

fn postgres_bin() -> Result<PathBuf> {
    if let Some(dir) = env::var_os("SANDBOX_POSTGRES_BIN") {
        return fs::canonicalize(&dir)
            .with_context(|| format!("SANDBOX_POSTGRES_BIN names {}", dir.display()));
    }
    let on_path =
        find_program("initdb").and_then(|initdb| Some(fs::canonicalize(initdb).ok()?.parent()?.to_owned()));
    // Client-only packages ship an initdb with no server beside it.
    on_path.filter(|dir| has_server(dir)).or_else(newest_versioned).context(
        "Postgres is not installed: run `apt-get install postgresql` or `brew install postgresql@17`, \
         or set SANDBOX_POSTGRES_BIN to the folder that holds initdb",
    )
}

fn newest_versioned() -> Option<PathBuf> {
    let installed = VERSIONED.iter().flat_map(|(parent, prefix)| {
        fs::read_dir(parent).into_iter().flatten().flatten().filter_map(move |entry| {
            let version: u32 = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some((version, entry.path().join("bin")))
        })
    });
    installed.filter(|(_, dir)| has_server(dir)).max().map(|(_, dir)| dir)
}

fn has_server(dir: &Path) -> bool {
    dir.join("postgres").is_file()
}

/// The Redis or Valkey server.
pub fn redis_server() -> Result<PathBuf> {
    if let Some(program) = env::var_os("SANDBOX_REDIS_SERVER") {
        // Not canonicalised: Redis picks its role from the name it is called by, and Debian's is a symbolic link.
        let program = std::path::absolute(program)?;
        ensure!(program.is_file(), "SANDBOX_REDIS_SERVER names {}, which is not a file", program.display());
        return Ok(program);
    }
    find_program("redis-server").or_else(|| find_program("valkey-server")).context(
        "Redis is not installed: run `apt-get install redis-server` or `brew install redis`, \
         or set SANDBOX_REDIS_SERVER to the program",
    )
}
