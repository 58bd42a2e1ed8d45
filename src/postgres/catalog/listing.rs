//! Which tables and views there are, and which of them a name means.

use serde::Deserialize;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::model::nearest;
use crate::postgres::Error;

/// Every table and view of the application.
pub struct TableListing(pub Vec<Listed>);

#[derive(Deserialize)]
pub struct Listed {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    /// Its name alone finds it.
    pub is_visible: bool,
    pub is_in_search_path: bool,
    /// It is a partition, or belongs to an extension.
    pub is_part: bool,
}

#[derive(Deserialize)]
pub struct ListedFunction {
    pub name: String,
    /// What the setting `function` calls it.
    pub setting: String,
    pub is_volatile: bool,
    pub returns_set: bool,
}

impl Listed {
    /// What the setting `table` calls it.
    pub fn setting(&self) -> String {
        if self.is_visible { self.name.clone() } else { self.qualified() }
    }

    pub fn qualified(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}

impl TableListing {
    pub(super) async fn read(conn: &mut PgConnection) -> Result<Self, Error> {
        let rows: Vec<Json<Listed>> =
            sqlx::query_scalar(include_str!("sql/listing.sql")).fetch_all(conn).await?;
        Ok(Self(rows.into_iter().map(|row| row.0).collect()))
    }

    /// The table that the setting `table = name` means.
    pub fn find(&self, name: &str) -> Option<&Listed> {
        let qualified = self.0.iter().find(|table| table.qualified() == name);
        qualified.or_else(|| self.0.iter().find(|table| table.is_visible && table.name == name))
    }

    /// Says that there is no table `name`, and which may have been meant.
    pub fn absence(&self, name: &str) -> String {
        let bare = name.rsplit('.').next().unwrap_or(name);
        let meant = nearest(bare, self.0.iter().map(|table| table.name.as_str()));
        let namesakes = self.0.iter().filter(|table| Some(table.name.as_str()) == meant);
        let is_in_named_schema = |table: &Listed| name.starts_with(&format!("{}.", table.schema));
        let advice = match namesakes.min_by_key(|table| (!is_in_named_schema(table), !table.is_visible)) {
            Some(table) => format!("did you mean {:?}?", table.setting()),
            None => "write it as the catalog spells it, without quotes, and as \"schema.table\" if it is \
                     outside the search path"
                .into(),
        };
        format!("there is no table or view {name:?}: {advice}")
    }
}
