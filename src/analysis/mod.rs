//! Works out from SQL what could change its answer. Nothing here does I/O.
//!
//! ```text
//! SQL text, catalog facts ── reader ─→ graph ── solve ─→ pins ── plan ─→ Dependencies ── lookups ─→ tags, an end
//!                            once for an epoch                                           for each load
//! ```
//!
//! Each mention of a table ends at one of three levels, and whatever is not understood falls to the next:
//!
//! | level | what is known | the entry lasts until |
//! |---|---|---|
//! | pinned | every row that matters has one of a few values in a column | such a row changes |
//! | table-wide | only the table | a column that is read changes in any row |
//! | unwatched | not even that | the bound has passed |
//!
//! **The invariant:** deleting every row outside a mention's pin, for that mention alone, cannot change the answer, in
//! any state of the database in which the lookups give the same values.
//!
//! The parser is not Postgres's, so soundness does not rest on it. Each word of a text is either accounted for by the
//! tree, or is taken for whatever it could name.

mod describe;
mod facts;
mod graph;
mod lookups;
mod plan;
mod plpgsql;
mod reader;
mod settings;
mod solve;
mod text;

pub use self::facts::{Facts, FunctionFacts, Name, Named, RelationFacts, TableKind, UserFacts};
pub use self::graph::{Cause, Operation, Reason};
pub use self::lookups::{Inputs, JoinedRows, Lookups, Part, Question, Watched};
pub use self::plan::{Analysis, Dependencies, Level, Mention, Pin, Root};
pub use self::settings::{SettingRead, Settings};
pub use self::solve::Step;
pub use self::text::{arms, names_the_clock};
