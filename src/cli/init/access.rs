//! Who may read a table, given what the user asked for. Nobody is given a row that row security may deny them.

use clap::ValueEnum;

use super::draft::Draft;
use super::text::{comment, quoted};
use crate::model::words;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReadMode {
    /// Anyone
    Public,
    /// Whoever has a token
    Service,
    /// Whoever has a JWT
    User,
    /// The user in the row's `user_id` or `owner_id`
    Owner,
    /// Whoever Postgres's grants and row security let; it writes a whole file, with lists and functions
    Policy,
}

pub struct Readers {
    pub mode: ReadMode,
    owner: Option<String>,
    /// Why the mode is not the one that was asked for.
    caveat: Option<&'static str>,
}

impl Readers {
    /// A mode that may show a row which the policies hide becomes `service`.
    pub fn of(draft: &Draft, wanted: ReadMode) -> Self {
        let names =
            draft.served.iter().filter(|column| column.key_kind().is_some()).map(|column| &column.name);
        let owner = ["ownerid", "userid"]
            .into_iter()
            .find_map(|owner| names.clone().find(|name| words(name).concat() == owner));
        let security = &draft.row_security;
        let caveat = match (wanted, owner) {
            (ReadMode::Public | ReadMode::User, _) if !security.shows_all_rows() => {
                Some("row security may hide some rows")
            }
            (ReadMode::Owner, None) => Some("no column is named owner_id or user_id"),
            (ReadMode::Owner, Some(owner)) if !security.shows_users_their_rows(owner) => {
                Some("row security may hide some of a user's own rows")
            }
            _ => None,
        };
        let mode = if caveat.is_some() { ReadMode::Service } else { wanted };
        Self { mode, owner: owner.filter(|_| wanted == ReadMode::Owner).cloned(), caveat }
    }

    /// Unless the user `has_chosen`, `read` is only proposed, and the resource is not served yet.
    pub fn settings(&self, draft: &Draft, has_chosen: bool) -> String {
        let mut lines = String::new();
        if !draft.row_security.shows_all_rows() {
            lines += "# Only read = \"policy\" applies row security, so any other must grant no more than it does:\n";
            lines.extend(draft.row_security.describe().iter().map(|line| comment(&format!("  {line}"))));
        }
        let mark = if has_chosen { "" } else { "# " };
        let caveat = self.caveat.map(|caveat| format!("   # as {caveat}")).unwrap_or_default();
        lines += &format!("{mark}read = {}{caveat}\n", quoted(&format!("{:?}", self.mode).to_lowercase()));
        if let Some(owner) = &self.owner {
            let mark = if self.mode == ReadMode::Owner { "" } else { "# " };
            lines += &format!(
                "{mark}owner = {}   # guessed from its name: it must hold the JWT's subject\n",
                quoted(owner)
            );
        }
        lines
    }
}
