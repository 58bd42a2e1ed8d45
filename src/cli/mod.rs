//! The commands. Each exits with 0 on success, 1 on failure and 2 on a usage error.

mod demo;
mod serve;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::Config;

/// An HTTP read-through cache for Postgres rows that is never silently stale.
#[derive(Parser)]
#[command(version, after_help = "Exit codes: 0 success, 1 failure, 2 wrong usage.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the configured resources, installing change capture where it is missing
    Serve(ConfigFile),
    /// Try Levee on private, seeded servers that are removed on exit
    Demo(demo::Options),
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration file; LEVEE_SECTION__KEY variables override it
    #[arg(short, long, value_name = "FILE", env = "LEVEE_CONFIG", default_value = "levee.toml")]
    config: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> anyhow::Result<Config> {
        Ok(Config::load(&self.config)?)
    }
}

pub fn main() -> ExitCode {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            format!("{error:#}").lines().for_each(|line| eprintln!("error: {line}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(file) => serve::run(file.load()?),
        Command::Demo(options) => demo::run(options),
    }
}

/// Runs `work` on `workers` threads; by default, one for each core.
fn block_on(
    workers: Option<NonZeroUsize>,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let workers = workers.map_or_else(std::thread::available_parallelism, Ok)?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers.get()).enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
