//! The fixed limits that a user can meet. `docs/limits.md` has the same in one table.

// A request.

pub const MOST_HEAD_BYTES: usize = 32 << 10;
pub const MOST_BODY_BYTES: usize = 1 << 20;
/// The body of a POST to a function.
pub const MOST_ARGUMENT_BYTES: usize = 64 << 10;
pub const DEEPEST_JSON: usize = 64;
/// The longest text key, or text part of a key, in bytes.
pub const LONGEST_TEXT_KEY: usize = 512;
pub const MOST_KEY_COLUMNS: usize = 8;
pub const MOST_IDS: usize = 250;
/// In one `POST /_live`.
pub const MOST_WATCHES: usize = 1000;

// A query and its reply.

pub const MOST_CONDITIONS: usize = 32;
pub const DEEPEST_GROUP: usize = 8;
pub const MOST_VALUES: usize = 250;
/// In bytes, for a search too. Postgres matches by recursion, so a much longer one could fail on some rows.
pub const LONGEST_PATTERN: usize = 1000;
pub const MOST_REGEX_REPEATS: usize = 1000;
pub const MOST_ITEMS: usize = 250;
pub const MOST_EMBEDDED: usize = 16;
pub const DEEPEST_EMBEDDING: usize = 4;
/// Each test of an embedding, and each order by one, is a subquery that repeats those of the embedded rows.
pub const MOST_SUBQUERIES: usize = 128;
pub const MOST_SORTS: usize = 32;
pub const LONGEST_JSON_PATH: usize = 8;
/// As long as a name in Postgres, in bytes. Every row of a reply repeats it.
pub const LONGEST_ALIAS: usize = 63;
pub const MOST_OFFSET: u32 = 10_000;
/// The most rows that a whole reply may hold, embedded ones included.
pub const MOST_ROWS: usize = 10_000;
pub const MOST_REPLY_BYTES: usize = 16 << 20;
/// The most groups that a `member` table may give one user.
pub const MOST_GROUPS: u32 = 5000;

// What SQL depends on. Past one of these, a read falls to the next level, and is not refused.

/// The tokens of one statement. A longer one is only scanned for names.
pub const MOST_PARSED_TOKENS: usize = 10_000;
/// The tokens and expressions of a resource, with all its views and functions inlined.
pub const MOST_ANALYSED_PARTS: usize = 200_000;
pub const DEEPEST_ANALYSIS: usize = 1000;
pub const DEEPEST_CALL: usize = 16;
/// The joins that a pin is carried across.
pub const MOST_LOOKUP_STEPS: usize = 4;
pub const MOST_PIN_VALUES: usize = 2000;
/// Each tag that an entry has may be checked on a read. Past this many, it depends on whole tables.
pub const MOST_TAGS: usize = 2000;

// Writes.

pub const LONGEST_IDEMPOTENCY_KEY: usize = 255;
/// Writes that are under way together do not see each other's, so a user can get a few more.
pub const MOST_RECEIPTS_OF_USER: i64 = 10_000;
pub const MOST_REFUSED_WRITES: i64 = 100_000;
pub const MOST_REFUSED_MIB: i64 = 256;
pub const MOST_WRITES_IN_FLIGHT: usize = 4096;

// An HTTP/2 connection.

/// Browsers open no more than this many, whatever the server allows.
pub const MOST_HTTP2_STREAMS: u32 = 256;
/// So many of a connection's streams may be endless. The rest are left to its other requests, which a browser would
/// otherwise keep waiting for ever.
pub const MOST_ENDLESS_STREAMS: usize = 224;
