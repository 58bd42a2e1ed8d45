//! What SQL depends on: views, functions and the clock.

mod clock;
mod functions;
mod generator;
mod lookups;
mod plans;
pub mod random;
mod traps;
mod unwatched;
mod views;

use crate::harness::*;

const SCHEMA: &str = include_str!("schema.sql");

const SHOP: &str = "
    CREATE TABLE brands (id int PRIMARY KEY, name text); INSERT INTO brands VALUES (1, 'acme'), (2, 'apex'), (3, 'zeta');
    ALTER TABLE products ADD brand int REFERENCES brands, ADD category int;
    UPDATE products SET brand = 1 + id % 2, category = (id - 1) / 100;
    CREATE TABLE reviews (id serial PRIMARY KEY, product bigint REFERENCES products, stars int);
    INSERT INTO reviews (product, stars) VALUES (1, 5), (1, 3), (2, 4);
    CREATE VIEW things AS
    SELECT p.id, p.name, p.category, p.price, b.name AS brand, r.stars
    FROM products p JOIN brands b ON b.id = p.brand
    LEFT JOIN (SELECT product, sum(stars) AS stars FROM reviews GROUP BY product) r ON r.product = p.id";

fn shop(world: World) -> World {
    world.sql(SHOP);
    world
}

/// A config that serves only these resources.
fn only(world: &World, resources: &str) -> Config {
    world.config().without("resources").with(resources)
}

/// Caches each of `paths`, commits `change`, and gives those that it has dropped.
#[track_caller]
fn dropped<'a>(world: &World, levee: &Levee, paths: &[&'a str], change: &str) -> Vec<&'a str> {
    let is_cached = |path: &&str| matches!(levee.strict(path).source(), Source::Local);
    eventually("all are cached", || paths.iter().all(is_cached));
    world.sql(change);
    paths.iter().copied().filter(|path| !is_cached(path)).collect()
}
