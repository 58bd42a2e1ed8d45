//! Waits that assert the bound, as [`Levee::shows`] does for a value. Call each just after a commit.

use std::time::Instant;

use super::{Events, Levee, Request, Value, eventually};

/// A gateway that gets no processor sends nothing, and no promise can cover that. So an old value counts against
/// a stream only if it still stands after its gateway has answered this many requests past the bound.
const SIGNS_OF_LIFE: usize = 15;

impl Levee {
    /// Waits for a 503, and fails on an unmarked answer to a request sent more than `feed.max_lag` later.
    #[track_caller]
    pub fn refuses(&self, request: impl Into<Request>) {
        let (request, bound) = (request.into(), Instant::now() + self.config.max_lag());
        eventually(&format!("{} is refused", request.path), || {
            let (sent, reply) = (Instant::now(), self.send(request.clone()));
            assert!(
                reply.status == 503 || reply.stale().is_some() || sent < bound,
                "{} is answered unmarked after the bound: {reply:?}",
                request.path
            );
            reply.status == 503
        });
    }
}

impl Events {
    /// Waits until the last event is a value that is `fresh`. It fails if, after the bound, the last event is
    /// another value.
    #[track_caller]
    pub fn shows(&mut self, levee: &Levee, fresh: impl Fn(&Value) -> bool) {
        let bound = Instant::now() + levee.config.max_lag();
        let (mut last, mut signs_of_life) = (None, 0);
        eventually("the stream shows the change", || {
            let is_late = Instant::now() > bound;
            levee.get("/alive").is(404);
            let arrived = self.arrived().expect("the stream has ended");
            last = arrived.into_iter().rfind(|event| event.kind != "alive").or(last.take());
            match &last {
                Some(event) if event.kind == "stale" => signs_of_life = 0,
                Some(event) if fresh(&event.data) => return true,
                _ => signs_of_life += usize::from(is_late),
            }
            assert!(
                signs_of_life <= SIGNS_OF_LIFE,
                "the stream is old after the bound, and not stale: {last:?}"
            );
            false
        });
    }
}
