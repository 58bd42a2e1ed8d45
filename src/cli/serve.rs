//! `levee serve`.

use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::server::Server;
use crate::telemetry::logs;

pub fn run(config: Config) -> anyhow::Result<()> {
    logs::install(&config.log);
    if config.resources.is_empty() {
        tracing::warn!("there is nothing to serve: add a [resources.NAME] section, as `levee init` does");
    }
    let outcome = super::block_on(config.server.workers, async {
        let mut shutdown = Box::pin(shutdown_signal()?);
        tokio::select! {
            server = Server::start(config) => server?.run(shutdown).await,
            () = &mut shutdown => Ok(()),
        }
    });
    logs::finish(outcome)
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
