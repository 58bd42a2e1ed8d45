//! The state of a task that runs again and again: why it last failed, until it succeeds.

use parking_lot::Mutex;

use crate::postgres::Error;

#[derive(Default)]
pub struct Problem(Mutex<Option<String>>);

impl Problem {
    /// Notes how a run of `task` ended, and logs it if that is news.
    pub fn note<T>(&self, task: &str, result: &Result<T, Error>) {
        let now = result.as_ref().err().map(|error| format!("{task} failed: {error}"));
        let before = std::mem::replace(&mut *self.0.lock(), now.clone());
        match &now {
            _ if now == before => {}
            Some(problem) => tracing::warn!(problem, "a background task failed, and will be tried again"),
            None => tracing::info!(task, "a background task works again"),
        }
    }

    pub fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }
}
