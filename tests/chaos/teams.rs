//! The rows that belong to someone, and the reads of them. A *note* is a team's, and a *draft* is one user's.
//! A *seat* is the row of `members` that puts one user in one team. No two of all these have the same id.

use std::fmt;
use std::ops::RangeInclusive;

use fastrand::Rng;
use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde_json::json;

use crate::checker::version;
use crate::harness::{Config, Reply};
use crate::history::Value;

/// The ids of users, and also of teams. So a scope that was taken for the other kind would show.
pub const OWNERS: RangeInclusive<u64> = 1..=5;
pub const NOTES: RangeInclusive<u64> = 1..=40;
pub const DRAFTS: RangeInclusive<u64> = 41..=60;
pub const SEATS: RangeInclusive<u64> = 61..=85;

/// They grant what the resources with `read = "owner"` do.
const POLICIES: &str = "
    CREATE ROLE person; GRANT person TO authenticator; GRANT SELECT ON notes, drafts TO person;
    CREATE FUNCTION me() RETURNS integer LANGUAGE sql STABLE
        AS $$ SELECT (current_setting('request.jwt.claims')::jsonb ->> 'sub')::integer $$;
    CREATE FUNCTION is_member(wanted integer) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
        AS 'BEGIN RETURN EXISTS (SELECT FROM members WHERE user_id = me() AND team = wanted AND is_active); END';
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY of_team ON notes USING (is_member(owner));
    ALTER TABLE drafts ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON drafts USING (owner = me())";

const SECRET: &str = "a-secret-for-the-chaos-run-0123456789";

/// What a note or a draft holds. A write changes its name or its owner, and never both, so that no change hides a
/// missed one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owned {
    pub version: u64,
    pub owner: u64,
}

/// A read by one user.
#[derive(Clone, Debug)]
pub struct Ask {
    pub user: u64,
    pub form: Form,
    /// The rows that it would show to someone who owned them all. They are of one table.
    pub ids: Vec<u64>,
    /// It reads the same table through the resource that has `read = "policy"`.
    pub is_by_policy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Row,
    Batch,
    /// A row with a `select`, which is cached as a query.
    Selected,
    /// It may filter on an owner, who need not be in the user's scope.
    List(Option<u64>),
}

/// What a reply says of each row of its [`Ask`].
pub type Sight = Vec<Option<Owned>>;

pub fn create(password: &str) -> String {
    let owned = |ids: RangeInclusive<u64>| {
        let (table, first, last) = (table(*ids.start()), ids.start(), ids.end());
        format!(
            "CREATE TABLE {table} (id integer PRIMARY KEY, owner integer NOT NULL, name text NOT NULL);
             INSERT INTO {table} SELECT id, 1 + id % {}, 'v0' FROM generate_series({first}, {last}) id;",
            OWNERS.end()
        )
    };
    let members = "CREATE TABLE members (id integer UNIQUE, user_id integer, team integer, is_active boolean, \
                   PRIMARY KEY (user_id, team));";
    let policies = format!("; CREATE ROLE authenticator LOGIN NOINHERIT PASSWORD '{password}'; {POLICIES}");
    [owned(NOTES), owned(DRAFTS), members.into(), deal_seats(0), policies].concat()
}

/// A statement that fills every second seat of an empty `members`. A `turn` of 1 gives the others than 0 does.
pub fn deal_seats(turn: u64) -> String {
    let seats = SEATS.filter(|id| id % 2 == turn).map(|id| seat_row(id, true));
    format!("INSERT INTO members VALUES {}", Vec::from_iter(seats).join(", "))
}

pub fn serve(config: Config, database_url: &str) -> Config {
    let section = |name| {
        format!(
            "[resources.{name}]
             columns = ['id', 'owner', 'name']
             read = 'owner'
             owner = 'owner'
             filter = ['owner']
             count = true
             live = true
             user_methods = ['POST', 'PATCH', 'DELETE']
             user_writable = ['id', 'owner', 'name']

             [resources.guarded_{name}]
             table = '{name}'
             columns = '*'
             read = 'policy'
             filter = ['owner']
             count = true
             live = true"
        )
    };
    let config = config.with(&section("notes")).with(&section("drafts")).set("auth.jwt_secret", SECRET);
    config.set("policies.url", database_url.replacen("//postgres:", "//authenticator:", 1)).with(
        "policies.role = 'person'
         auth.issuer = 'chaos'
         auth.audience = 'shop'
         resources.notes.member = { table = 'members', user = 'user_id', group = 'team', where = 'is_active' }",
    )
}

pub fn token(user: u64) -> String {
    let claims = json!({ "sub": user.to_string(), "iss": "chaos", "aud": "shop", "exp": expiry() });
    jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(SECRET.as_bytes()).unwrap())
        .unwrap()
}

/// It changes once an hour, so that gateways meet both tokens that they remember and new ones.
fn expiry() -> u64 {
    (get_current_timestamp() / 3600 + 48) * 3600
}

pub fn table(id: u64) -> &'static str {
    match id {
        _ if NOTES.contains(&id) => "notes",
        _ if DRAFTS.contains(&id) => "drafts",
        _ => "members",
    }
}

pub fn seat(user: u64, team: u64) -> u64 {
    SEATS.start() + (user - 1) * OWNERS.end() + team - 1
}

/// The user and the team of a seat.
pub fn seated(id: u64) -> (u64, u64) {
    let place = id - SEATS.start();
    (1 + place / OWNERS.end(), 1 + place % OWNERS.end())
}

/// A seat as a row of VALUES.
pub fn seat_row(id: u64, is_active: bool) -> String {
    let (user, team) = seated(id);
    format!("({id}, {user}, {team}, {is_active})")
}

/// In a history, a seat has a value while its user is a member.
pub fn seat_value(is_member: bool) -> Value {
    Value(is_member.then_some(1))
}

impl Owned {
    /// In a history, the owner is the last digit of a row's value.
    pub fn value(row: Option<Self>) -> Value {
        Value(row.map(|row| row.version * 10 + row.owner))
    }

    pub fn of(value: Value) -> Option<Self> {
        value.0.map(|value| Self { version: value / 10, owner: value % 10 })
    }

    pub fn parse(row: &serde_json::Value) -> Option<Self> {
        let owner = row["owner"].as_u64().filter(|owner| OWNERS.contains(owner))?;
        Some(Self { version: version(row["name"].as_str()?)?, owner })
    }
}

impl fmt::Display for Owned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{} of owner {}", self.version, self.owner)
    }
}

impl Ask {
    pub fn any(rng: &mut Rng) -> Self {
        let (user, all) = (rng.u64(OWNERS), if rng.u8(..4) == 0 { DRAFTS } else { NOTES });
        let (form, ids) = match rng.u8(..8) {
            0..2 => (Form::Row, vec![rng.u64(all)]),
            2 => (Form::Selected, vec![rng.u64(all)]),
            3 => (Form::Batch, rng.choose_multiple(all, 8)),
            4 => (Form::List(Some(rng.u64(OWNERS))), all.collect()),
            _ => (Form::List(None), all.collect()),
        };
        Self { user, form, ids, is_by_policy: rng.bool() }
    }

    /// It has a query string, if an empty one.
    pub fn path(&self) -> String {
        let (prefix, id) = (if self.is_by_policy { "guarded_" } else { "" }, self.ids[0]);
        let table = &format!("{prefix}{}", table(id));
        match self.form {
            Form::Row => format!("/{table}/{id}?"),
            Form::Selected => format!("/{table}/{id}?select=name,owner,id"),
            Form::Batch => crate::harness::batch(table, self.ids.iter().copied()),
            Form::List(None) => format!("/{table}?"),
            Form::List(Some(owner)) => format!("/{table}?owner=eq.{owner}"),
        }
    }

    /// `None` if the reply is no answer to the question, whatever the rows were.
    pub fn sight_in(&self, reply: &Reply) -> Option<Sight> {
        let body = match reply.status {
            404 => serde_json::Value::Null,
            200 => serde_json::from_str(&reply.body).ok()?,
            _ => return None,
        };
        // Every list fits on one page, so a count may tell of no other row.
        let total = reply.header("content-range").and_then(|range| range.rsplit('/').next()?.parse().ok());
        self.sight(&body)
            .filter(|sight| total.is_none_or(|total: usize| total == sight.iter().flatten().count()))
    }

    /// The same for the JSON of a reply or an event.
    pub fn sight(&self, body: &serde_json::Value) -> Option<Sight> {
        let rows = match self.form {
            Form::Row | Form::Selected => std::slice::from_ref(body),
            Form::Batch | Form::List(_) => body.as_array()?,
        };
        let mut sight = vec![None; self.ids.len()];
        for row in rows.iter().filter(|row| !row.is_null()) {
            let place = self.ids.iter().position(|id| row["id"] == *id)?;
            let row = Owned::parse(row).filter(|row| self.wants(row.owner))?;
            if sight[place].replace(row).is_some() {
                return None;
            }
        }
        Some(sight)
    }

    /// Whether its filter lets through a row of this owner.
    pub fn wants(&self, owner: u64) -> bool {
        !matches!(self.form, Form::List(Some(wanted)) if wanted != owner)
    }
}
