//! Reads whose answers change with the clock alone. Postgres runs on this machine, so its clock is the reader's.

use std::time::{Duration, SystemTime};

use crate::harness::Request;
use crate::journal::Count;
use crate::readers::Line;
use crate::stage::MAX_LAG;

/// A tick comes this often. It is longer than the bound, so an entry that misses its end is old for a while.
const TICK: Duration = Duration::from_secs(1);

/// The first function is followed by its crossings, and the second is unwatched. Both give milliseconds of Unix time.
pub const CREATE: &str = "
    CREATE TABLE ticks AS
        SELECT at, (extract(epoch FROM at) * 1000)::bigint AS millis
        FROM generate_series(date_trunc('second', now()), now() + interval '1 day', '1 s') at;
    CREATE INDEX ON ticks (at);
    CREATE FUNCTION latest_tick() RETURNS bigint STABLE LANGUAGE sql
        AS 'SELECT millis FROM ticks WHERE at <= now() ORDER BY at DESC LIMIT 1';
    CREATE FUNCTION postgres_time() RETURNS bigint STABLE LANGUAGE sql
        AS 'SELECT ceil(extract(epoch FROM now()) * 1000)::bigint'";

pub fn read(line: &mut Line, is_unwatched: bool, is_strict: bool) -> Option<()> {
    let (path, lasts) =
        if is_unwatched { ("/rpc/postgres_time", Duration::ZERO) } else { ("/rpc/latest_tick", TICK) };
    let (journal, sent) = (&line.trial.journal, SystemTime::UNIX_EPOCH.elapsed().unwrap());
    line.ask(Request::get(path), is_strict, |checker, question, reply| {
        let millis = reply.body.parse().ok().filter(|_| reply.status == 200);
        let Some((millis, terms)) = checker.admit(question, reply, || path.into(), millis) else { return };
        let promised = if is_strict { sent } else { sent - MAX_LAG };
        if reply.stale().is_none() && Duration::from_millis(millis) + lasts < promised {
            let answer = format!(
                "{} answers {millis} to {path}, sent at {sent:?}  <-- wrong",
                terms.who(question, reply)
            );
            journal.convict(terms.promise, vec![(question.sent, answer)]);
        }
        checker.count(reply);
        journal.add(Count::ClockReads, 1);
    })
}
