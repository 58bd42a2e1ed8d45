//! Waiting with a bound, and doing things at once.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before a test gives up. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(45);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Runs `work(0)` to `work(count - 1)` on threads that start together, and returns their results in order.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let run = |n| {
            scope.spawn(move || {
                start.wait();
                work(n)
            })
        };
        let threads: Vec<_> = (0..count).map(run).collect();
        threads.into_iter().map(|thread| thread.join().expect("a parallel task failed")).collect()
    })
}

/// Repeats `load(round)` on four threads from before `action` starts until it ends. `load` does its own asserting.
pub fn meanwhile<T>(load: impl Fn(u64) + Sync, action: impl FnOnce() -> T) -> T {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    const THREADS: usize = 4;
    let (stop, start, load) = (&AtomicBool::new(false), &Barrier::new(THREADS + 1), &load);
    thread::scope(|scope| {
        let _stop = StopOnDrop(stop);
        for first in 0..THREADS as u64 {
            scope.spawn(move || {
                start.wait();
                for round in (first..).step_by(THREADS) {
                    load(round);
                    if stop.load(Ordering::Relaxed) {
                        break;
                    }
                }
            });
        }
        start.wait();
        action()
    })
}
