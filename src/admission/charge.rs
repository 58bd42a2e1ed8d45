//! Whom each kind of work counts against, and how much each of those may hold.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_64;

/// A table in Postgres, whichever resources serve it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(u64);

/// Who is asking: a signed-in user, or else an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Client {
    User(u64),
    Address(IpAddr),
}

/// The default charge counts against nobody.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Charge {
    pub(super) holders: Vec<(Holder, Part)>,
    /// Where it is past its part, it may take a place in the reserve while fewer than this many of those are taken.
    pub(super) reserve: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    Table(TableId),
    /// Statements that lock all of its many partitions.
    LocksOf(TableId),
    Client(Client),
    Users,
    UsersOf(TableId),
    /// Whatever has a place in the reserve.
    Reserve,
}

/// How much of what the others leave a holder may take. Whoever holds nothing may take one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// This one is of all there is, rounded up, and never the whole of that.
    TwoThirds,
    Half,
    /// On tables that nobody is using, it may take all but the last. So a client whose work is stuck on one table can
    /// still use another.
    Third,
    AtMost(usize),
}

impl TableId {
    pub fn of(schema: &str, name: &str) -> Self {
        Self(xxh3_64([schema, name].join("\0").as_bytes()))
    }
}

impl Client {
    pub fn user(subject: &str) -> Self {
        static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self::User(SECRET.hash_one(subject))
    }

    pub fn at(address: IpAddr) -> Self {
        Self::Address(match address {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        })
    }
}

/// In each of these, `tables` are all that the work reads or writes, as a lock on any of them would stop it. A
/// `client` of `None` is exempt, or is Levee itself.
impl Charge {
    /// A batch of rows, which many clients share.
    pub fn rows(tables: &[TableId]) -> Self {
        Self::default().and(tables.iter().copied().map(Holder::Table), Part::Half)
    }

    /// A query that is not known to be quick. A client can make up any number of them.
    pub fn new_query(tables: &[TableId], client: Option<Client>) -> Self {
        Self::rows(tables).and(client.map(Holder::Client), Part::Third)
    }

    /// A cached query that was quick when it was last loaded. A flood of new queries must leave it fresh.
    pub fn reload(tables: &[TableId]) -> Self {
        Self { reserve: 1, ..Self::rows(tables) }
    }

    /// A user's groups, without which they can read nothing. Reloads that are stuck must leave it a place.
    pub fn membership(tables: &[TableId]) -> Self {
        Self { reserve: 2, ..Self::rows(tables) }
    }

    /// A write with the service token, or a queued one.
    pub fn write(table: TableId) -> Self {
        Self::default().and([Holder::Table(table)], Part::TwoThirds)
    }

    /// Users together leave something to the service, on each table and in all.
    pub fn users_write(table: TableId, client: Option<Client>) -> Self {
        let all_users = Self::write(table).and([Holder::Users], Part::TwoThirds);
        all_users.and([Holder::UsersOf(table)], Part::Half).and(client.map(Holder::Client), Part::Third)
    }

    /// For something of which one client may hold a fixed amount, such as streams or bytes.
    pub fn up_to(most: usize, client: Option<Client>) -> Self {
        Self::default().and(client.map(Holder::Client), Part::AtMost(most))
    }

    /// The same for a statement that locks every partition of `tables`. All sessions share one table of locks, so
    /// one such statement is out at a time.
    pub fn locking_all_of(self, tables: &[TableId]) -> Self {
        self.and(tables.iter().copied().map(Holder::LocksOf), Part::AtMost(1))
    }

    /// The same in the reserve, where only fixed amounts still apply.
    pub(super) fn in_reserve(&self) -> Self {
        let fixed = self.holders.iter().copied().filter(|(_, part)| matches!(part, Part::AtMost(_)));
        Self { holders: fixed.collect(), reserve: 0 }.and([Holder::Reserve], Part::AtMost(self.reserve))
    }

    fn and(mut self, holders: impl IntoIterator<Item = Holder>, part: Part) -> Self {
        for holder in holders {
            if !self.holders.contains(&(holder, part)) {
                self.holders.push((holder, part));
            }
        }
        self
    }
}
