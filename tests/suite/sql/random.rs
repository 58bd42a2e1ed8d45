//! Random views and functions between random changes. The reads are strict, so an answer that differs from plain SQL
//! is one that changed while none of its tags did. `SEED` and `ROUNDS` in the environment choose another run.

use std::collections::HashMap;

use super::generator::{Generator, VALUES};
use super::*;

/// The large ones. The small ones come on top of these.
const RESOURCES: usize = 48;
const READERS: usize = 12;

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// A read, and the SQL that gives its rows. In both, `#` stands for a value.
struct Read {
    path: String,
    rows: String,
    definition: String,
}

/// What follows CREATE, the resource's settings, and the path and the rows of each read.
type Definition = (String, (String, Vec<(String, String)>));

fn function(name: &str, language: &str, body: &str) -> Definition {
    let option = if language == "plpgsql" { "#variable_conflict use_column\n" } else { "" };
    (
        format!(
            "FUNCTION {name}(p int) RETURNS TABLE (a int, b int) STABLE LANGUAGE {language} AS $$ {option}{body} $$"
        ),
        (format!("function = '{name}'"), vec![(format!("/rpc/{name}?p=#"), format!("{name}(#)"))]),
    )
}

/// A view or a function of the kind that `place` picks.
fn large(generator: &mut Generator, name: &str, place: usize) -> Definition {
    let pinned =
        |column| (format!("/{name}?{column}=eq.#"), format!("{name} WHERE {column} = # AND a IS NOT NULL"));
    match place % 6 {
        0 | 1 => {
            let settings = "key = false\ncolumns = ['a', 'b']\nfilter = ['a']".into();
            let read = (format!("/{name}?a=eq.#"), format!("{name} WHERE a = #"));
            (format!("VIEW {name} AS {}", generator.view()), (settings, vec![read]))
        }
        2 => {
            let query = format!("SELECT a, max(b) AS b FROM ({}) grouped GROUP BY a", generator.view());
            let settings = "key = 'a'\ncolumns = ['a', 'b']\nfilter = ['b']".into();
            (format!("VIEW {name} AS {query}"), (settings, vec![pinned("a"), pinned("b")]))
        }
        3 | 4 => function(name, "sql", &generator.function()),
        _ => function(name, "plpgsql", &generator.procedural()),
    }
}

/// Creates it, and gives its section of the configuration and its reads.
fn define(
    generator: &mut Generator,
    session: &mut Session,
    name: &str,
    made: Definition,
) -> (String, Vec<Read>) {
    let (definition, (settings, reads)) = made;
    session.run(&format!("CREATE {definition}"));
    generator.defined.push(if definition.starts_with("VIEW") { name.into() } else { format!("{name}(#)") });
    let reads = reads.into_iter().map(|(path, rows)| Read { path, rows, definition: definition.clone() });
    (format!("[resources.{name}]\nread = 'public'\nmax_rows = 10000\n{settings}\n"), reads.collect())
}

pub fn sorted(rows: &Value) -> Vec<String> {
    let mut rows = rows.clone();
    rows.sort_all_objects();
    let mut rows: Vec<_> = rows.as_array().into_iter().flatten().map(Value::to_string).collect();
    rows.sort();
    rows
}

#[test]
fn no_answer_changes_while_its_tags_stay_the_same() {
    let (seed, rounds, world) = (setting("SEED", 1), setting("ROUNDS", 120), World::with_redis());
    let (mut generator, mut session) = (Generator::new(seed), world.session());
    session.run(&format!("{SCHEMA}; SET jit = off"));
    for _ in 0..6 {
        session.run(&generator.insert("t", &["id", "g", "x", "k", "at"]));
        session.run(&generator.insert("m", &["u", "g", "x", "k", "c"]));
        session.run(&generator.insert("b", &["id", "x"]));
        session.run(&generator.insert("other.b", &["id", "x"]));
    }
    let (mut settings, mut reads) = (String::new(), Vec::new());
    let small = generator.one_of_each_kind();
    for place in 0..RESOURCES + small.len() {
        let name = format!("made_{place}");
        let made = match place.checked_sub(RESOURCES).map(|place| &small[place]) {
            Some((language, body)) => function(&name, language, body),
            None => large(&mut generator, &name, place),
        };
        let (section, more) = define(&mut generator, &mut session, &name, made);
        settings += &section;
        reads.extend(more);
    }
    let mut asked = Vec::new();
    for (place, read) in reads.iter().enumerate() {
        asked.extend(
            VALUES
                .map(|value| (format!("{place}/{value}"), read.path.replace('#', &value.to_string()), read)),
        );
    }
    let answer = |(place, read): (usize, &Read)| {
        let rows = format!("SELECT json_agg(r) FROM (SELECT a, b FROM {}) r", read.rows.replace('#', "n"));
        format!("SELECT '{place}/' || n, ({rows}) FROM generate_series(1, 4) n")
    };
    let all = reads.iter().enumerate().map(answer).collect::<Vec<_>>().join(" UNION ALL ");
    session.run(&format!(
        "PREPARE answers AS SELECT json_object_agg(id, rows) FROM ({all}) AS listed (id, rows)"
    ));
    let mut plain = |change: &str| -> HashMap<String, Value> {
        serde_json::from_str(&session.run(&format!("{change}; EXECUTE answers"))).unwrap()
    };

    let fleet = [(); 2].map(|()| Levee::start(only(&world, &settings)));
    let (mut hits, mut compared) = (0, 0);
    for round in 0..rounds {
        let (change, levee) = (generator.change(), &fleet[usize::from(round % 8 == 7)]);
        let before = plain(&change);
        let replies = in_parallel(READERS, |reader| {
            let (mut client, own) = (levee.client(), asked.iter().skip(reader).step_by(READERS));
            own.map(|one| (one, client.send(Request::get(&one.1).strict()))).collect::<Vec<_>>()
        });
        // Where the clock has changed an answer meanwhile, either is right.
        let after = plain("");
        for ((id, path, read), reply) in
            replies.into_iter().flatten().filter(|((id, ..), _)| before[id] == after[id])
        {
            let context = || {
                format!("seed {seed}, round {round}: {path} after {change}\n{}\n{reply:?}", read.definition)
            };
            assert!(
                reply.status == 200 && sorted(&reply.json()) == sorted(&after[id]),
                "{}\n{}",
                context(),
                after[id]
            );
            hits += usize::from(reply.source() != Source::Postgres);
            compared += 1;
        }
    }
    println!("{hits} of {compared} replies came from a cache");
    assert!(hits > compared / 2, "only {hits} of {compared} replies came from a cache");
}
