//! `shapes` in `/status`: the reads that miss most and that cost Postgres most, each with its causes in words.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::cache::{Cache, LoadCause, ShapeReport};
use crate::feed::{DropCause, Feed};
use crate::registry::Registry;

/// This many are listed by each measure.
const WORST: usize = 10;

/// The most missed first. The worst of each resource is always among them. It searches the feed's history, so it may
/// take milliseconds.
pub fn report(cache: &Cache, feed: &Feed, registry: &Registry) -> Vec<Value> {
    let served: HashMap<_, _> = registry.iter().map(|it| (it.config.id, &it.config)).collect();
    let mut all = cache.shapes.report();
    all.retain(|shape| served.contains_key(&shape.resources[0]) && !shape.tally.causes.is_empty());
    all.sort_by_key(|shape| Reverse(shape.tally.postgres_time));
    let mut by_cost = Vec::from_iter(all.iter().enumerate());
    by_cost.sort_by_key(|(_, shape)| Reverse(shape.tally.misses()));

    let (mut seen, mut listed) = (BTreeSet::new(), Vec::new());
    for (rank_by_misses, (rank_by_cost, shape)) in by_cost.into_iter().enumerate() {
        let resource = served[&shape.resources[0]];
        if seen.insert(resource.id) || rank_by_misses.min(rank_by_cost) < WORST {
            let mut causes = Vec::from_iter(&shape.tally.causes);
            causes.sort_by_key(|(_, count)| Reverse(**count));
            let describe = |(cause, count): (&LoadCause, &u64)| {
                let (why, detail) = words(*cause, shape, feed);
                json!({ "why": why, "is_miss": cause.is_miss(), "count": count, "detail": detail })
            };
            listed.push(json!({
                "resource": resource.name,
                "shape": shape.outline.as_deref().map_or_else(|| format!("/{}/{{id}}", resource.name), String::from),
                "per_user": shape.is_per_user,
                "misses": shape.tally.misses(),
                "postgres_seconds": shape.tally.postgres_time.as_secs_f64(),
                "causes": Vec::from_iter(causes.into_iter().map(describe)),
            }));
        }
    }
    listed
}

/// The name of a cause, and what a newcomer needs to know of it.
fn words(cause: LoadCause, shape: &ShapeReport, feed: &Feed) -> (&'static str, String) {
    let (why, detail) = match cause {
        LoadCause::Changed => return ("changed", format!("It is dropped by {}.", changes(shape, feed))),
        LoadCause::Churning => {
            let detail = format!("It is reloaded in the background after {}.", changes(shape, feed));
            return ("churning", detail);
        }
        LoadCause::Unwatched | LoadCause::Outlived => {
            let detail = "It is kept only for feed.max_lag, as no trigger reports its changes";
            return ("unwatched", format!("{detail}: {}.", unwatched(shape, feed)));
        }
        LoadCause::Cold if shape.is_per_user => {
            ("cold", "It is new to this gateway. Each user or group has entries of their own.")
        }
        LoadCause::Cold if shape.outline.is_none() => {
            ("cold", "These ids are new to this gateway. If that lasts, clients seldom ask for one twice.")
        }
        LoadCause::Cold => {
            ("cold", "Its values are new to this gateway. If that lasts, clients seldom send the same twice.")
        }
        LoadCause::Evicted => ("evicted", "The cache is full, for lack of memory. Raise cache.local_size."),
        LoadCause::TooLarge => {
            ("too_large", "Its replies are too large to cache. Ask for less, or raise max_entry_size.")
        }
        LoadCause::Clock => ("clock", "Its SQL reads the clock, so its answer changes as time passes."),
        LoadCause::Uncaptured => ("uncaptured", "It has capture = false, so it is kept only for its ttl."),
        LoadCause::Unchecked => {
            ("unchecked", "Levee could not see changes to its tables, so it did not use the cache.")
        }
        LoadCause::Refused => ("refused", "Postgres refuses these requests, and a refusal is not cached."),
        LoadCause::Failed => (
            "failed",
            "Its loads fail. Look for an outage, a locked table, a missing index or too much load.",
        ),
        LoadCause::Expired => ("expired", "It is reloaded in the background when its ttl has passed."),
    };
    (why, detail.into())
}

fn changes(shape: &ShapeReport, feed: &Feed) -> String {
    let phrase = |cause: &DropCause| match cause {
        DropCause::Change { table, columns } if columns.is_empty() => {
            format!("inserts or deletes in {table}")
        }
        DropCause::Change { table, columns } => format!("updates of {table} ({})", columns.join(", ")),
        DropCause::ManyChanges { table } => format!("bulk changes to {table}"),
        DropCause::Purge => "purges".into(),
        DropCause::Reset => "a schema change, a TRUNCATE or a restart of Postgres".into(),
    };
    let phrases = Vec::from_iter(shape.drop_causes(feed).into_iter().map(phrase));
    if phrases.is_empty() { "changes that Levee no longer remembers".into() } else { phrases.join(", and ") }
}

fn unwatched(shape: &ShapeReport, feed: &Feed) -> String {
    let state = feed.state();
    let mut causes = shape.resources.iter().filter_map(|id| state.plan(*id)).flat_map(|plan| &plan.unwatched);
    causes.next().map_or("`levee explain` gives the reason".into(), ToString::to_string)
}
