//! Long-lived tasks, which end when their owner is dropped.

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Hears of any task that ends by itself, which only a bug can make it do.
#[derive(Clone, Default)]
pub struct Supervisor(CancellationToken);

pub struct Tasks {
    supervisor: Supervisor,
    running: JoinSet<()>,
}

impl Supervisor {
    pub fn tasks(&self) -> Tasks {
        Tasks { supervisor: self.clone(), running: JoinSet::new() }
    }

    pub async fn failure(&self) {
        self.0.cancelled().await;
    }
}

impl Tasks {
    /// Runs `work`, which is meant never to return.
    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        let failed = self.supervisor.0.clone();
        self.running.spawn(async move {
            // The panic has been printed by then.
            let _ = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await;
            failed.cancel();
        });
    }

    /// Ends them all, and waits until they have.
    pub async fn stop(mut self) {
        self.running.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_task_that_is_stopped_is_no_failure_and_one_that_panics_is() {
        let supervisor = Supervisor::default();
        let mut tasks = supervisor.tasks();
        tasks.spawn(std::future::pending());
        tasks.stop().await;
        assert!(supervisor.failure().now_or_never().is_none());

        let mut tasks = supervisor.tasks();
        tasks.spawn(async { panic!("on purpose") });
        supervisor.failure().await;
    }
}
