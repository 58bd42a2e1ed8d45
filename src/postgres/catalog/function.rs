//! Finds the function that a resource serves, with the columns of its result and the parameters that a request sets.

use std::sync::Arc;

use serde::Deserialize;
use sqlx::PgConnection;

use super::inspect::Inspection;
use super::{analysing, facts, lists, looks_secret};
use crate::analysis::{Facts, FunctionFacts, Name};
use crate::postgres::{Column, Error, Fault, Relation, RelationKind, Target};
use crate::query::{FunctionParameter, Signature};

/// A row of `sql/overloads.sql`.
#[derive(Deserialize)]
struct Overload {
    oid: i64,
    schema_oid: i64,
    schema: String,
    name: String,
    /// Of its inputs, with commas between.
    types: String,
    missing_grants: Vec<String>,
}

pub struct ServedFunction {
    pub root: Relation,
    pub columns: Vec<Column>,
    pub facts: Arc<FunctionFacts>,
    pub signature: Signature,
    /// One for each of the signature's parameters.
    pub parameters: Vec<Column>,
}

/// `setting` is a name, which the types of the inputs may follow in brackets.
pub async fn find(
    inspection: &mut Inspection<'_>,
    known: &mut Facts,
    setting: &str,
) -> Result<Option<ServedFunction>, Error> {
    let Some(overload) = choose(inspection, setting).await? else { return Ok(None) };
    let Overload { oid, schema_oid, schema, name, missing_grants, .. } = overload;
    inspection.plan.faults.extend(missing_grants.into_iter().map(Fault::Lacks));
    inspection.plan.definition.objects.extend([oid, schema_oid]);
    let whole_name = (schema.clone(), name.clone());
    analysing::look_up(inspection.conn, known, [whole_name.clone()].into()).await?;
    let Some(function) = known.names[&whole_name].functions.iter().find(|it| it.oid == oid).cloned() else {
        return Ok(None);
    };
    if let Some(flaw) = flaw(&function) {
        inspection.refuse(format!("function: {schema}.{name} {flaw}"));
        return Ok(None);
    }

    let outputs = function.parameters.iter().filter(|parameter| parameter.is_output);
    let mut outputs: Vec<_> = outputs.map(|output| (output.name.as_str(), output.data_type.oid)).collect();
    outputs.retain(|(name, _)| !name.is_empty());
    let is_bare = outputs.is_empty() && function.result_relation.is_none();
    let columns = match &function.result_relation {
        Some(composite) => {
            analysing::look_up(inspection.conn, known, [composite.clone()].into()).await?;
            let oid = known.relation(composite).map_or(0, |relation| relation.oid);
            facts::columns_and_composites(inspection.conn, oid).await?.0
        }
        None if is_bare => facts::columns_of_types(inspection.conn, &[(&name, function.result.oid)]).await?,
        None => facts::columns_of_types(inspection.conn, &outputs).await?,
    };
    let inputs: Vec<_> = function.inputs().map(|input| (input.name.as_str(), input.data_type.oid)).collect();
    let parameters = facts::columns_of_types(inspection.conn, &inputs).await?;
    let described = function.inputs().zip(&parameters).map(|(input, column)| FunctionParameter {
        name: input.name.clone(),
        kind: lists::value_kind(column),
        is_json: column.is_json(),
        is_required: input.default.is_none(),
        is_variadic: input.is_variadic,
    });
    let signature = Signature { parameters: described.collect(), returns_set: function.returns_set, is_bare };
    let (kind, has_heirs, has_default_partition, is_ours) = (RelationKind::Function, false, false, false);
    let root = Relation { oid, schema_oid, schema, name, kind, has_heirs, has_default_partition, is_ours };
    Ok(Some(ServedFunction { root, columns, facts: function, signature, parameters }))
}

impl ServedFunction {
    /// Those that are served unless the resource lists its own. Where it returns a table's rows, nobody has chosen them.
    pub fn default_columns(&self) -> Vec<String> {
        let is_secret = |column: &Column| {
            self.facts.result_relation.as_ref().is_some_and(|(_, table)| looks_secret(table, column))
        };
        self.columns.iter().filter(|column| !is_secret(column)).map(|column| column.name.clone()).collect()
    }

    /// A call for which Postgres only has to find the function. The subqueries keep the planner from running it.
    pub fn trial_call(&self, target: &Target) -> String {
        let parameters = self.signature.parameters.iter().zip(&self.parameters);
        target.call(
            parameters.map(|(parameter, column)| (parameter, format!("(SELECT NULL::{})", column.type_sql))),
        )
    }
}

/// The schema and the name of the function `name()`.
pub async fn without_parameters(conn: &mut PgConnection, name: &str) -> Result<Option<Name>, Error> {
    let all: Vec<Overload> = facts::fetch(conn, include_str!("sql/overloads.sql"), name).await?;
    Ok(all.into_iter().find(|overload| overload.types.is_empty()).map(|found| (found.schema, found.name)))
}

async fn choose(inspection: &mut Inspection<'_>, setting: &str) -> Result<Option<Overload>, Error> {
    let (name, types) = match setting.trim().strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        Some((name, types)) => (name.trim(), Some(types)),
        None => (setting, None),
    };
    let mut all: Vec<Overload> =
        facts::fetch(inspection.conn, include_str!("sql/overloads.sql"), name).await?;
    let spelled = all.iter().map(|it| format!("function = \"{}.{}({})\"", it.schema, it.name, it.types));
    let choices = spelled.collect::<Vec<_>>().join(", or ");
    all.retain(|overload| {
        types.is_none_or(|types| types.replace(' ', "") == overload.types.replace(' ', ""))
    });
    match all.len() {
        1 => return Ok(all.pop()),
        0 if choices.is_empty() => inspection.refuse(format!(
            "there is no function {name:?}: write it as the catalog spells it, without quotes, and as \
             \"schema.name\" if it is outside the search path"
        )),
        0 => inspection.refuse(format!("no function {name:?} has these types: write {choices}")),
        _ => inspection.refuse(format!("several functions are named {name:?}: write {choices}")),
    }
    Ok(None)
}

/// Why it cannot be served, and what to do.
fn flaw(function: &FunctionFacts) -> Option<&'static str> {
    let outputs: Vec<_> = function.parameters.iter().filter(|parameter| parameter.is_output).collect();
    let has_named_outputs = outputs.len() > 1 && outputs.iter().all(|output| !output.name.is_empty());
    let is_polymorphic = |base: &str| base.starts_with("any") || ["record", "internal"].contains(&base);
    Some(if function.is_volatile {
        "is VOLATILE, so it may write. If it only reads, run ALTER FUNCTION ... STABLE"
    } else if function.parameters.iter().any(|it| it.data_type.base.as_deref().is_some_and(is_polymorphic)) {
        "has a parameter without a fixed type. Serve a function that calls it with one"
    } else if function.has_pseudo_result && !has_named_outputs {
        "does not declare what it returns. Give it a type, or name its columns with RETURNS TABLE"
    } else if function.inputs().any(|input| input.name.is_empty()) {
        "has a parameter without a name, and a request gives its arguments by name"
    } else {
        return None;
    })
}
