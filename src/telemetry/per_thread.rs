//! Counters and histograms for the path of a hit. Each thread records in memory of its own, so that
//! threads do not wait for each other. What they hold is [passed on](pass_on_all) before metrics are read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use metrics::{Counter, CounterFn, Histogram, HistogramFn};
use parking_lot::Mutex;
use thread_local::ThreadLocal;

/// A thread passes on its samples when it has this many.
const MOST_SAMPLES: usize = 256;

static ALL: Mutex<Vec<Weak<dyn PassOn>>> = Mutex::new(Vec::new());

trait PassOn: Send + Sync {
    fn pass_on(&self);
}

/// What one thread holds for a metric.
trait ThreadPart: Default + Send + Sync + 'static {
    type Metric: Send + Sync;

    fn move_to(&self, metric: &Self::Metric);
}

/// Keeps the parts of two threads out of one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Apart<P>(P);

struct PerThread<P: ThreadPart> {
    metric: P::Metric,
    parts: ThreadLocal<Apart<P>>,
}

pub fn counter(counter: Counter) -> Counter {
    Counter::from_arc(PerThread::<AtomicU64>::new(counter))
}

pub fn histogram(histogram: Histogram) -> Histogram {
    Histogram::from_arc(PerThread::<Mutex<Vec<f64>>>::new(histogram))
}

/// Afterwards, the exporter has all that was recorded before the call.
pub(super) fn pass_on_all() {
    ALL.lock().retain(|metric| metric.upgrade().inspect(|metric| metric.pass_on()).is_some());
}

impl<P: ThreadPart> PerThread<P> {
    fn new(metric: P::Metric) -> Arc<Self> {
        let new = Arc::new(Self { metric, parts: ThreadLocal::new() });
        ALL.lock().push(Arc::<Self>::downgrade(&new));
        new
    }

    fn own_part(&self) -> &P {
        &self.parts.get_or_default().0
    }
}

impl<P: ThreadPart> PassOn for PerThread<P> {
    fn pass_on(&self) {
        self.parts.iter().for_each(|part| part.0.move_to(&self.metric));
    }
}

impl<P: ThreadPart> Drop for PerThread<P> {
    fn drop(&mut self) {
        self.pass_on();
    }
}

impl ThreadPart for AtomicU64 {
    type Metric = Counter;

    fn move_to(&self, counter: &Counter) {
        counter.increment(self.swap(0, Relaxed));
    }
}

impl CounterFn for PerThread<AtomicU64> {
    fn increment(&self, count: u64) {
        self.own_part().fetch_add(count, Relaxed);
    }

    fn absolute(&self, count: u64) {
        self.pass_on();
        self.metric.absolute(count);
    }
}

impl ThreadPart for Mutex<Vec<f64>> {
    type Metric = Histogram;

    fn move_to(&self, histogram: &Histogram) {
        self.lock().drain(..).for_each(|sample| histogram.record(sample));
    }
}

impl HistogramFn for PerThread<Mutex<Vec<f64>>> {
    fn record(&self, sample: f64) {
        let part = self.own_part();
        let mut samples = part.lock();
        samples.push(sample);
        if samples.len() >= MOST_SAMPLES {
            drop(samples);
            part.move_to(&self.metric);
        }
    }
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;

    #[test]
    fn nothing_is_lost_when_a_thread_ends_or_a_metric_is_dropped() {
        let recorder = PrometheusBuilder::new().build_recorder();
        let (hits, times) = metrics::with_local_recorder(&recorder, || {
            (counter(metrics::counter!("hits")), histogram(metrics::histogram!("times")))
        });
        let record = || {
            for _ in 0..1000 {
                hits.increment(1);
                times.record(2.0);
            }
        };
        let assert_total = |count: usize| {
            let text = recorder.handle().render();
            for line in
                [format!("hits {count}"), format!("times_count {count}"), format!("times_sum {}", 2 * count)]
            {
                assert!(text.lines().any(|rendered| rendered == line), "{line} is not in {text}");
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(record))));
        pass_on_all();
        assert_total(4000);

        record();
        drop((hits, times));
        assert_total(5000);
    }
}
