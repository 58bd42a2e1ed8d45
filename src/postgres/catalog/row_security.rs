//! Which rows row security is known to show, for `levee init`. A row that is not known to be shown may be hidden.

use serde::Deserialize;
use sqlx::PgConnection;

use super::facts;
use crate::postgres::{Error, Relation, quote};

const HAS_ANY: &str = "SELECT EXISTS (SELECT FROM pg_class WHERE relrowsecurity)";
const UID_SOURCE: &str = "SELECT prosrc FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace \
                          WHERE nspname = 'auth' AND proname = 'uid' AND pronargs = 0";

/// With only these words, a function can do no more than read the JWT's subject, as Supabase's `auth.uid()` does.
const UID_WORDS: &str = "select coalesce nullif current_setting true json jsonb uuid text \
                         request.jwt.claims request.jwt.claim.sub sub";

/// The row security that bears on one table or view.
pub struct RowSecurity {
    relation: i64,
    /// The tables that it shows rows of, and whose policies may hide some.
    hiding: Vec<Guard>,
    /// The functions of its views that may read any table, if any table has row security.
    unclear: Vec<String>,
    /// `auth.uid()` is known to give the JWT's subject.
    is_uid_subject: bool,
}

/// A row of `sql/guards.sql`.
#[derive(Deserialize)]
struct Guard {
    oid: i64,
    table: String,
    has_row_security: bool,
    policies: Vec<Policy>,
}

#[derive(Deserialize)]
struct Policy {
    name: String,
    condition: String,
    is_permissive: bool,
    is_for_all_roles: bool,
}

impl RowSecurity {
    pub(super) async fn read(conn: &mut PgConnection, relation: &Relation) -> Result<Self, Error> {
        let mut guards: Vec<Guard> = facts::fetch(conn, include_str!("sql/guards.sql"), relation.oid).await?;
        let sources: Vec<_> = guards.iter().map(|guard| guard.oid).collect();
        let called: Vec<String> = facts::fetch(conn, include_str!("sql/called.sql"), &sources).await?;
        let has_any: bool = sqlx::query_scalar(HAS_ANY).fetch_one(&mut *conn).await?;
        let uid: Option<String> = sqlx::query_scalar(UID_SOURCE).fetch_optional(conn).await?;

        guards.retain(|guard| guard.has_row_security && !guard.shows(&["true".into()]));
        Ok(Self {
            relation: relation.oid,
            hiding: guards,
            unclear: if has_any { called } else { Vec::new() },
            is_uid_subject: uid.is_some_and(|source| gives_subject(&source)),
        })
    }

    pub fn shows_all_rows(&self) -> bool {
        self.hiding.is_empty() && self.unclear.is_empty()
    }

    /// Whether a user of any role is shown every row that has their subject in the column `owner`.
    pub fn shows_users_their_rows(&self, owner: &str) -> bool {
        let mut conditions = Vec::new();
        for column in [owner.to_owned(), quote::ident(owner)] {
            for subject in ["auth.uid()", "( SELECT auth.uid() AS uid)"] {
                conditions.extend([format!("({column} = {subject})"), format!("({subject} = {column})")]);
            }
        }
        // Under a view, a column of that name may be any other.
        let shows_them =
            |guard: &Guard| guard.oid == self.relation && self.is_uid_subject && guard.shows(&conditions);
        self.unclear.is_empty() && self.hiding.iter().all(shows_them)
    }

    /// A sentence for each thing that may hide rows.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Guard { table, policies, .. } in &self.hiding {
            if policies.is_empty() {
                lines.push(format!("{table} has no policy for reads, so it shows no row."));
            }
            for Policy { name, condition, is_permissive, is_for_all_roles } in policies {
                let condition = condition.split_whitespace().collect::<Vec<_>>().join(" ");
                let kind = if *is_permissive { "" } else { ", restrictive" };
                let roles = if *is_for_all_roles { "" } else { ", for some roles" };
                lines.push(format!("The policy {name:?} is: {condition} (on {table}{kind}{roles})"));
            }
        }
        lines.extend(
            self.unclear.iter().map(|name| format!("{name} may read a table that has row security.")),
        );
        lines
    }
}

impl Guard {
    /// Whether a policy with one of these conditions shows its rows to every role, and none takes any away.
    fn shows(&self, conditions: &[String]) -> bool {
        self.policies.iter().all(|policy| policy.is_permissive)
            && self
                .policies
                .iter()
                .any(|policy| policy.is_for_all_roles && conditions.contains(&policy.condition))
    }
}

fn gives_subject(source: &str) -> bool {
    let source = source.to_lowercase();
    let mut words = source.split(|letter: char| !letter.is_alphanumeric() && !"_.".contains(letter));
    words.clone().any(|word| word.ends_with("sub"))
        && words.all(|word| word.is_empty() || UID_WORDS.split(' ').any(|known| known == word))
}
