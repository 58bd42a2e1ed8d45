//! The rows in play: products, and the shelves that they stand on. No shelf has the id of a product, so an id
//! names one history.

use std::fmt;
use std::ops::RangeInclusive;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// The ids of products are 1 to this.
pub const ROWS: u64 = 400;
pub const SHELVES: RangeInclusive<u64> = ROWS + 1..=LAST_ID;
pub const LAST_ID: u64 = ROWS + 40;
pub const WEIGHTS: u8 = 30;

/// Half of all reads and writes go to this many rows, so that they race. The other rows rest for
/// long enough that a missed change outlives the bound.
const HOT_ROWS: u64 = 24;
/// Hot rows keep to these, so that the lists of the other shelves rest too.
const HOT_SHELVES: RangeInclusive<u64> = ROWS + 1..=ROWS + 4;

/// The columns that decide which lists a product is in, and where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub shelf_id: Option<u64>,
    pub weight: u8,
    pub is_active: bool,
}

pub fn is_shelf(id: u64) -> bool {
    SHELVES.contains(&id)
}

pub fn table(id: u64) -> &'static str {
    if is_shelf(id) { "shelves" } else { "products" }
}

pub fn pick_row(rng: &mut Rng) -> u64 {
    if rng.bool() { rng.u64(1..=HOT_ROWS) } else { rng.u64(1..=ROWS) }
}

/// Adds the shelves and the columns of a [`Place`] to the suite's fixture.
pub fn create() -> String {
    format!(
        "CREATE TABLE shelves (id bigint PRIMARY KEY, name text NOT NULL);
         INSERT INTO shelves SELECT generate_series({ROWS} + 1, {LAST_ID}), 'v0';
         ALTER TABLE products ADD shelf_id bigint REFERENCES shelves, ADD weight integer NOT NULL DEFAULT 0,
             ADD is_active boolean NOT NULL DEFAULT true;
         {CREATE_VIEW}; {CREATE_FUNCTION}; {}",
        spread()
    )
}

/// It stands in the way of a change to the type of a product's name.
pub const CREATE_VIEW: &str = "CREATE VIEW shelved AS
    SELECT p.id, p.name, shelf_id, weight, is_active, to_json(s) AS shelf
    FROM products p LEFT JOIN shelves s ON s.id = p.shelf_id";

const CREATE_FUNCTION: &str = "CREATE FUNCTION on_shelf(wanted bigint)
    RETURNS TABLE (id bigint, name text, shelf_id bigint, weight integer, is_active boolean, shelf json)
    STABLE LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT * FROM shelved s WHERE s.shelf_id = wanted; END'";

/// A statement that spreads the products over the shelves.
pub fn spread() -> String {
    let (hot, all) = (HOT_SHELVES.count(), SHELVES.count());
    format!(
        "UPDATE products SET weight = id * 7 % {WEIGHTS},
             shelf_id = {ROWS} + 1 + id / 2 % CASE WHEN id <= {HOT_ROWS} THEN {hot} ELSE {all} END"
    )
}

impl Place {
    /// Where a write puts the product `id`. It changes at most one column, so that no change hides a missed one.
    pub fn next(mut self, id: u64, rng: &mut Rng) -> Self {
        let shelf = rng.u64(if id <= HOT_ROWS { HOT_SHELVES } else { SHELVES });
        match rng.u8(..20) {
            _ if is_shelf(id) => {}
            0 => self.shelf_id = None,
            1..3 => self.shelf_id = Some(shelf),
            3..9 => self.weight = rng.u8(..WEIGHTS),
            9..13 => self.is_active = !self.is_active,
            _ if self.shelf_id.is_none() => self.shelf_id = Some(shelf),
            _ => {}
        }
        self
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shelf = self.shelf_id.map_or("no shelf".into(), |id| format!("shelf {id}"));
        write!(f, "({shelf}, weight {}, {})", self.weight, if self.is_active { "active" } else { "inactive" })
    }
}
