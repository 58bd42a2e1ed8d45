//! What happened in each second of the last minute, and what follows from that for each resource.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::counts::{Counts, MetricsReading};
use super::metrics::{DURATION_BUCKETS, Exporter};

const STEP: Duration = Duration::from_secs(1);
const SPAN: Duration = Duration::from_mins(1);

/// The sources that answer a read without Postgres.
const HITS: [&str; 3] = ["local", "redis", "bloom"];

#[derive(Default)]
pub struct Figures(Mutex<Minute>);

#[derive(Default)]
struct Minute {
    /// With the totals since the start.
    latest: MetricsReading,
    /// The oldest first.
    steps: VecDeque<CountedStep>,
}

struct CountedStep {
    start: Instant,
    end: Instant,
    lag_seconds: f64,
    /// By resource.
    counts: BTreeMap<String, Counts>,
}

impl Figures {
    /// Never returns.
    pub async fn keep_reading(self: Arc<Self>, exporter: Exporter) {
        let mut start = Instant::now();
        loop {
            tokio::time::sleep(STEP).await;
            // With hundreds of resources this takes long enough to delay requests.
            let exporter = exporter.clone();
            if let Ok(reading) =
                tokio::task::spawn_blocking(move || MetricsReading::parse(&exporter.series())).await
            {
                let end = Instant::now();
                self.0.lock().add(reading, start, end);
                start = end;
            }
        }
    }

    pub fn report<'a>(&self, resources: impl Iterator<Item = &'a str>) -> Value {
        let minute = self.0.lock();
        let steps = minute.steps.iter().map(|step| {
            let mut described = summary(&sum(step.counts.values()), step.end - step.start);
            described["seconds_ago"] = step.end.elapsed().as_secs_f64().into();
            described["lag_seconds"] = step.lag_seconds.into();
            described
        });
        let all = sum(minute.steps.iter().flat_map(|step| step.counts.values()));
        json!({
            "minute": summary(&all, minute.steps.iter().map(|step| step.end - step.start).sum()),
            "steps": steps.collect::<Vec<_>>(),
            "resources": resources.map(|name| (name.to_owned(), minute.resource(name))).collect::<Map<_, _>>(),
        })
    }
}

impl Minute {
    fn add(&mut self, reading: MetricsReading, start: Instant, end: Instant) {
        let mut counts = BTreeMap::new();
        for (resource, totals) in &reading.counts {
            let new = totals.since(self.latest.counts.get(resource).unwrap_or(&Counts::default()));
            if !new.is_empty() {
                counts.insert(resource.clone(), new);
            }
        }
        self.steps.push_back(CountedStep { start, end, lag_seconds: reading.lag_seconds, counts });
        self.steps.retain(|step| end - step.end < SPAN);
        self.latest = reading;
    }

    fn resource(&self, name: &str) -> Value {
        let counts = sum(self.steps.iter().filter_map(|step| step.counts.get(name)));
        let reads = counts.total("reads");
        json!({
            "hit_rate": (reads > 0.0).then(|| hits(&counts, "reads") / reads),
            "saved_seconds": self.latest.counts.get(name).and_then(|totals| saved_seconds(&counts, totals)),
            "streams": self.latest.streams.get(name).copied().unwrap_or_default(),
            "counts": counts,
        })
    }
}

fn sum<'a>(all: impl Iterator<Item = &'a Counts>) -> Counts {
    let mut sum = Counts::default();
    all.for_each(|counts| sum.add_all(counts));
    sum
}

fn summary(counts: &Counts, length: Duration) -> Value {
    json!({
        "seconds": length.as_secs_f64(),
        "median_seconds": latency(counts, 0.5),
        "p99_seconds": latency(counts, 0.99),
        "counts": counts,
    })
}

fn hits(counts: &Counts, group: &str) -> f64 {
    HITS.iter().map(|source| counts.get(group, source)).sum()
}

/// Each hit in `counts` saves the mean time of the loads of its kind in `totals`. `None` if nothing was loaded.
fn saved_seconds(counts: &Counts, totals: &Counts) -> Option<f64> {
    let query_hits = hits(counts, "query_reads");
    let kinds = [("row", (hits(counts, "reads") - query_hits).max(0.0)), ("query", query_hits)];
    let measured = kinds.into_iter().filter(|(kind, _)| totals.get("loads", kind) > 0.0);
    let saved =
        measured.map(|(kind, hits)| hits * totals.get("load_seconds", kind) / totals.get("loads", kind));
    saved.reduce(|one, other| one + other)
}

/// The time within which this share of the requests was answered, interpolated within its bucket.
fn latency(counts: &Counts, share: f64) -> Option<f64> {
    let rank = Some(share * counts.get("latency", "+Inf")).filter(|rank| *rank > 0.0)?;
    let (mut lower, mut below) = (0.0, 0.0);
    for limit in DURATION_BUCKETS {
        let within = counts.get("latency", &limit.to_string());
        if within >= rank {
            return Some(lower + (limit - lower) * (rank - below) / (within - below));
        }
        (lower, below) = (limit, within);
    }
    Some(lower)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(row_hits: u32, list_hits: u32) -> MetricsReading {
        MetricsReading::parse(&format!(
            "levee_reads_total{{resource=\"r\",source=\"local\"}} {}\n\
             levee_query_reads_total{{resource=\"r\",source=\"local\"}} {list_hits}\n\
             levee_origin_duration_seconds_sum{{resource=\"r\",kind=\"row\"}} 1\n\
             levee_origin_duration_seconds_count{{resource=\"r\",kind=\"row\"}} 4\n\
             levee_origin_duration_seconds_sum{{resource=\"r\",kind=\"query\"}} 4\n\
             levee_origin_duration_seconds_count{{resource=\"r\",kind=\"query\"}} 2",
            row_hits + list_hits
        ))
    }

    #[test]
    fn a_hit_saves_the_mean_load_of_its_kind_and_counts_for_a_minute() {
        let (mut minute, start) = (Minute::default(), Instant::now());
        let mut saved_at = |second: u32, reading| {
            minute.add(reading, start + STEP * (second - 1), start + STEP * second);
            minute.resource("r")["saved_seconds"].clone()
        };
        assert_eq!(saved_at(1, reading(8, 3)), 8.0);
        assert_eq!(saved_at(60, reading(12, 3)), 9.0);
        assert_eq!(saved_at(61, reading(12, 3)), 1.0);
    }
}
