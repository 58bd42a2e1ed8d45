//! Random SQL over `schema.sql`, and random changes to its tables. Every value is from 1 to 4 or NULL, so most
//! changes alter some answers and leave others alone.

use fastrand::Rng;

pub const VALUES: std::ops::RangeInclusive<u32> = 1..=4;

/// How many kinds there are of each part. A few numbers stand for the same kind, to make that more likely.
const STATEMENT_KINDS: usize = 9;
const VALUE_KINDS: usize = 24;
const CONDITION_KINDS: usize = 26;

pub struct Generator {
    pub rng: Rng,
    aliases: usize,
    /// The expressions that do not depend on a row, such as a parameter.
    known: Vec<&'static str>,
    /// The views and functions with the columns `a` and `b` that exist so far. `#` stands for an argument.
    pub defined: Vec<String>,
}

/// The integer columns that an expression can name.
type Columns = Vec<String>;

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), aliases: 0, known: Vec::new(), defined: Vec::new() }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("r{}", self.aliases)
    }

    /// A query with the integer columns `a` and `b`.
    pub fn view(&mut self) -> String {
        self.known.clear();
        self.rows(2, &Vec::new())
    }

    /// The same, with the parameter `p`.
    pub fn function(&mut self) -> String {
        self.known = vec!["p"];
        self.rows(2, &Vec::new())
    }

    /// The same as the body of a PL/pgSQL function, whose variables may be set once or again.
    pub fn procedural(&mut self) -> String {
        self.known = vec!["p", "v", "v"];
        let (kind, query) = (self.rng.usize(..STATEMENT_KINDS), self.rows(1, &Vec::new()));
        self.statements(kind, &query)
    }

    /// Bodies of small functions, each with its language and one of the riskier kinds of part. In a large function, a
    /// table-wide mention often hides that another is pinned wrongly.
    pub fn one_of_each_kind(&mut self) -> Vec<(&'static str, String)> {
        let (own, mut bodies) = (vec!["r.id".to_owned(), "r.x".to_owned()], Vec::new());
        let select = |value: &str, test: &str| {
            format!("SELECT r.id AS a, {value}::int AS b FROM other.b r WHERE {test}")
        };
        self.known = vec!["p"];
        for kind in [4, 6, 8, 10, 11, 12, 13, 14, 15, 18] {
            bodies.push(("sql", select(&self.value_of_kind(kind, 1, &own), "r.id = p")));
        }
        for kind in [1, 2, 13, 16, 17, 18, 19, 20, 21, 22, 23, 24] {
            bodies.push(("sql", select("r.x", &self.condition_of_kind(kind, 1, &own, &Vec::new()))));
        }
        for kind in ["LEFT", "RIGHT", "FULL"] {
            let on = format!("m.g = r.x AND {} = p", if kind == "RIGHT" { "m.u" } else { "r.id" });
            bodies.push(("sql", format!("SELECT r.id AS a, m.x AS b FROM b r {kind} JOIN m ON {on}")));
        }
        bodies.push(("sql", "SELECT id AS a, x AS b FROM t WHERE k::int = p".into()));
        for kind in 0..STATEMENT_KINDS {
            let test = if [0, 4].contains(&kind) { "r.id = p" } else { "r.id = v" };
            bodies.push(("plpgsql", self.statements(kind, &select("r.x", test))));
        }
        bodies
    }

    fn statements(&mut self, kind: usize, query: &str) -> String {
        self.known = vec!["p"];
        let (first, second) = (self.known_value(), self.rng.u32(VALUES));
        let query = format!("RETURN QUERY {query};");
        let (start, statements) = match kind {
            0 => (first.as_str(), format!("p := p % 4 + 1; {query}")),
            1 => (first.as_str(), format!("IF p > 2 THEN v := {second}; END IF; {query}")),
            2 => (first.as_str(), format!("FOR i IN 1..2 LOOP {query} v := {second}; END LOOP;")),
            3 => {
                (first.as_str(), format!("DECLARE p int := {second}; v int := {second}; BEGIN {query} END;"))
            }
            4 => (first.as_str(), format!("SELECT x INTO p FROM b WHERE id = p; {query}")),
            5 => (first.as_str(), format!("FOR v IN SELECT {second} LOOP {query} END LOOP;")),
            6 => ("", format!("SELECT g INTO v FROM t WHERE id = p; {query}")),
            7 => {
                // Postgres sums the rows before it filters the groups, so a row outside the filter can fail it.
                let failing = "WITH c AS MATERIALIZED (SELECT g, sum(1 / (x - 1)) FROM t GROUP BY g)";
                let handler = "EXCEPTION WHEN OTHERS THEN RETURN QUERY SELECT -1, -1";
                ("", format!("RETURN QUERY {failing} SELECT g, 0 FROM c WHERE g = p; {handler};"))
            }
            _ => (first.as_str(), query),
        };
        format!("DECLARE v int {} {start}; BEGIN {statements} END", if start.is_empty() { "" } else { ":=" })
    }

    fn rows(&mut self, depth: usize, outer: &Columns) -> String {
        if depth == 0 || self.rng.usize(..5) < 3 {
            return self.select(depth, outer);
        }
        let (inner, s) = (self.rows(depth - 1, outer), self.alias());
        let (from, known) = (format!("FROM ({inner}) {s}"), self.known_value());
        match self.rng.usize(..11) {
            0 | 1 => format!("SELECT a, b {from} ORDER BY b DESC, a LIMIT {}", self.rng.usize(1..3)),
            2 => format!("SELECT a, rank() OVER (ORDER BY b)::int AS b {from}"),
            3 => format!("SELECT DISTINCT ON (b) a, b {from} ORDER BY b, a"),
            4 => format!("SELECT a, sum(b)::int AS b {from} GROUP BY {}", self.pick(&["a", "ROLLUP (a)"])),
            5 => format!("SELECT max(a) AS a, b {from} GROUP BY b"),
            6 => format!(
                "WITH c AS ({inner}) SELECT a, (SELECT sum(b) FROM c)::int AS b FROM c WHERE a = {known}"
            ),
            7 => format!(
                "WITH RECURSIVE up AS (({inner}) UNION SELECT t.id, up.b FROM t JOIN up ON t.g = up.a) SELECT a, b FROM up"
            ),
            _ => {
                let operation = self.pick(&["UNION ALL", "UNION", "EXCEPT", "INTERSECT"]);
                format!("({inner}) {operation} ({})", self.select(0, outer))
            }
        }
    }

    fn select(&mut self, depth: usize, outer: &Columns) -> String {
        let (mut from, mut own) = self.item(depth, &Vec::new());
        for _ in 0..self.pick(&[0, 0, 1, 1, 2]).min(depth) {
            let (item, more) = self.item(depth, &Vec::new());
            let (kind, mut on) = (self.pick(&["", "", "LEFT", "LEFT", "RIGHT", "FULL"]), self.pick(&own));
            on += &format!(" = {}", self.pick(&more));
            own.extend(more);
            if self.rng.bool() {
                on += &format!(" AND {} = {}", self.pick(&own), self.known_value());
            }
            from += &format!(" {kind} JOIN {item} ON {on}");
        }
        let is_filtered = !self.known.is_empty() || !outer.is_empty() || self.rng.bool();
        let test = if is_filtered { self.condition(depth + 1, &own, outer) } else { "true".into() };
        format!(
            "SELECT {}::int AS a, {}::int AS b FROM {from} WHERE {test}",
            self.pick(&own),
            self.value(depth, &own)
        )
    }

    fn item(&mut self, depth: usize, outer: &Columns) -> (String, Columns) {
        let (source, names): (_, &[_]) = match self.rng.usize(..if depth == 0 { 7 } else { 12 }) {
            0..3 => ("t".into(), &["id", "g", "x"]),
            3..6 => ("m".into(), &["u", "g", "x"]),
            6 => ("b".into(), &["id", "x"]),
            7 => (format!("{}({})", "first_in", self.known_value()), &["id", "g"]),
            8 if !self.defined.is_empty() => {
                let defined = self.defined[self.rng.usize(..self.defined.len().min(8))].clone();
                (defined.replace('#', &self.known_value()), &["a", "b"])
            }
            _ => (format!("({})", self.rows(depth - 1, outer)), &["a", "b"]),
        };
        let alias = self.alias();
        (format!("{source} {alias}"), names.iter().map(|name| format!("{alias}.{name}")).collect())
    }

    fn known_value(&mut self) -> String {
        match self.rng.usize(..8) {
            _ if self.known.is_empty() => self.rng.u32(VALUES).to_string(),
            0 => self.rng.u32(VALUES).to_string(),
            1 => format!("({} + 1)", self.pick(&self.known.clone())),
            _ => self.pick(&self.known.clone()).into(),
        }
    }

    fn value(&mut self, depth: usize, own: &Columns) -> String {
        let kind = self.rng.usize(..if depth == 0 { 1 } else { VALUE_KINDS });
        self.value_of_kind(kind, depth, own)
    }

    fn value_of_kind(&mut self, kind: usize, depth: usize, own: &Columns) -> String {
        let column = self.pick(own);
        match kind {
            1..4 => format!("(SELECT sum(b) FROM ({}) {})", self.rows(depth - 1, own), self.alias()),
            4 => format!("({column} IN (SELECT g FROM m WHERE x = {}))", self.known_value()),
            5 => format!("({})", self.condition(0, own, &Vec::new())),
            6..8 => format!("{}({column}::int)", self.pick(&["x_of", "twice", "elsewhere"])),
            8..10 => format!("shadowed({})", self.known_value()),
            10 => self.pick(&["twice('1')", "defaulted()"]).into(),
            18 => format!("(1 <+> {})", self.known_value()),
            11 => format!("(SELECT sum_of_b(n) FROM (VALUES ({column}::int)) AS one (n))"),
            // The parser cannot read this, so only the scan of words finds its table.
            12 => format!("(SELECT count(*) FROM b WHERE x = {column} NOTNULL AND x > 2)"),
            13 => format!("(SELECT length(to_json(b)::text) FROM b WHERE id = {column})"),
            14 => format!(
                "(SELECT sum(b.x) FROM wide JOIN b ON b.id = wide.x WHERE wide.g = {})",
                self.known_value()
            ),
            15..18 => {
                let (sign, clock) =
                    (self.pick(&["<", ">="]), self.pick(&["now()", "now() - interval '1 hour'"]));
                format!("(SELECT count(*) FROM t WHERE g = {column} AND at {sign} {clock})")
            }
            _ => column,
        }
    }

    fn condition(&mut self, depth: usize, own: &Columns, outer: &Columns) -> String {
        let kind = self.rng.usize(..if depth == 0 { 10 } else { CONDITION_KINDS });
        self.condition_of_kind(kind, depth, own, outer)
    }

    fn condition_of_kind(&mut self, kind: usize, depth: usize, own: &Columns, outer: &Columns) -> String {
        let column = self.pick(own);
        let other = if !outer.is_empty() && self.rng.bool() { self.pick(outer) } else { self.known_value() };
        let subquery = |this: &mut Self, outer: &Columns| {
            format!("FROM ({}) {}", this.rows(depth.saturating_sub(2), outer), this.alias())
        };
        match kind {
            0 => format!("{column} IN ({other}, {})", self.rng.u32(VALUES)),
            1 => format!("{column} = ANY (ARRAY[{other}, 2]) AND {} = 2", self.pick(own)),
            2 => format!("{column} = {}.0", self.rng.u32(VALUES)),
            3 => format!("{column} {} {other}", self.pick(&["<", "<>"])),
            10..13 => format!(
                "({} AND {})",
                self.condition(depth - 1, own, outer),
                self.condition(depth - 1, own, outer)
            ),
            13..16 => format!(
                "({} OR {})",
                self.condition(depth - 1, own, outer),
                self.condition(depth - 1, own, outer)
            ),
            16 => format!(
                "({}) {}",
                self.condition(0, own, outer),
                self.pick(&["IS NOT TRUE", "IS NULL", "IS TRUE"])
            ),
            17 => format!("{column} IN (SELECT a {})", subquery(self, &Vec::new())),
            18 => format!("{column} = {other} AND {} NOT IN (SELECT g FROM m WHERE u = 2)", self.pick(own)),
            19 => format!("NOT EXISTS (SELECT FROM m WHERE g = {column} AND u = {other})"),
            20 => format!("EXISTS (SELECT count(*) FROM m WHERE g = {column} AND u = {other})"),
            24 => format!("EXISTS (SELECT FROM m WHERE g = {column} AND u = {other})"),
            21 => format!("{column} = {other} AND EXISTS (SELECT {})", subquery(self, own)),
            22 => format!("{column} IN (SELECT x FROM t WHERE k ~ '^\\d+$' AND {})", self.text_test(&other)),
            23 => {
                let (name, letter) = (self.pick(&["k", "c"]), self.pick(&["'a'", "'A'"]));
                format!("{column} IN (SELECT x FROM m WHERE {name} = {letter})")
            }
            _ => format!("{column} = {other}"),
        }
    }

    fn text_test(&mut self, other: &str) -> String {
        if self.rng.bool() { format!("k::int = {other}") } else { format!("k = {other}::text") }
    }

    /// One insert, delete, or update of one column.
    pub fn change(&mut self) -> String {
        let (table, columns): (_, &[_]) = self.pick(&[
            ("t", &["id", "g", "x", "k", "at"][..]),
            ("t", &["id", "g", "x", "k", "at"]),
            ("m", &["u", "g", "x", "k", "c"]),
            ("m", &["u", "g", "x", "k", "c"]),
            ("b", &["id", "x"]),
            ("other.b", &["id", "x"]),
        ]);
        let some_row = format!(
            "ctid = (SELECT ctid FROM {table} ORDER BY md5(ctid::text || {}) LIMIT 1)",
            self.rng.u32(..)
        );
        match self.rng.usize(..6) {
            0 | 1 => self.insert(table, columns),
            2 => format!("DELETE FROM {table} WHERE {some_row}"),
            _ => {
                let column = self.pick(&columns[usize::from(table != "m")..]);
                format!("UPDATE {table} SET {column} = {} WHERE {some_row}", self.stored(table, column))
            }
        }
    }

    pub fn insert(&mut self, table: &str, columns: &[&str]) -> String {
        let values: Vec<_> = columns.iter().map(|column| self.stored(table, column)).collect();
        format!(
            "INSERT INTO {table} ({}) VALUES ({}) ON CONFLICT DO NOTHING",
            columns.join(", "),
            values.join(", ")
        )
    }

    fn stored(&mut self, table: &str, column: &str) -> String {
        match (table, column) {
            (_, "id") => self.rng.u32(1..=5).to_string(),
            _ if self.rng.usize(..8) == 0 => "NULL".into(),
            ("t", "k") => format!("'{}{}'", self.pick(&["", "0"]), self.rng.u32(VALUES)),
            (_, "k" | "c") => self.pick(&["'a'", "'A'", "'a '", "'b'"]).into(),
            (_, "at") => {
                format!("now() + interval '{} ms' - interval '{} h'", self.rng.u32(..1500), self.rng.u32(..2))
            }
            _ => self.rng.u32(VALUES).to_string(),
        }
    }
}
