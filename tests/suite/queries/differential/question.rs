//! One random query, written twice: as a request, and as plain SQL that shares nothing with Levee's.

use fastrand::Rng;

use super::tables::{Column, Link, Table, literal, pick};
use crate::harness::*;
use crate::queries::{counted, escaped, quoted};

pub struct Question {
    pub path: String,
    is_counted: bool,
    /// Gives the JSON that [`Self::read`] must make of the reply.
    pub sql: String,
    /// The columns that its filters read.
    pub tested: Vec<(&'static Table, &'static Column)>,
}

struct Writer<'a> {
    rng: &'a mut Rng,
    parameters: Vec<String>,
    tested: Vec<(&'static Table, &'static Column)>,
    /// How many more it may embed.
    embeddings: usize,
}

/// The items for the rows of one table.
#[derive(Default)]
struct Selection {
    items: Vec<String>,
    /// The names and values of its JSON object, as SQL.
    members: Vec<String>,
    /// An `AND` for each embedding that filters them.
    conditions: String,
    /// The embedded columns that they can be sorted by, each with its SQL.
    sorts: Vec<(String, String)>,
}

/// Paths into `details` and `labels`, each with its SQL and some values to compare it with.
const PATHS: [(&str, &str, &[&str]); 5] = [
    ("details->a", "details->'a'", &["1", "\"red\""]),
    ("details->>a", "details->>'a'", &["1", "1.0", "red"]),
    ("details->b->>0", "details->'b'->>0", &["2"]),
    ("details->-1", "details->-1", &["1"]),
    ("labels->>1", "labels[2]", &["a", "b"]),
];

/// A condition on one column.
struct Test {
    /// The column, or a path into it.
    name: &'static str,
    /// Such as `not.eq`.
    operator: String,
    operand: String,
    sql: String,
}

impl Question {
    pub fn random(rng: &mut Rng) -> Self {
        let table = Table::random(rng);
        let (name, key, form, is_counted) = (table.name, table.key(), rng.u8(..8), rng.u8(..3) == 0);
        let keys = [(); 3].map(|()| key.value(rng));
        let mut writer = Writer { rng, parameters: Vec::new(), tested: Vec::new(), embeddings: 5 };
        let selection = writer.selection(table, "", 0, form > 1);
        let object = selection.object();
        writer.add("select", &selection.items.join(","));
        let rows = format!("FROM {name} t0 WHERE {}{}", table.condition, selection.conditions);
        let row = |id: &str| format!("(SELECT {object} {rows} AND {} = {})", key.name, literal(id));
        let (start, body, count) = match form {
            0 => (format!("/{name}/{}?", escaped(keys[0])), row(keys[0]), None),
            1 => {
                let start = format!("/{name}?ids={}&", keys.map(escaped).join(","));
                (start, format!("jsonb_build_array({})", keys.map(row).join(", ")), None)
            }
            _ => {
                let rows = rows + &writer.filters(table, "", 2);
                let body = format!(
                    "to_jsonb(ARRAY(SELECT {object} {rows} {}))",
                    writer.page(table, "", &selection.sorts, true)
                );
                (format!("/{name}?"), body, is_counted.then(|| format!("(SELECT count(*) {rows})")))
            }
        };
        writer.rng.shuffle(&mut writer.parameters);
        Self {
            path: start + &writer.parameters.join("&"),
            is_counted: count.is_some(),
            tested: writer.tested,
            sql: format!("SELECT jsonb_build_array({body}, {})", count.as_deref().unwrap_or("NULL")),
        }
    }

    pub fn request(&self) -> Request {
        if self.is_counted { counted(&self.path) } else { Request::get(&self.path) }
    }

    /// The body and the count.
    pub fn read(&self, reply: &Reply) -> Value {
        let total =
            reply.header("content-range").and_then(|range| range.split_once('/')?.1.parse::<u64>().ok());
        match reply.status {
            404 => json!([null, total]),
            416 => json!([[], total]),
            _ => json!([reply.json(), total]),
        }
    }
}

impl Selection {
    fn object(&self) -> String {
        format!("jsonb_build_object({})", self.members.join(", "))
    }
}

impl Writer<'_> {
    fn add(&mut self, name: &str, value: &str) {
        self.parameters.push(format!("{}={}", name.replace('>', "%3E"), escaped(value)));
    }

    /// What is selected of the row `t{depth}`. `prefix` addresses it in parameters, if it `takes_filters`.
    fn selection(
        &mut self,
        table: &'static Table,
        prefix: &str,
        depth: usize,
        takes_filters: bool,
    ) -> Selection {
        let mut selection = Selection::default();
        if depth == 0 || self.rng.u8(..5) > 0 {
            self.add_columns(&mut selection, table, depth);
        }
        for link in table.links {
            if depth < 4 && self.embeddings > 0 && self.rng.u8(..5) < 2 {
                self.embeddings -= 1;
                self.embed(&mut selection, link, (prefix, depth), takes_filters);
            }
        }
        selection
    }

    fn add_columns(&mut self, Selection { items, members, .. }: &mut Selection, table: &Table, depth: usize) {
        if self.rng.u8(..3) == 0 {
            items.push("*".to_owned());
            members.extend(table.columns.iter().map(|column| format!("'{0}', t{depth}.{0}", column.name)));
        }
        if table.name == "items" && self.rng.u8(..3) == 0 {
            let (path, sql, _) = pick(self.rng, &PATHS);
            items.push(format!("part:{path}"));
            members.push(format!("'part', t{depth}.{sql}"));
        }
        for nth in 0..self.rng.usize(1..=2) {
            let column = table.random_column(self.rng).name;
            let alias = if self.rng.bool() { column.into() } else { format!("c{nth}") };
            items.push(if alias == column { column.into() } else { format!("{alias}:{column}") });
            members.push(format!("'{alias}', t{depth}.{column}"));
        }
    }

    fn embed(
        &mut self,
        parent: &mut Selection,
        link: &Link,
        (prefix, depth): (&str, usize),
        takes_filters: bool,
    ) {
        let (table, name, own_prefix) =
            (Table::named(link.table), link.table, format!("{prefix}{}.", link.table));
        let mut own = self.selection(table, &own_prefix, depth + 1, true);
        let rows = format!(
            "FROM {name} t{} WHERE {} AND {}{}{}",
            depth + 1,
            table.condition,
            link.condition.replace('#', &format!("t{depth}")),
            own.conditions,
            self.filters(table, &own_prefix, 1)
        );
        let kind = self.rng.u8(..if takes_filters { 8 } else { 6 });
        let (hint, test) = match kind {
            0..3 => (*pick(self.rng, &["", "!left"]), None),
            3..6 => ("!inner", Some("")),
            _ => ("", Some(if kind == 6 { "" } else { "NOT" })),
        };
        if kind >= 6 {
            self.add(&format!("{prefix}{name}"), if kind == 6 { "not.is.null" } else { "is.null" });
        }
        parent.conditions.extend(test.map(|not| format!(" AND {not} EXISTS (SELECT {rows})")));
        if link.is_to_one && !own.members.is_empty() {
            let column = table.random_column(self.rng);
            self.tested.push((table, column));
            own.items.push(format!("sorted:{}", column.name));
            own.members.push(format!("'sorted', {}", column.name));
            parent.sorts.push((format!("{name}(sorted)"), format!("(SELECT {} {rows})", column.name)));
        }
        parent.items.push(format!("{name}{hint}({})", own.items.join(",")));
        if own.members.is_empty() {
            return;
        }
        let select = format!("SELECT {} {rows}", own.object());
        let value = if link.is_to_one {
            format!("({select})")
        } else {
            let sorts = if link.condition.contains("likes") { &[] } else { &own.sorts[..] };
            format!("ARRAY({select} {})", self.page(table, &own_prefix, sorts, test.is_none()))
        };
        parent.members.push(format!("'{name}', {value}"));
    }

    /// Adds up to `most` parameters, and gives an `AND` for each.
    fn filters(&mut self, table: &'static Table, prefix: &str, most: usize) -> String {
        let mut sql = String::new();
        for _ in 0..self.rng.usize(..=most) {
            if self.rng.u8(..4) == 0 {
                let (name, parts, group) = self.group(table, 1);
                self.add(&format!("{prefix}{name}"), &parts);
                sql += &format!(" AND {group}");
            } else {
                let column = table.random_column(self.rng);
                let test = self.test(table, column);
                self.add(&format!("{prefix}{}", test.name), &format!("{}.{}", test.operator, test.operand));
                sql += &format!(" AND {}", test.sql);
            }
        }
        sql
    }

    /// Its name, its parts in parentheses, and its SQL.
    fn group(&mut self, table: &'static Table, depth: usize) -> (String, String, String) {
        let (mut parts, mut sql) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.usize(1..=2) {
            if depth < 2 && self.rng.u8(..3) == 0 {
                let (name, inner, group) = self.group(table, depth + 1);
                parts.push(name + &inner);
                sql.push(group);
            } else {
                let column = table.random_column(self.rng);
                let test = self.test(table, column);
                let operand =
                    if test.operator.ends_with("in") { test.operand } else { quoted(&test.operand) };
                parts.push(format!("{}.{}.{operand}", test.name, test.operator));
                sql.push(test.sql);
            }
        }
        let word = *pick(self.rng, &["or", "or", "and"]);
        let (name, sql) = self.perhaps_negated(word, sql.join(&format!(" {word} ")));
        (name, format!("({})", parts.join(",")), sql)
    }

    fn perhaps_negated(&mut self, word: &str, sql: String) -> (String, String) {
        match self.rng.u8(..5) {
            0 => (format!("not.{word}"), format!("(NOT ({sql}))")),
            _ => (word.into(), format!("({sql})")),
        }
    }

    fn test(&mut self, table: &'static Table, column: &'static Column) -> Test {
        self.tested.push((table, column));
        let (path, path_sql, values) = *pick(self.rng, &PATHS);
        if path.starts_with(column.name) {
            let (value, (operator, sign)) =
                (pick(self.rng, values), pick(self.rng, &[("eq", "="), ("gt", ">")]));
            let (operator, sql) =
                self.perhaps_negated(operator, format!("{path_sql} {sign} {}", literal(value)));
            return Test { name: path, operator, operand: value.to_string(), sql };
        }
        let (rng, name) = (&mut *self.rng, column.name);
        let value = column.value(rng);
        let compare = |(operator, sign): &(&'static str, &str)| {
            (*operator, value.to_owned(), format!("{name} {sign} {}", literal(value)))
        };
        let (operator, operand, sql) = match (column.definition, rng.u8(..10)) {
            (_, 0) => ("is", "null".into(), format!("{name} IS NULL")),
            ("boolean", 1..=3) => ("is", value.into(), format!("{name} IS {value}")),
            ("text[]", _) => {
                compare(pick(rng, &[("cs", "@>"), ("cd", "<@"), ("ov", "&&"), ("eq", "="), ("lt", "<")]))
            }
            ("jsonb", _) => compare(pick(rng, &[("cs", "@>"), ("cd", "<@"), ("eq", "="), ("neq", "<>")])),
            ("int4range", _) => compare(pick(
                rng,
                &[
                    ("cs", "@>"),
                    ("cd", "<@"),
                    ("ov", "&&"),
                    ("sl", "<<"),
                    ("sr", ">>"),
                    ("nxr", "&<"),
                    ("nxl", "&>"),
                    ("adj", "-|-"),
                ],
            )),
            ("text", 4) => {
                ("plfts(english)", "cat".into(), format!("to_tsvector('english', {name}) @@ 'cat'"))
            }
            ("tsvector", _) => {
                let (operator, function, words) = *pick(
                    rng,
                    &[
                        ("fts(english)", "to_tsquery('english'", "cats | !red"),
                        ("plfts(simple)", "plainto_tsquery('simple'", "cat red"),
                        ("phfts(english)", "phraseto_tsquery('english'", "red cats"),
                        ("wfts", "websearch_to_tsquery(get_current_ts_config()", "dog or -cat"),
                    ],
                );
                (operator, words.into(), format!("{name} @@ {function}, '{words}')"))
            }
            ("text" | "varchar(20)" | "citext" | "char(3)", 3) => {
                let ((operator, sign), pattern) =
                    (*pick(rng, &[("match", "~"), ("imatch", "~*")]), *pick(rng, &["^r", "cat$", "^a.?$"]));
                (operator, pattern.into(), format!("{name} {sign} '{pattern}'"))
            }
            ("text" | "varchar(20)" | "citext" | "char(3)", 1 | 2) => {
                let (operator, pattern) =
                    (*pick(rng, &["like", "ilike"]), *pick(rng, &["*cat*", "R%", "_", "*\\%*", "a*"]));
                (operator, pattern.into(), format!("{name} {operator} '{}'", pattern.replace('*', "%")))
            }
            (_, 1..=5) => compare(&("eq", "=")),
            (_, 6 | 7) => {
                let values: Vec<_> = (0..rng.usize(..4)).map(|_| column.value(rng)).collect();
                let listed: Vec<_> = values.iter().map(|value| quoted(value)).collect();
                let sql: String =
                    values.iter().map(|value| format!(" OR {name} = {}", literal(value))).collect();
                ("in", format!("({})", listed.join(",")), format!("false{sql}"))
            }
            (_, 8) if rng.bool() => {
                let (operator, sign) =
                    *pick(rng, &[("eq(any)", "= ANY"), ("gt(all)", "> ALL"), ("lte(any)", "<= ANY")]);
                let values: Vec<_> = (0..rng.usize(..3)).map(|_| quoted(column.value(rng))).collect();
                let array = format!("{{{}}}", values.join(","));
                (operator, array.clone(), format!("{name} {sign} ({})", literal(&array)))
            }
            _ => compare(pick(
                rng,
                &[
                    ("neq", "<>"),
                    ("gt", ">"),
                    ("gte", ">="),
                    ("lt", "<"),
                    ("lte", "<="),
                    ("isdistinct", "IS DISTINCT FROM"),
                ],
            )),
        };
        let (operator, sql) = self.perhaps_negated(operator, sql);
        Test { name, operator, operand, sql }
    }

    /// Adds an order, a limit and an offset, or some of them, and gives their SQL.
    fn page(
        &mut self,
        table: &'static Table,
        prefix: &str,
        embedded: &[(String, String)],
        takes_offset: bool,
    ) -> String {
        let (mut terms, mut sql) = (Vec::new(), "ORDER BY ".to_owned());
        for _ in 0..self.rng.usize(..=2) {
            let column = table.random_column(self.rng).name;
            let (term, value) = match (self.rng.choice(embedded), *pick(self.rng, &PATHS)) {
                (Some((term, value)), _) if self.rng.bool() => (term.as_str(), value.as_str()),
                (_, (path, value, _)) if path.starts_with(column) => (path, value),
                _ => (column, column),
            };
            let (direction, nulls) = (
                *pick(self.rng, &["", ".asc", ".desc"]),
                *pick(self.rng, &["", ".nullsfirst", ".nullslast"]),
            );
            terms.push(format!("{term}{direction}{nulls}"));
            sql += &format!("{value}{}{}, ", direction.replace('.', " "), nulls.replace(".nulls", " NULLS "));
        }
        if !terms.is_empty() {
            self.add(&format!("{prefix}order"), &terms.join(","));
        }
        sql += table.key().name;
        for (name, choices) in
            [("limit", [Some(1), Some(2), Some(5), None]), ("offset", [Some(1), Some(3), None, None])]
        {
            if let Some(number) = pick(self.rng, &choices).filter(|_| takes_offset || name == "limit") {
                self.add(&format!("{prefix}{name}"), &number.to_string());
                sql += &format!(" {name} {number}");
            }
        }
        sql
    }
}
