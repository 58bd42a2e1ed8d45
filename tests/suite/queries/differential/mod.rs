//! Random queries to two gateways, between random writes: each reply equals what plain SQL gives.
//!
//! The reads are strict, so every hit is one that the entry's tags allowed. `SEED` and `ROUNDS` in the
//! environment choose another run.

mod question;
mod tables;

use fastrand::Rng;

use self::question::Question;
use crate::harness::*;

const QUESTIONS: usize = 80;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn random_queries_between_random_writes_equal_plain_sql() {
    let (mut rng, rounds) = (Rng::with_seed(setting("SEED", 1)), setting("ROUNDS", 30));
    let world = World::with_redis();
    let mut sql = world.session();
    sql.run(&tables::schema(&mut rng));
    let config = tables::resources(world.config().without("resources"));
    let fleet = [(); 2].map(|()| Levee::start(config.clone()));
    let mut clients = fleet.each_ref().map(Levee::client);

    let mut questions: Vec<_> = (0..QUESTIONS).map(|_| (Question::random(&mut rng), Value::Null)).collect();
    let (mut sources, mut changed, mut filled) = (Vec::new(), 0, 0);
    for round in 0..rounds {
        let mut writes: Vec<_> = (0..rng.usize(1..=3)).map(|_| tables::random_write(&mut rng)).collect();
        // Few random writes would move a row into a list by its filter alone.
        for _ in 0..6 {
            let (question, _) = tables::pick(&mut rng, &questions);
            if let Some((table, column)) = rng.choice(&question.tested) {
                writes.push(tables::update_of(&mut rng, table, column));
            }
        }
        sql.run(&writes.join(";"));
        for (question, last) in &mut questions {
            if rng.u8(..10) == 0 {
                (*question, *last) = (Question::random(&mut rng), Value::Null);
            }
            let expected: Value = serde_json::from_str(&sql.run(&question.sql)).unwrap();
            let reply = clients[rng.usize(..2)].send(question.request().strict());
            let (path, statement) = (&question.path, &question.sql);
            assert_eq!(
                question.read(&reply),
                expected,
                "round {round}: {path}\n{statement}\n{writes:#?}\n{reply:?}"
            );
            sources.push(reply.source());
            changed += usize::from(!last.is_null() && *last != expected);
            filled += usize::from(reply.status < 300 && reply.body.contains('{'));
            *last = expected;
        }
    }
    // `levee verify` writes each query a third time.
    let paths = questions.iter().map(|(question, _)| question.path.as_str());
    let verified = fleet[0].run(&Vec::from_iter(["verify"].into_iter().chain(paths))).succeeds();
    assert_eq!(verified.matches(" is as in Postgres").count(), QUESTIONS, "{verified}");

    let count = |source| sources.iter().filter(|known| **known == source).count();
    let (reads, local, redis) = (sources.len(), count(Source::Local), count(Source::Redis));
    let tally =
        format!("{reads} reads: {local} local, {redis} from Redis, {changed} changed, {filled} with rows");
    println!("{tally}");
    assert!(local > reads / 3 && redis > reads / 50 && changed > reads / 30 && filled > reads / 2, "{tally}");
}
