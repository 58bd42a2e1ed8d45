//! What GET serves, PUT takes back unchanged, for random rows of every column type.

use fastrand::Rng;

use crate::harness::*;

const SEED: u64 = 1;
const ROWS: u64 = 8;
const TYPES_IN_A_TABLE: usize = 10;

const SETUP: &str = "
    CREATE EXTENSION hstore; CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'NULL', 'a \"b\", c');
    CREATE TYPE textrange AS RANGE (subtype = text, collation = \"C\");
    CREATE DOMAIN numbers AS int[];
    CREATE TYPE pair AS (at timestamptz, note jsonb)";

/// Every type of the server and its extensions, but for arrays, which each type is tried in.
const TYPES: &str = "
    SELECT typname, format_type(oid, -1) FROM pg_type t
    WHERE (typtype IN ('b', 'r', 'm', 'e', 'd') OR typname = 'pair')
        AND NOT EXISTS (SELECT FROM pg_type element WHERE element.typarray = t.oid)
        AND typarray <> 0 AND typname NOT IN ('gtsvector', 'ghstore')
    ORDER BY 1";

/// The same types with a length or a precision.
const MODIFIED: [(&str, &str); 8] = [
    ("bpchar", "char(12)"),
    ("varchar", "varchar(12)"),
    ("numeric", "numeric(60, 3)"),
    ("varbit", "varbit(16)"),
    ("time", "time(0)"),
    ("timestamptz", "timestamptz(3)"),
    ("interval", "interval year to month"),
    ("interval", "interval day to second(2)"),
];

fn pick(rng: &mut Rng, choices: &[&str]) -> String {
    rng.choice(choices).unwrap().to_string()
}

fn text(rng: &mut Rng) -> String {
    let pieces = ["a", " ", "\"", "'", "\\", ",", "{", "}", "(", ")", "é", "😀", "\n", "NULL", "=>"];
    (0..rng.usize(..4)).map(|_| pick(rng, &pieces)).collect()
}

fn document(rng: &mut Rng, depth: u32) -> String {
    match rng.u32(..if depth == 0 { 3 } else { 5 }) {
        0 => pick(rng, &["null", "true", "1.50", "12345678901234567890.123456789", "[]", "{}"]),
        1 => "null".into(),
        2 => json!(text(rng)).to_string(),
        3 => format!("[{}, {}]", document(rng, depth - 1), document(rng, depth - 1)),
        _ => format!(r#"{{"b": {},  "a":{}}}"#, document(rng, depth - 1), document(rng, depth - 1)),
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// A random value of a type, as SQL would spell it.
fn literal(rng: &mut Rng, name: &str) -> String {
    let day = format!("{:04}-{:02}-{:02}", rng.u32(1..12_000), rng.u32(1..13), rng.u32(1..29));
    let clock = format!("{}:{}:{}.{}", rng.u32(..24), rng.u32(..60), rng.u32(..60), rng.u32(..1_000_000));
    let [a, b, c, d] = [(); 4].map(|()| rng.f64() * 200.0 - 100.0);
    match name {
        "bool" => rng.bool().to_string(),
        "int2" => rng.i16(..).to_string(),
        "int4" => rng.i32(..).to_string(),
        "int8" => rng.i64(..).to_string(),
        "oid" | "xid" | "cid" => rng.u32(..).to_string(),
        "xid8" => rng.u64(..).to_string(),
        "cardinal_number" => rng.u16(..).to_string(),
        "float4" => pick(rng, &[&format!("{a}e30"), &a.to_string(), "NaN", "-Infinity", "-0", "1e-45"]),
        "float8" => pick(rng, &[&format!("{a}e300"), &a.to_string(), "NaN", "Infinity", "-0", "5e-324"]),
        "numeric" => pick(rng, &[&format!("{a}e30"), &format!("{a}00"), "NaN"]),
        "money" => format!("{:.2}", a * 1000.0),
        "text" | "varchar" | "bpchar" | "citext" | "name" | "refcursor" => text(rng),
        "character_data" | "sql_identifier" => text(rng),
        "yes_or_no" => pick(rng, &["YES", "NO"]),
        "char" => pick(rng, &["a", "\\", "\"", " ", ""]),
        "mood" => pick(rng, &["sad", "NULL", "a \"b\", c"]),
        "bytea" => format!("\\x00{:08x}", rng.u32(..)),
        "bit" | "varbit" => format!("{:b}", rng.u16(..)),
        "uuid" => format!("{:032x}", rng.u128(..)),
        "date" => pick(rng, &[&day, &day, "0044-03-15 BC", "infinity"]),
        "time" => pick(rng, &[&clock, &clock, "24:00"]),
        "timetz" => format!("{clock}{}", pick(rng, &["+00", "-03:30", "+05:45:10"])),
        "timestamp" | "timestamptz" | "time_stamp" => {
            let moment = format!("{day} {clock}");
            pick(rng, &[&moment, &moment, "0044-03-15 12:00 BC", "-infinity"])
        }
        "interval" => {
            let [months, days] = [(); 2].map(|()| rng.i32(-30..30) * rng.i32(0..2));
            format!("{months:+} mons {days:+} days {}", pick(rng, &[&format!("-{clock}"), &clock, "0:00"]))
        }
        "json" | "jsonb" => document(rng, 2),
        "jsonpath" => format!("$.a[{}] ? (@ == \"x\")", rng.u8(..)),
        "hstore" => format!("{}=>{}, other=>NULL", quoted(&text(rng)), quoted(&text(rng))),
        "xml" => format!("<a b=\"{a}\">é</a>"),
        "inet" => pick(rng, &[&format!("10.0.0.{}", a.abs() as u8), "10.1.2.3/8", "::1"]),
        "cidr" => format!("10.{}.0.0/16", rng.u8(..)),
        "macaddr" => format!("{:012x}", rng.u64(..1 << 48)),
        "macaddr8" => format!("{:016x}", rng.u64(..)),
        "point" => format!("({a},{b})"),
        "line" => format!("{{{a},{b},{c}}}"),
        "lseg" | "box" | "path" | "polygon" => format!("(({a},{b}),({c},{d}))"),
        "circle" => format!("<({a},{b}),{}>", c.abs()),
        "tsvector" => format!("'it''s':{}A cat", rng.u8(1..)),
        "tsquery" => format!("fat & !(rat | cat{}:*)", rng.u8(..)),
        "tid" => format!("({},{})", rng.u32(..), rng.u16(..)),
        "pg_lsn" => format!("{:X}/{:X}", rng.u32(..), rng.u32(..)),
        "pg_snapshot" | "txid_snapshot" => format!("10:20:{}", rng.u32(10..20)),
        "int2vector" | "oidvector" => format!("{} {}", rng.u8(..), rng.u8(..)),
        "numbers" => pick(rng, &["{}", "{1,NULL}", "{{1},{2}}", "[0:0]={7}"]),
        "pair" => format!("({},{})", quoted(&literal(rng, "timestamptz")), quoted(&document(rng, 1))),
        "aclitem" => "=r/postgres".into(),
        "regclass" => pick(rng, &["products", "pg_class"]),
        "regcollation" => "\"C\"".into(),
        "regconfig" | "regdictionary" => "simple".into(),
        "regnamespace" => "public".into(),
        "regoper" => "||/".into(),
        "regoperator" => "+(integer,integer)".into(),
        "regproc" => "now".into(),
        "regprocedure" => "abs(integer)".into(),
        "regrole" => "postgres".into(),
        "regtype" => pick(rng, &["integer", "text[]"]),
        "int4range" | "int8range" | "numrange" => {
            let bounded = format!("({},{}]", rng.i32(-99..0), rng.u8(..));
            pick(rng, &[&bounded, "empty", "(,)"])
        }
        "daterange" => format!("[{day},)"),
        "tsrange" | "tstzrange" => format!("[\"{day} {clock}\",infinity]"),
        "textrange" => format!("(,{}]", quoted(&text(rng))),
        _ if name.ends_with("multirange") => format!("{{{}}}", literal(rng, &name.replace("multi", ""))),
        _ => panic!("there is no random value for the type {name}: add one"),
    }
}

/// A type, in six columns: bare, in a domain and in a composite, and an array of each.
struct Tried {
    number: usize,
    name: String,
    sql: String,
}

impl Tried {
    fn definitions(&self) -> String {
        let Self { number, sql, .. } = self;
        format!("CREATE DOMAIN d{number} AS {sql}; CREATE TYPE c{number} AS (one {sql}, many {sql}[]);")
    }

    fn columns(&self) -> Vec<(String, String)> {
        let Self { number, name, sql } = self;
        let types = [("bare", sql.clone()), ("domain", format!("d{number}")), ("row", format!("c{number}"))];
        let both = types.into_iter().flat_map(|(form, sql)| {
            let column = format!("{name}_{number}_{form}");
            [(column.clone(), sql.clone()), (format!("{column}s"), format!("{sql}[]"))]
        });
        both.collect()
    }

    fn values(&self, rng: &mut Rng) -> [String; 6] {
        let (domain, composite) = (format!("d{}", self.number), format!("c{}", self.number));
        let bare = |rng: &mut Rng| match rng.u32(..8) {
            0 => format!("NULL::{}", self.sql),
            _ => format!("'{}'::{}", literal(rng, &self.name).replace('\'', "''"), self.sql),
        };
        let in_domain = |rng: &mut Rng| format!("{}::{domain}", bare(rng));
        let row = |rng: &mut Rng| format!("ROW({}, {})::{composite}", bare(rng), array(rng, &self.sql, bare));
        [
            bare(rng),
            array(rng, &self.sql, bare),
            in_domain(rng),
            array(rng, &domain, in_domain),
            row(rng),
            array(rng, &composite, row),
        ]
    }
}

fn array(rng: &mut Rng, sql: &str, element: impl Fn(&mut Rng) -> String) -> String {
    let two = format!("ARRAY[{}, {}]", element(rng), element(rng));
    // JSON can't tell a second dimension from an element that is an array, and SQL's ARRAY[] is no better.
    let nests = !two.contains("vector") && !two.contains("::numbers");
    match rng.u32(..6) {
        0 => format!("'{{}}'::{sql}[]"),
        1 if nests => format!("ARRAY[{two}, {two}]"),
        2 if nests => format!("('[-1:0]=' || {two}::text)::{sql}[]"),
        _ if nests => two,
        _ => format!("array_fill({}, ARRAY[2])", element(rng)),
    }
}

/// Creates a table of random rows, and gives the config of two resources: one plain, one with `as_string`.
fn create(world: &World, rng: &mut Rng, table: &str, types: &[Tried]) -> String {
    let columns: Vec<_> = types.iter().flat_map(Tried::columns).collect();
    let declared: Vec<_> = columns.iter().map(|(name, sql)| format!("{name} {sql}")).collect();
    let mut script: String = types.iter().map(Tried::definitions).collect();
    script += &format!("CREATE TABLE {table} (id int PRIMARY KEY, {});", declared.join(", "));
    for id in 1..=ROWS {
        let values: Vec<_> = types.iter().flat_map(|tried| tried.values(rng)).collect();
        script += &format!("INSERT INTO {table} VALUES ({id}, {});", values.join(", "));
    }
    world.sql(&script);
    let names = json!(columns.iter().map(|(name, _)| name).collect::<Vec<_>>()).to_string();
    let shared = format!(
        "table = '{table}'\nread = 'public'\nmethods = ['GET', 'PUT']\ncolumns = {names}\nwritable = {names}"
    );
    format!("[resources.{table}]\n{shared}\n[resources.{table}-text]\n{shared}\nas_string = {names}\n")
}

#[test]
fn a_random_row_of_every_type_is_read_sent_back_and_found_unchanged() {
    let world = World::new();
    world.sql(SETUP);
    let listed = world.sql(TYPES);
    let all = listed.lines().map(|line| line.split_once('|').unwrap()).chain(MODIFIED).enumerate();
    let types: Vec<_> =
        all.map(|(number, (name, sql))| Tried { number, name: name.into(), sql: sql.into() }).collect();
    assert!(types.len() > 80, "{listed}");
    let mut rng = Rng::with_seed(SEED);
    let (mut config, mut tables) = (world.config().without("resources"), Vec::new());
    for (number, types) in types.chunks(TYPES_IN_A_TABLE).enumerate() {
        let table = format!("t{number}");
        config = config.with(&create(&world, &mut rng, &table, types));
        tables.push(table);
    }
    // Writes run under these settings, and must not be misled by them.
    world.sql(
        "ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE postgres SET DateStyle = 'SQL, DMY';
         ALTER DATABASE postgres SET IntervalStyle = sql_standard; ALTER DATABASE postgres SET bytea_output = escape",
    );
    let levee = Levee::start(config);
    for table in tables {
        let stored = || world.sql(&format!("SELECT t FROM {table} t WHERE id <= {ROWS} ORDER BY id"));
        let before = stored();
        for (resource, copies) in [(table.clone(), 100), (format!("{table}-text"), 200)] {
            for id in 1..=ROWS {
                let read = levee.get(format!("/{resource}/{id}")).is(200);
                let put =
                    |id| Request::new("PUT", &format!("/{resource}/{id}")).authorised().json(&read.body);
                let same = levee.send(put(id).header("If-Match", read.etag())).is(200);
                assert_eq!(same.body, read.body);
                // A new row has no old values to keep, so here every value is converted.
                assert_eq!(levee.send(put(id + copies)).is(201).json(), read.json());
            }
        }
        assert_eq!(stored(), before);
    }
}

#[test]
fn what_json_cannot_show_survives_and_so_do_columns_that_cannot_be_set() {
    let world = World::new();
    world.sql(
        "CREATE EXTENSION hstore;
         CREATE TABLE things (id int PRIMARY KEY, tags hstore, required jsonb NOT NULL, optional jsonb, tree pg_node_tree,
             price numeric(4, 2) DEFAULT 9.5, twice numeric GENERATED ALWAYS AS (price * 2) STORED, password text);
         INSERT INTO things (id, tags, required, optional, tree, password)
         SELECT 1, 'a=>1', 'null', 'null', adbin, 'kept' FROM pg_attrdef LIMIT 1",
    );
    let levee = Levee::start(crate::reads::schemas::things(
        &world,
        "columns = ['id', 'tags', 'required', 'optional', 'tree', 'price', 'twice']
         methods = ['GET', 'PUT', 'PATCH']
         writable = ['tags', 'required', 'optional', 'tree', 'password']",
    ));
    let before = world.sql("SELECT t FROM things t");
    // Parsing respells 9.50 as 9.5, as a browser would.
    let mut row = levee.get("/things/1").json();
    levee.write("PUT", "/things/1", row.clone()).is(200);
    assert_eq!(world.sql("SELECT t FROM things t"), before);

    row["twice"] = json!(20);
    let refused = levee.write("PUT", "/things/1", row);
    assert!(refused.problem(422) == "not_writable" && refused.body.contains("twice"), "{refused:?}");

    levee
        .write("PUT", "/things/2", json!({ "tags": { "k": null }, "required": null, "optional": null }))
        .is(201);
    assert_eq!(
        world.sql("SELECT tags, required, optional IS NULL FROM things WHERE id = 2"),
        "\"k\"=>NULL|null|t"
    );
}
