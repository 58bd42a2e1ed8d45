//! `levee serve`.

use std::convert::Infallible;
use std::path::Path;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::Config;
use crate::server::{Reloader, Server};
use crate::telemetry::logs;

pub fn run(file: &Path) -> anyhow::Result<()> {
    let config = Config::load_to_serve(file)?;
    logs::install(&config.log);
    config.overrides.iter().for_each(|notice| tracing::warn!("{notice}"));
    let outcome = super::block_on(config.server.workers, async {
        let (mut shutdown, hangups) = (Box::pin(shutdown_signal()?), signal(SignalKind::hangup())?);
        let server = tokio::select! {
            server = Server::start(config) => server?,
            () = &mut shutdown => return Ok(()),
        };
        let reloader = server.reloader.clone();
        tokio::select! {
            served = server.run(shutdown) => served,
            never = keep_reloading(&reloader, file, hangups) => match never {},
        }
    });
    logs::finish(outcome)
}

/// Signals that come during a reload lead to one more.
async fn keep_reloading(reloader: &Reloader, file: &Path, mut hangups: Signal) -> Infallible {
    loop {
        hangups.recv().await;
        reloader.reload(Config::load_to_serve(file)).await;
    }
}

/// Completes on SIGTERM or SIGINT, which are caught from this call on.
pub fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
