//! Lines in which work waits to be done in batches.
//!
//! Whatever came while the last batch was out forms the next, so nothing waits for other work to arrive.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::WriteError;

/// It has a line for each key `K`, in which work `W` waits for its result `R`.
pub struct Combiner<K, W, R> {
    most_in_batch: usize,
    /// One line gets one more task for each full batch that waits, up to this many.
    most_tasks: usize,
    next_number: AtomicU64,
    /// A line is here for as long as a task serves it.
    lines: Mutex<HashMap<K, WaitingLine<W, R>>>,
}

struct WaitingLine<W, R> {
    waiting: VecDeque<(u64, W, ResultSender<R>)>,
    tasks: usize,
}

type ResultSender<R> = oneshot::Sender<Result<R, WriteError>>;

impl<K: Clone + Eq + Hash, W, R> Combiner<K, W, R> {
    pub fn new(most_in_batch: usize, most_tasks: usize) -> Self {
        Self { most_in_batch, most_tasks, next_number: AtomicU64::new(0), lines: Mutex::default() }
    }

    /// Work that no batch has taken within `patience` is refused. `start_task` is called if the line needs one more.
    pub async fn submit(
        &self,
        key: &K,
        work: W,
        patience: Duration,
        start_task: impl FnOnce(),
    ) -> Result<R, WriteError> {
        let (number, (sender, mut result)) = (self.next_number.fetch_add(1, Relaxed), oneshot::channel());
        {
            let mut lines = self.lines.lock();
            let line = lines.entry(key.clone()).or_insert(WaitingLine { waiting: VecDeque::new(), tasks: 0 });
            line.waiting.push_back((number, work, sender));
            if line.tasks < self.most_tasks && line.waiting.len() > line.tasks * self.most_in_batch {
                line.tasks += 1;
                start_task();
            }
        }
        let result = match timeout(patience, &mut result).await {
            Ok(result) => result,
            Err(_) => {
                if let Some(line) = self.lines.lock().get_mut(key) {
                    line.waiting.retain(|(other, ..)| *other != number);
                }
                // A batch that has taken the work will still answer.
                result.await
            }
        };
        result.unwrap_or(Err(WriteError::Overloaded))
    }

    /// Says whether the calling task is still needed. If not, it must end.
    pub fn keeps_task(&self, key: &K) -> bool {
        let mut lines = self.lines.lock();
        let Some(line) = lines.get_mut(key) else { return false };
        let is_needed = line.waiting.len() > (line.tasks - 1) * self.most_in_batch;
        line.tasks -= usize::from(!is_needed);
        if line.tasks == 0 {
            lines.remove(key);
        }
        is_needed
    }

    /// The next batch, which may be empty, and where its results go.
    pub fn take(&self, key: &K) -> (Vec<W>, Vec<ResultSender<R>>) {
        let mut lines = self.lines.lock();
        let Some(WaitingLine { waiting, .. }) = lines.get_mut(key) else { return Default::default() };
        waiting.drain(..waiting.len().min(self.most_in_batch)).map(|(_, work, sender)| (work, sender)).unzip()
    }
}

pub fn answer<R>(senders: Vec<ResultSender<R>>, results: impl IntoIterator<Item = Result<R, WriteError>>) {
    for (sender, result) in senders.into_iter().zip(results) {
        let _ = sender.send(result);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_that_has_waited_too_long_is_refused_only_if_no_batch_has_it() {
        let combiner = Combiner::new(1, 1);
        let mut taken = combiner.submit(&(), "taken", Duration::ZERO, || {}).boxed();
        assert!((&mut taken).now_or_never().is_none());
        let (batch, senders) = combiner.take(&());
        assert!(combiner.submit(&(), "late", Duration::ZERO, || {}).await.is_err());
        assert!((&mut taken).now_or_never().is_none() && !combiner.keeps_task(&()));
        answer(senders, batch.into_iter().map(Ok));
        assert_eq!(taken.await.ok(), Some("taken"));
    }
}
