//! The signed-in users, who read and write through the gateways, and the application that changes their rights.
//!
//! As in `writers`, each row has one writer, and a write of unknown outcome is followed by an upsert.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::checker::Question;
use crate::harness::{Reply, Request, json};
use crate::history::{Demand, Fate, Time, Value};
use crate::journal::Count;
use crate::readers::Line;
use crate::rights::{Demands, Wrong};
use crate::sql::Sql;
use crate::stage::{GATEWAYS, MAX_LAG};
use crate::teams::{Ask, DRAFTS, Form, NOTES, OWNERS, Owned, SEATS, seat_row, seat_value, table, token};
use crate::trial::Trial;

const TRESPASS: &str = "invariant 8: a user's write landed where they had no right";
const DENIAL: &str = "a user was refused a write that was theirs to make";
const MISMATCH: &str = "invariant 6: Postgres does not hold what the reply to a user's write says";

/// Sends one read, and has the reply judged. `None` once the instance has died.
pub fn read(line: &mut Line, ask: &Ask, is_strict: bool) -> Option<()> {
    let (trial, mut request) = (line.trial, Request::get(&ask.path()).bearer(&token(ask.user)));
    if ask.form == Form::List(None) && ask.user.is_multiple_of(2) {
        request = request.header("Prefer", "count=exact");
    }
    line.ask(request, is_strict, |_, question, reply| judge_read(trial, question, ask, reply))
}

fn judge_read(trial: &Trial, question: &Question, ask: &Ask, reply: &Reply) {
    let Trial { checker, rights, journal, .. } = trial;
    let asked = || format!("{} by user {}", ask.path(), ask.user);
    let Some((sight, terms)) = checker.admit(question, reply, asked, ask.sight_in(reply)) else { return };
    let promised = question.sent.saturating_sub(if question.is_strict { Time::ZERO } else { MAX_LAG });
    // A strict hit has only its own tables checked in the catalog. So one on the products does not show that the
    // instance knows of every change to these tables, nor does one here show it for the products.
    let rows = Demand { known: Time::ZERO, ..terms.demand };
    let demands = Demands { rows, seats: if ask.is_by_policy { rows } else { Demand { promised, ..rows } } };
    if let Err(wrong) = rights.judge(ask, &sight, &demands, terms.promise) {
        let answer =
            format!("{} answers {} {}  <-- wrong", terms.who(question, reply), reply.status, reply.body);
        let timeline = vec![(question.sent, format!("{} is sent", asked())), (terms.demand.received, answer)];
        rights.convict(journal, ask.user, wrong, timeline);
    }
    checker.count(reply);
    journal.add(Count::UserReads, 1);
    journal.add(Count::UserRows, sight.iter().flatten().count() as u64);
}

/// Puts users into teams and takes them out, by SQL.
pub fn manage_teams(trial: &Trial, mut rng: Rng) {
    let (mut sql, mut in_doubt) = (Sql::new(&trial.stage), None);
    while trial.goes_on() {
        sleep(Duration::from_millis(rng.u64(20..200)));
        let _turn = trial.writing.read();
        let id = in_doubt.unwrap_or_else(|| rng.u64(SEATS));
        let joins = trial.rights.latest(id) == seat_value(false);
        let statement = if joins || in_doubt.is_some() || rng.bool() {
            let row = seat_row(id, joins);
            format!("INSERT INTO members VALUES {row} ON CONFLICT (id) DO UPDATE SET is_active = {joins}")
        } else {
            format!("DELETE FROM members WHERE id = {id}")
        };
        if let Some(is_committed) = commit(trial, &mut sql, id, seat_value(joins), &statement) {
            in_doubt = (!is_committed).then_some(id);
            trial.journal.add(Count::SeatChanges, is_committed.into());
        }
    }
}

/// Says whether the commit was acknowledged; `None` if it was never sent.
fn commit(trial: &Trial, sql: &mut Sql, id: u64, value: Value, statement: &str) -> Option<bool> {
    sql.run(&format!("BEGIN; {statement}")).ok()?;
    trial.rights.begin(id, value, "SQL", None, trial.journal.now());
    let is_committed = sql.run("COMMIT").is_ok();
    if is_committed {
        trial.rights.end(id, Fate::Committed(trial.journal.now()));
    }
    Some(is_committed)
}

/// Writes its share of the notes and drafts, as any user through one gateway, or by SQL.
pub struct Author<'a> {
    trial: &'a Trial,
    gateway: usize,
    rng: Rng,
    sql: Sql<'a>,
    line: Option<Line<'a>>,
    in_doubt: Option<u64>,
}

/// One write, with the row as it was and as it would be.
#[derive(Clone, Copy)]
struct Edit {
    id: u64,
    before: Option<Owned>,
    after: Option<Owned>,
}

impl<'a> Author<'a> {
    pub fn new(trial: &'a Trial, gateway: usize, rng: Rng) -> Self {
        Self { trial, gateway, rng, sql: Sql::new(&trial.stage), line: None, in_doubt: None }
    }

    pub fn work(mut self) {
        let own = Vec::from_iter(NOTES.chain(DRAFTS).filter(|id| *id as usize % GATEWAYS == self.gateway));
        while self.trial.goes_on() {
            sleep(Duration::from_millis(self.rng.u64(10..80)));
            let _turn = self.trial.writing.read();
            let id = self.in_doubt.unwrap_or_else(|| own[self.rng.usize(..own.len())]);
            let before = Owned::of(self.trial.rights.latest(id));
            let new = Owned { version: self.trial.checker.new_version(), owner: self.rng.u64(OWNERS) };
            let after = match (before, self.rng.u8(..8)) {
                _ if self.in_doubt.is_some() => Some(new),
                (None, _) => Some(new),
                (Some(_), 0) => None,
                (Some(row), 1..4) if row.owner != new.owner => Some(Owned { owner: new.owner, ..row }),
                (Some(row), _) => Some(Owned { version: new.version, ..row }),
            };
            let edit = Edit { id, before, after };
            if self.in_doubt.is_some() || self.rng.u8(..5) == 0 {
                let value = Owned::value(after);
                if let Some(is_committed) = commit(self.trial, &mut self.sql, id, value, &edit.statement()) {
                    self.in_doubt = (!is_committed).then_some(id);
                }
            } else {
                self.as_user(edit);
            }
        }
    }

    /// Reads the row, so that it and the user's teams are cached; writes it; and reads it from Postgres and from
    /// the same instance.
    fn as_user(&mut self, edit: Edit) -> Option<()> {
        let (Trial { rights, journal, .. }, Edit { id, before, after }) = (self.trial, edit);
        let ask = Ask { user: self.rng.u64(OWNERS), form: Form::Row, ids: vec![id], is_by_policy: false };
        let mut line = self.line.take().or_else(|| Line::open(self.trial, self.gateway))?;
        read(&mut line, &ask, false)?;

        let ((method, request), sent) = (edit.request(), journal.now());
        rights.begin(id, Owned::value(after), method, Some(line.instance.id), sent);
        let reply = line.send(request.bearer(&token(ask.user)));
        let answered = journal.now();
        let is_applied = match reply.as_ref().map(|reply| reply.status) {
            Some(200 | 201 | 204) => Some(true),
            Some(503) | None => None,
            Some(_) => Some(false),
        };
        match is_applied {
            Some(true) => rights.end(id, Fate::Committed(answered)),
            Some(false) => rights.end(id, Fate::NotApplied),
            None => self.in_doubt = Some(id),
        }
        journal.add(
            is_applied.map_or(Count::InDoubt, |is| if is { Count::UserWrites } else { Count::UserRefusals }),
            1,
        );

        // The lock waits for a write of unknown outcome that may still commit.
        let select = format!("SELECT to_json(owned) FROM {} owned WHERE id = {id} FOR UPDATE", table(id));
        let parse = |row: &String| Owned::parse(&serde_json::from_str(row).unwrap());
        let stored = self.sql.run(&select).ok().map(|rows| rows.first().and_then(parse));
        // A write has no bound: the right must have held at some moment after it was sent.
        let received = if is_applied.is_some() { answered } else { journal.now() };
        let meanwhile = Demand { sent, received, promised: sent, known: sent, instance: None };
        let owners = || before.into_iter().chain(after).map(|row| row.owner);
        let may_be = |is_inside, owner| rights.may_be(is_inside, ask.user, id, owner, &meanwhile);
        let has_landed = is_applied == Some(true) || stored == Some(after);
        let is_refusal = reply.as_ref().is_some_and(|reply| matches!(reply.status, 403 | 404));
        let charge = match is_applied {
            _ if has_landed && !owners().all(|owner| may_be(true, owner)) => Some(TRESPASS),
            Some(false) if !is_refusal || !owners().any(|owner| may_be(false, owner)) => Some(DENIAL),
            Some(is_applied) if stored.is_some_and(|row| row != if is_applied { after } else { before }) => {
                Some(MISMATCH)
            }
            _ => None,
        };
        if let Some(charge) = charge {
            let timeline = vec![
                (
                    sent,
                    format!("user {} sends a {method} to {}, to leave {after:?}", ask.user, line.instance),
                ),
                (answered, format!("it answers {reply:?}, and Postgres then holds {stored:?}  <-- wrong")),
            ];
            rights.convict(journal, ask.user, Wrong { id, charge }, timeline);
        }
        self.line = reply.and_then(|_| read(&mut line, &ask, false)).map(|()| line);
        Some(())
    }
}

impl Edit {
    fn statement(self) -> String {
        let (id, table) = (self.id, table(self.id));
        match self.after {
            Some(Owned { version, owner }) => format!(
                "INSERT INTO {table} VALUES ({id}, {owner}, 'v{version}') \
                 ON CONFLICT (id) DO UPDATE SET owner = {owner}, name = 'v{version}'"
            ),
            None => format!("DELETE FROM {table} WHERE id = {id}"),
        }
    }

    fn request(self) -> (&'static str, Request) {
        let (id, table) = (self.id, table(self.id));
        let name = |row: Owned| format!("v{}", row.version);
        let (method, body) = match (self.before, self.after) {
            (_, None) => return ("DELETE", Request::new("DELETE", &format!("/{table}/{id}"))),
            (None, Some(row)) => ("POST", json!({ "id": id, "owner": row.owner, "name": name(row) })),
            (Some(old), Some(row)) if old.owner == row.owner => ("PATCH", json!({ "name": name(row) })),
            (Some(_), Some(row)) => ("PATCH", json!({ "owner": row.owner })),
        };
        let path = if self.before.is_some() { format!("/{table}/{id}") } else { format!("/{table}") };
        (method, Request::new(method, &path).json(body))
    }
}

/// Records what Postgres holds as a write to every note, draft and seat, after running `script` on the seats.
/// The caller keeps the writers out.
pub fn sweep(trial: &Trial, sql: &mut Sql, how: &'static str, script: &str) {
    // One table at a time, or this could deadlock with a write that its client has given up on.
    for (ids, script) in [(NOTES, ""), (DRAFTS, ""), (SEATS, script)] {
        let (table, first, last) = (table(*ids.start()), ids.start(), ids.end());
        let rows = sql.run(&format!(
            "BEGIN; LOCK {table} IN SHARE MODE; {script}; \
             SELECT coalesce(to_json({table}), '{{}}') FROM generate_series({first}, {last}) id \
             LEFT JOIN {table} USING (id) ORDER BY id"
        ));
        for (id, row) in ids.clone().zip(rows.unwrap()) {
            let row: serde_json::Value = serde_json::from_str(&row).unwrap();
            let value = if ids == SEATS {
                seat_value(row["is_active"] == true)
            } else {
                Owned::value(Owned::parse(&row))
            };
            trial.rights.begin(id, value, how, None, trial.journal.now());
        }
        sql.run("COMMIT").unwrap();
        ids.for_each(|id| trial.rights.end(id, Fate::Committed(trial.journal.now())));
    }
}
