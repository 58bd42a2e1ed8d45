//! The metrics that the status page shows, read back from the exporter.
//!
//! A metric's handle cannot be read, and counting everything twice would slow down each hit.

use std::collections::BTreeMap;

use serde::Serialize;

use super::metrics as names;

/// A metric with the suffix of one of its series, the group that this goes in, and the label that divides the group.
const GROUPS: [(&str, &str, &str, &str); 12] = [
    (names::REQUESTS, "", "requests", "status"),
    (names::REQUEST_DURATION, "_bucket", "latency", "le"),
    (names::READS, "", "reads", "source"),
    (names::QUERY_READS, "", "query_reads", "source"),
    (names::MISSES, "", "misses", "why"),
    (names::WRITES, "", "writes", "outcome"),
    (names::INVALIDATIONS, "", "invalidations", "table"),
    (names::ORIGIN_DURATION, "_sum", "load_seconds", "kind"),
    (names::ORIGIN_DURATION, "_count", "loads", "kind"),
    (names::ORIGIN_QUERIES, "", "postgres_queries", ""),
    (names::ORIGIN_ROWS, "", "postgres_rows", ""),
    (names::FEED_POLLS, "", "polls", ""),
];

/// The one part of a group that no label divides.
const TOTAL: &str = "total";

/// Counts by their group and their part of it, such as `reads` and `local`. Zeros are left out.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Counts(BTreeMap<&'static str, BTreeMap<String, f64>>);

/// The metrics at one moment. What belongs to no resource is under the empty name.
#[derive(Default)]
pub struct MetricsReading {
    pub counts: BTreeMap<String, Counts>,
    pub streams: BTreeMap<String, f64>,
    pub lag_seconds: f64,
}

impl Counts {
    pub fn get(&self, group: &str, part: &str) -> f64 {
        self.0.get(group).and_then(|parts| parts.get(part)).copied().unwrap_or_default()
    }

    pub fn total(&self, group: &str) -> f64 {
        self.0.get(group).map_or(0.0, |parts| parts.values().sum())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(group, part, count)| self.add(group, part, count));
    }

    /// What has been counted since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut new = Self::default();
        self.iter().for_each(|(group, part, count)| new.add(group, part, count - earlier.get(group, part)));
        new
    }

    fn add(&mut self, group: &'static str, part: &str, count: f64) {
        if count > 0.0 {
            *self.0.entry(group).or_default().entry(part.into()).or_default() += count;
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&'static str, &str, f64)> {
        self.0
            .iter()
            .flat_map(|(group, parts)| parts.iter().map(|(part, count)| (*group, part.as_str(), *count)))
    }
}

impl MetricsReading {
    /// `text` is in Prometheus's format.
    pub fn parse(text: &str) -> Self {
        let mut reading = Self::default();
        for (series, value) in text.lines().filter_map(|line| line.rsplit_once(' ')) {
            let Some(value) = value.parse::<f64>().ok().filter(|value| *value != 0.0) else { continue };
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let resource = || label(labels, "resource").unwrap_or_default();
            let group = GROUPS.iter().find(|(metric, suffix, ..)| name.strip_prefix(metric) == Some(suffix));
            if let Some((.., group, divider)) = group {
                let part = label(labels, divider);
                let counts = reading.counts.entry(resource()).or_default();
                counts.add(group, part.as_deref().unwrap_or(TOTAL), value);
            } else if name == names::STREAMS {
                reading.streams.insert(resource(), value);
            } else if name == names::FEED_LAG {
                reading.lag_seconds = value;
            }
        }
        reading
    }
}

/// The value of one of `labels`, which are written as `name="value",other="value"`.
fn label(mut labels: &str, wanted: &str) -> Option<String> {
    loop {
        let (name, rest) = labels.split_once("=\"")?;
        let (mut value, mut letters) = (String::new(), rest.chars());
        loop {
            match letters.next()? {
                '"' => break,
                '\\' => value.push(letters.next().map(|letter| if letter == 'n' { '\n' } else { letter })?),
                letter => value.push(letter),
            }
        }
        if name == wanted {
            return Some(value);
        }
        labels = letters.as_str().strip_prefix(',')?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tables_name_may_hold_anything() {
        let reading = MetricsReading::parse(
            r#"levee_invalidations_total{table="a \"b\",resource=\"x\\",resource="r"} 3"#,
        );
        assert_eq!(reading.counts["r"].get("invalidations", r#"a "b",resource="x\"#), 3.0);
    }
}
