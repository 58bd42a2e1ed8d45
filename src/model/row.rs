//! A row as it is served.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// JSON, as Postgres rendered it.
    pub body: Box<[u8]>,
    /// The value of the resource's `owner` column.
    pub owner: Option<Box<str>>,
}
