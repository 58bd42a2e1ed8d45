//! How much work is sent side by side, by how far away Postgres is.
//!
//! A query holds its connection for a whole round trip, however little Postgres has to do. So a pool that keeps a near
//! Postgres busy leaves a distant one idle, and refuses lists. An inspection is some twenty queries in a row. Rows and
//! writes need no such rule, as they go in batches.

use std::time::Duration;

use crate::config::Config;

const STEP: Duration = Duration::from_millis(20);
const MOST_STEPS: u128 = 4;

/// How many times as much work is under way at once as for a Postgres nearby.
pub fn factor(round_trip: Duration) -> usize {
    1 + (round_trip.as_millis() / STEP.as_millis()).min(MOST_STEPS) as usize
}

/// `database.query_pool_size` if that is set, and otherwise its default at this `round_trip`.
pub fn query_pool_size(config: &Config, round_trip: Duration) -> usize {
    let size = config.database.query_pool_size;
    if config.given.has("database.query_pool_size") { size } else { size * factor(round_trip) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_grows_with_distance_and_only_so_far() {
        let sizes = |toml: &str| {
            let config =
                Config::parse(&format!("database.url = 'postgres://host/shop'\n{toml}"), []).unwrap();
            [0, 19, 20, 79, 80, 5000].map(|millis| query_pool_size(&config, Duration::from_millis(millis)))
        };
        assert_eq!(sizes(""), [6, 6, 12, 24, 30, 30]);
        assert_eq!(sizes("database.query_pool_size = 6"), [6; 6]);
    }
}
