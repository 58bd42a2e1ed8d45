//! The commands. Each exits with 0 on success, 1 on failure and 2 on a usage error.

mod adopt;
mod check;
mod demo;
mod explain;
mod init;
mod migrate;
mod operate;
mod reach;
mod serve;
mod shop;
mod tour;
mod uninstall;
mod verify;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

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
    ///
    /// SIGHUP reloads the configuration, and SIGTERM lets the requests under way finish.
    Serve(ConfigFile),
    /// Try Levee on private, seeded servers that are removed on exit
    Demo(demo::DemoOptions),
    /// Print a configuration for tables or views of the database at DATABASE_URL
    ///
    /// Columns that look secret are left out, except with `--read policy`. A table that cannot be served gets a comment with the cause.
    /// With `>> levee.toml`, the tables that the file already serves are skipped.
    #[command(after_help = "Examples:\n  levee init products shop.reviews > levee.toml\n  \
                            levee init --all --read service >> levee.toml")]
    Init(init::InitOptions),
    /// List every fault in the configuration, Postgres and Redis, each with its fix; change nothing
    Check {
        #[command(flatten)]
        file: ConfigFile,
        /// Check only the file and its certificate, and connect to nothing: for a reload during an outage
        #[arg(long)]
        offline: bool,
    },
    /// Install the schema `levee` and the triggers, and set the log's cap
    Migrate {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        options: migrate::MigrateOptions,
    },
    /// Remove Levee's triggers, the schema `levee` with its receipts, and the rights that its script granted
    ///
    /// Stop the gateways first, or they will install it again.
    Uninstall {
        #[command(flatten)]
        file: ConfigFile,
        /// Go on even if write-behind still has writes queued, which are then never applied
        #[arg(long)]
        force: bool,
        /// Print the SQL for a DBA, and change nothing
        #[arg(long)]
        print: bool,
    },
    /// Apply the writes that were queued before the database was moved by a dump or by pg_upgrade
    ///
    /// It takes them out of Redis, so never run it on a copy whose original is still in use.
    Adopt {
        #[command(flatten)]
        file: ConfigFile,
        /// The queue, as `levee check` names it [default: the only one]
        queue: Option<String>,
    },
    /// Invalidate a row, or a whole resource, on every gateway
    Purge {
        #[command(flatten)]
        file: ConfigFile,
        /// The resource's name in the configuration
        resource: String,
        /// The row's id, as 7 or 7/42 [default: every row]
        #[arg(allow_negative_numbers = true)]
        id: Option<String>,
    },
    /// Ask a running gateway whether a read is cached, what it depends on, and what last dropped it
    Explain {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        options: explain::ExplainOptions,
    },
    /// Compare a running gateway with Postgres, and report differences that outlast the bound
    ///
    /// Every row, and a sample of lists and embedded documents, is read through the gateway, and so is cached by it.
    Verify {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        options: verify::VerifyOptions,
    },
    /// Exit with 0 if the gateway on this machine is ready: a container's health check
    Ready {
        #[command(flatten)]
        file: ConfigFile,
        /// The admin listener [default: as in the configuration, if there is one]
        #[arg(long, value_name = "ADDRESS", env = "LEVEE_SERVER__ADMIN_LISTEN")]
        admin_listen: Option<SocketAddr>,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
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
    let one = Some(NonZeroUsize::MIN);
    match command {
        Command::Serve(file) => serve::run(&file.config),
        Command::Demo(options) => demo::run(options),
        Command::Init(options) => block_on(one, init::run(&options)),
        Command::Check { file, offline } => block_on(one, check::run(&file.config, offline)),
        Command::Migrate { file, options } => block_on(one, migrate::run(&file.load()?, options)),
        Command::Uninstall { file, force, print } => {
            block_on(one, uninstall::run(&file.load()?, force, print))
        }
        Command::Adopt { file, queue } => block_on(one, adopt::run(&file.load()?, queue.as_deref())),
        Command::Purge { file, resource, id } => {
            block_on(one, operate::purge(&file.load()?, &resource, id.as_deref()))
        }
        Command::Explain { file, options } => block_on(one, explain::run(&file.load()?, options)),
        Command::Verify { file, options } => block_on(one, verify::run(&file.load()?, options)),
        Command::Ready { admin_listen: Some(address), .. } => block_on(one, operate::ready(address)),
        Command::Ready { file, .. } => {
            let config = if file.config.exists() { file.load()? } else { Config::default() };
            block_on(one, operate::ready(config.server.admin_listen))
        }
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "levee", &mut std::io::stdout());
            Ok(())
        }
    }
}

/// Runs `work` on `workers` threads; by default, one for each core.
fn block_on(
    workers: Option<NonZeroUsize>,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let workers = workers.map_or_else(std::thread::available_parallelism, Ok)?;
    // A lone worker has nobody to share with, and is faster without the means to.
    let mut builder =
        if workers.get() == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(workers.get()).enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
