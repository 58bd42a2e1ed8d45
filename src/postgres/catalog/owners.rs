//! Refuses a rule for users that could never match a row, or whose changes Levee could not follow.

use std::mem::discriminant;

use super::facts;
use super::inspect::Inspection;
use crate::config::MemberTable;
use crate::model::KeyKind;
use crate::postgres::{Column, Error, Relation, RelationKind, ValueForm};

/// Whether `root` can be the resource's table. That of a `member` rule must be one whose own trigger sees
/// every change, as the rule has no `depends_on` and a right is never left to a TTL.
pub fn admits_member_table(inspection: &mut Inspection<'_>, root: &Relation) -> bool {
    let flaw = match root.kind {
        _ if !inspection.resource.is_membership => return true,
        RelationKind::View => "is a view",
        RelationKind::Function => "is a function",
        RelationKind::Materialized => "is a materialized view",
        RelationKind::Foreign => "is a foreign table",
        _ if root.has_heirs => "has inheritance children",
        RelationKind::Table | RelationKind::Partitioned => return true,
    };
    inspection.refuse(format!(
        "table: {root} {flaw}, so no trigger on it would see a member leave. Name the table that holds the \
         memberships, and put any condition in the rule's `where`. If they come from several tables, keep \
         them in one with triggers of your own"
    ));
    false
}

pub async fn check_owner(inspection: &mut Inspection<'_>, columns: &[Column]) -> Result<(), Error> {
    let resource = inspection.resource;
    let Some(owner) = columns.iter().find(|column| resource.owner.as_ref() == Some(&column.name)) else {
        return Ok(());
    };
    let is_scalar = matches!(
        owner.form,
        ValueForm::Numeric { .. } | ValueForm::Unsigned { .. } | ValueForm::Name | ValueForm::Other
    );
    if owner.is_array || owner.base_key_kind().is_none() && !is_scalar {
        inspection.refuse(format!(
            "{}: {:?} is {}, which no claim can equal. Name an integer, uuid or text column",
            if resource.is_membership { "user" } else { "owner" },
            owner.name,
            owner.type_sql
        ));
    }
    // The resource that reads the member table reports what is missing there.
    let Some(member) = &resource.member else { return Ok(()) };
    let Some(table) = facts::relations(inspection.conn, &member.table).await?.into_iter().next() else {
        return Ok(());
    };
    let columns = facts::columns(inspection.conn, &table).await?;
    if let Some(group) = columns.iter().find(|column| column.name == member.group)
        && !can_be_equal(owner, group)
    {
        inspection.refuse(format!(
            "member: {table}.{} is {}, and can never equal the owner {:?}, which is {}",
            group.name, group.type_sql, owner.name, owner.type_sql
        ));
    }
    Ok(())
}

/// Users who could create or change memberships could join any group. `family` is the resource's table
/// with its partitions.
pub async fn check_member_tables(inspection: &mut Inspection<'_>, family: &[Relation]) -> Result<(), Error> {
    for name in &inspection.resource.member_tables {
        let members = facts::relations(inspection.conn, name).await?;
        if family.iter().any(|written| members.iter().any(|table| table.oid == written.oid)) {
            inspection.refuse(MemberTable::self_service_fault(name));
        }
    }
    Ok(())
}

/// They are compared as text, and a text column can hold any spelling.
fn can_be_equal(one: &Column, other: &Column) -> bool {
    match (one.base_key_kind(), other.base_key_kind()) {
        (Some(KeyKind::Text), _) | (_, Some(KeyKind::Text)) | (None, _) | (_, None) => true,
        (Some(one), Some(other)) => discriminant(&one) == discriminant(&other),
    }
}
