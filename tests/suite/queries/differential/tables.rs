//! The tables of the differential test, and random writes to them. Each column has few values, so that
//! filters match and changes collide.

use fastrand::Rng;

use crate::harness::Config;

pub struct Table {
    pub name: &'static str,
    /// The first is the key.
    pub columns: &'static [Column],
    /// The resource's `where`.
    pub condition: &'static str,
    pub links: &'static [Link],
}

pub struct Column {
    pub name: &'static str,
    pub definition: &'static str,
    /// With `|` between them.
    values: &'static str,
}

pub struct Link {
    pub table: &'static str,
    /// Holds for a row of that table, where `#` is the parent's row.
    pub condition: &'static str,
    pub is_to_one: bool,
}

const fn column(name: &'static str, definition: &'static str, values: &'static str) -> Column {
    Column { name, definition, values }
}

const fn link(table: &'static str, condition: &'static str, is_to_one: bool) -> Link {
    Link { table, condition, is_to_one }
}

const BRANDS: &str = "1|2|3|4|5";
const ITEMS: &str = "1|2|3|4|5|6|7|8|9|10|11|12|13|14|15|16|17|18|19|20|21|22|23|24";
const HANDLES: &str = "ann|Ann|b/o%b|c, d|é";
const NAMES: &str = "|red cat|Red Cats|cat, red|blue (dog)|50% \"off\"|a\\b|null";

pub const TABLES: &[Table] = &[
    Table {
        name: "items",
        columns: &[
            column("id", "bigint PRIMARY KEY", ITEMS),
            column("brand", "int REFERENCES brands ON DELETE SET NULL ON UPDATE CASCADE", BRANDS),
            column("category", "smallint", "-1|0|7"),
            column("name", "text", NAMES),
            column("code", "char(3)", "|a|a |ab/"),
            column("mail", "citext", "a@x|A@X|b@x"),
            column("price", "numeric", "5|5.0|0.5|-20|1e2"),
            column("weight", "real", "0.1|2|NaN"),
            column("sale", "boolean", "true|false"),
            column("size", "size", "small|medium|large"),
            column("day", "date", "2024-02-29|2024-03-01|infinity"),
            column(
                "seen",
                "timestamptz",
                "2024-03-01T10:00:00Z|2024-03-01T12:00:00+02:00|2024-03-01T10:00:00.5Z",
            ),
            column(
                "token",
                "uuid",
                "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|B0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
            ),
            column("labels", "text[]", "{}|{a}|{a,b}|{\"b,c\",a}"),
            column("details", "jsonb", r#"{}|{"a": 1}|{"a": 1.0, "b": [2]}|[1]|{"a": "red"}"#),
            column("span", "int4range", "[1,3)|[3,5)|[2,9]|empty"),
            column("words", "tsvector", "red:1 cat:2|cat:1 red:2|dog:1"),
        ],
        condition: "weight IS DISTINCT FROM 2",
        links: &[
            link("brands", "id = #.brand", true),
            link("reviews", "item = #.id", false),
            link("people", "handle IN (SELECT person FROM likes WHERE liked = #.id)", false),
        ],
    },
    Table {
        name: "reviews",
        columns: &[
            column("id", "int PRIMARY KEY", ITEMS),
            column("item", "int REFERENCES items ON DELETE CASCADE ON UPDATE CASCADE", "1|2|3|4|5|6|7|8"),
            column("author", "text REFERENCES people ON DELETE SET NULL ON UPDATE CASCADE", HANDLES),
            column("stars", "int", "1|2|3"),
        ],
        condition: "true",
        links: &[link("items", "id = #.item", true), link("people", "handle = #.author", true)],
    },
    Table {
        name: "brands",
        columns: &[column("id", "int PRIMARY KEY", BRANDS), column("name", "varchar(20)", NAMES)],
        condition: "true",
        links: &[link("items", "brand = #.id", false)],
    },
    Table {
        name: "people",
        columns: &[column("handle", "text PRIMARY KEY", HANDLES), column("name", "text", NAMES)],
        condition: "name IS DISTINCT FROM ''",
        links: &[
            link("reviews", "author = #.handle", false),
            link("items", "id IN (SELECT liked FROM likes WHERE person = #.handle)", false),
        ],
    },
];

pub fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Table {
    /// Those with more rows come more often.
    pub fn random(rng: &mut Rng) -> &'static Self {
        &TABLES[*pick(rng, &[0, 0, 0, 0, 1, 1, 2, 3])]
    }

    pub fn named(name: &str) -> &'static Self {
        TABLES.iter().find(|table| table.name == name).unwrap()
    }

    pub fn key(&self) -> &Column {
        &self.columns[0]
    }

    /// The first few come more often, so that queries and writes meet in them.
    pub fn random_column(&self, rng: &mut Rng) -> &'static Column {
        let most = if rng.bool() { self.columns.len().min(4) } else { self.columns.len() };
        pick(rng, &self.columns[..most])
    }

    fn insert(&self, rng: &mut Rng, key: &str) -> String {
        let values: Vec<_> = self.columns[1..].iter().map(|column| column.value_or_null(rng)).collect();
        format!("INSERT INTO {} VALUES ({}, {})", self.name, literal(key), values.join(", "))
    }
}

impl Column {
    pub fn value(&self, rng: &mut Rng) -> &'static str {
        let values: Vec<_> = self.values.split('|').collect();
        values[rng.usize(..values.len())]
    }

    fn value_or_null(&self, rng: &mut Rng) -> String {
        if rng.u8(..7) == 0 { "NULL".into() } else { literal(self.value(rng)) }
    }
}

/// A statement that does nothing if it would break a constraint.
fn attempt(statement: &str) -> String {
    format!("DO $$ BEGIN {statement}; EXCEPTION WHEN integrity_constraint_violation THEN NULL; END $$")
}

/// The tables, with a row for most keys.
pub fn schema(rng: &mut Rng) -> String {
    let mut script =
        vec!["CREATE EXTENSION citext; CREATE TYPE size AS ENUM ('small', 'medium', 'large')".to_owned()];
    script.push("SET TimeZone = 'UTC'; SET client_encoding = 'UTF8'".into());
    for table in ["people", "brands", "items", "reviews"].map(Table::named) {
        let columns: Vec<_> =
            table.columns.iter().map(|column| format!("{} {}", column.name, column.definition)).collect();
        script.push(format!("CREATE TABLE {} ({})", table.name, columns.join(", ")));
        let keys: Vec<_> = table.key().values.split('|').collect();
        script.extend(keys[..keys.len() * 4 / 5].iter().map(|key| attempt(&table.insert(rng, key))));
    }
    script.push(
        "CREATE TABLE likes (
             person text REFERENCES people ON DELETE CASCADE ON UPDATE CASCADE,
             liked bigint REFERENCES items ON DELETE CASCADE ON UPDATE CASCADE, PRIMARY KEY (person, liked)
         )"
        .into(),
    );
    script.extend((0..30).map(|_| toggle_like(rng)));
    script.join(";")
}

/// Adds a row to the join table, or takes it out.
fn toggle_like(rng: &mut Rng) -> String {
    let [person, item] = ["people", "items"].map(|name| literal(Table::named(name).key().value(rng)));
    attempt(&format!(
        "DELETE FROM likes WHERE (person, liked) = ({person}, {item});
         IF NOT FOUND THEN INSERT INTO likes VALUES ({person}, {item}); END IF"
    ))
}

/// Each table is served whole, and may be filtered and sorted by every column.
pub fn resources(config: Config) -> Config {
    let config = config.with(
        "[resources.likes]\nread = 'public'\nkey = ['person', 'liked']\ncolumns = '*'\nembed_only = true
         embed = ['items', 'people']",
    );
    TABLES.iter().fold(config, |config, table| {
        let columns: Vec<_> = table.columns.iter().map(|column| column.name).collect();
        let through = |link: &Link| if link.condition.contains("likes") { "likes" } else { link.table };
        let embed: Vec<_> = table.links.iter().map(through).collect();
        config.with(&format!(
            "[resources.{}]\nread = 'public'\ncount = true\nkey = {:?}\nwhere = {:?}
             columns = {columns:?}\nfilter = {columns:?}\nsort = {columns:?}\nembed = {embed:?}",
            table.name,
            table.key().name,
            table.condition
        ))
    })
}

pub fn random_write(rng: &mut Rng) -> String {
    let table = Table::random(rng);
    let (name, key) = (table.name, table.key().value(rng));
    let (changed, chosen) = (table.random_column(rng), table.random_column(rng));
    let update = format!("UPDATE {name} SET {} = {}", changed.name, changed.value_or_null(rng));
    match rng.u8(..14) {
        12 | 13 => toggle_like(rng),
        0 => attempt(&format!("DELETE FROM {name} WHERE {} = {}", table.key().name, literal(key))),
        // Most keys are taken, so it tries several.
        1 | 2 => {
            [(); 4].map(|()| table.key().value(rng)).map(|key| attempt(&table.insert(rng, key))).join(";")
        }
        3 => attempt(&format!("{update} WHERE {} = {}", chosen.name, literal(chosen.value(rng)))),
        _ => update_of(rng, table, changed),
    }
}

/// Changes `column`, and no other, in one row.
pub fn update_of(rng: &mut Rng, table: &Table, column: &Column) -> String {
    let (value, key) = (column.value_or_null(rng), literal(table.key().value(rng)));
    attempt(&format!(
        "UPDATE {} SET {} = {value} WHERE {} = {key}",
        table.name,
        column.name,
        table.key().name
    ))
}
