//! From a request to its plan, in one step: for reads, for streams and for `explain`.
//!
//! ```text
//! may it read the resource? → what does it ask for? → which ids? → which query? → its scope in each resource
//! ```
//!
//! The right comes first, as even a 400 or a 503 tells something of a resource. It goes by meaning and not by
//! spelling: `/products/42` and `/products?id=eq.42` have one subject, and differ only in how that is presented.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;

use super::asked::{Asked, ListOptions};
use super::call::ReadCall;
use super::compatible;
use super::ids::parse_ids;
use super::parsed::{Parsed, without};
use super::policy;
use super::posted::PostedArguments;
use super::request::consistency;
use crate::admission::Client;
use crate::cache::{Failure, Subject};
use crate::http::access::{Halt, Requester};
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::model::{Consistency, Key, Scope};
use crate::postgres::Shape;
use crate::query::{Flaw, Form, QueryRequest, is_plain, row_of_list};

pub struct ReadPlan {
    pub subjects: Subjects,
    /// The rows that its reader may see. A query holds its reader's scopes itself, so there this is all.
    pub scope: Scope,
    /// It is one row, and is presented as a list with these options.
    pub as_list: Option<ListOptions>,
    /// Its path is `me`, which gives another row to each user.
    pub is_personal: bool,
    /// Postgres's policies decide what its reader sees.
    pub has_role: bool,
    pub consistency: Consistency,
    pub takes_fallback: bool,
    /// Whom its load and its reply count against.
    pub client: Option<Client>,
}

pub enum Subjects {
    Row(Subject),
    /// Each has an entry of its own.
    Batch(Vec<Subject>),
    Query(Subject, Arc<Parsed>),
    /// The resource does not match its table.
    Unserved,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entries {
    /// Plain rows come from the entries that all readers share.
    Any,
    /// One entry holds all of the answer, and nothing that its reader may not see.
    One,
}

/// What a request asks for, before it is known how that is read.
struct Named<'a> {
    form: Form,
    ids: Vec<Key>,
    /// Those that do not name the ids.
    parameters: Cow<'a, str>,
    as_list: Option<ListOptions>,
}

pub fn resolve(
    call: ReadCall,
    read: &Read,
    head: &Parts,
    requester: &mut Requester,
    entries: Entries,
) -> Result<ReadPlan, Halt> {
    requester.may_read(&call.resource.config)?;
    match plan(call, read, head, requester, entries) {
        // It would name the columns of a table that Postgres does not let this role read.
        Err(Halt::Refused(problem)) if problem.status() == StatusCode::BAD_REQUEST => {
            let config = &call.resource.config;
            Err(policy::denial(call, config, requester.role(config)?).unwrap_or(problem).into())
        }
        other => other,
    }
}

fn plan(
    call: ReadCall,
    read: &Read,
    head: &Parts,
    requester: &mut Requester,
    entries: Entries,
) -> Result<ReadPlan, Halt> {
    let config = &*call.resource.config;
    let (asked, query) = (Asked::of(call.resource, read, head)?, head.uri.query().unwrap_or_default());
    let own_consistency = consistency(config.consistency, &head.headers)?;
    let is_compatible = compatible::is_asked_for(&head.headers)?;
    let mut plan = ReadPlan {
        subjects: Subjects::Unserved,
        scope: Scope::All,
        as_list: None,
        is_personal: matches!(asked, Asked::Row(id) if config.is_users_own_id(id)),
        has_role: false,
        consistency: own_consistency,
        takes_fallback: false,
        client: None,
    };
    let state = call.resource.feed.state();
    let Some(shape) = state.shape(config.id) else {
        let is_plain_row = matches!(asked, Asked::Row(_)) && is_plain(query) && !is_compatible;
        plan.takes_fallback = own_consistency == Consistency::Bounded && is_plain_row;
        return Ok(plan);
    };

    let role = requester.role(config)?;
    if is_compatible {
        compatible::check_request(&shape.table, asked, role.is_some(), &head.headers)?;
    }

    let row = |key| Named { form: Form::Row, ids: vec![key], parameters: query.into(), as_list: None };
    let Named { form, mut ids, parameters, as_list } = match asked {
        Asked::Row(_) if plan.is_personal => row(requester.own_key(config, &shape.key, own_consistency)?),
        Asked::Row(id) => row(shape.key.parse_escaped(id)?),
        Asked::Batch => {
            let parameters = without(query, |parameter| parameter.name == "ids").into();
            Named { form: Form::Batch, ids: parse_ids(&shape.key, query)?, parameters, as_list: None }
        }
        Asked::List(options) => list(shape, query, options)?,
    };
    plan.as_list = as_list;

    let can_share_rows =
        entries == Entries::Any || form == Form::Row && requester.may_read(config)?.is_none();
    if matches!(form, Form::Row | Form::Batch) && can_share_rows && role.is_none() && is_plain(&parameters) {
        plan.scope = requester.scope(config, own_consistency)?;
        plan.takes_fallback = own_consistency == Consistency::Bounded && as_list.is_none();
        plan.subjects = match ids.pop_if(|_| form == Form::Row) {
            Some(key) => Subjects::Row(Subject::Row(key)),
            None => Subjects::Batch(ids.into_iter().map(Subject::Row).collect()),
        };
    } else {
        let is_counted = as_list.is_none() && matches!(asked, Asked::List(options) if options.is_counted);
        let posted = head.extensions.get().map(|PostedArguments(json)| &**json);
        let parsed = parse(
            call,
            shape,
            QueryRequest { parameters: &parameters, posted, form, is_counted, is_compatible },
            requester,
        )?;
        let document = &parsed.query.document;
        if is_compatible {
            compatible::check_embedded(document)?;
        }
        plan.consistency = consistency(document.consistency, &head.headers)?;
        let query =
            if document.is_list() { parsed.query.clone() } else { Arc::new(parsed.query.with_ids(ids)) };
        let query = match role {
            Some(role) => {
                policy::users_query(call, head, requester, (role, plan.consistency), &parsed, query)?
            }
            None => {
                let scopes = document.configs().map(|config| requester.scope(config, plan.consistency));
                query.within(scopes.collect::<Result<_, _>>()?)
            }
        };
        plan.has_role = role.is_some();
        plan.subjects = Subjects::Query(Subject::Query(query), parsed);
    }
    plan.client = requester.client(call.client);
    Ok(plan)
}

fn list<'a>(shape: &Shape, query: &'a str, options: ListOptions) -> Result<Named<'a>, Problem> {
    let resource = &shape.table.resource;
    match row_of_list(query, resource).map(|(id, others)| (shape.key.parse(id.as_str()), others)) {
        Some((Ok(key), others)) => {
            Ok(Named { form: Form::Row, ids: vec![key], parameters: others.into(), as_list: Some(options) })
        }
        // A filter takes some values that no key has.
        Some((Err(flaw), _)) if !resource.can_filter_by_key() => Err(flaw.into()),
        _ if resource.has_lists() => {
            let form = match &shape.table.signature {
                Some(signature) if !signature.returns_set => Form::Result,
                _ if options.wants_object => Form::OnlyMatch,
                _ => Form::List,
            };
            Ok(Named { form, ids: Vec::new(), parameters: query.into(), as_list: None })
        }
        _ => Err(Problem::bad_request(
            "ids_required",
            "this resource has no lists, as its configuration has neither filter nor sort. Name the rows, as ?ids=1,2,3, \
             or one by its key, as ?id=eq.1 with nothing else but select and a limit from 1 to max_rows",
        )),
    }
}

fn parse(
    call: ReadCall,
    shape: &Shape,
    request: QueryRequest,
    requester: &mut Requester,
) -> Result<Arc<Parsed>, Halt> {
    let rejection = match call.state.queries.parse(&call.state.registry, call.resource, &shape.table, request)
    {
        Ok(parsed) => return Ok(parsed),
        Err(rejection) => rejection,
    };
    // Even a 400 tells something of an embedded resource, so whoever may not read that is refused first.
    for resource in &rejection.resources {
        requester.may_read(resource)?;
        if let Some(denial) = policy::denial(call, resource, requester.role(resource)?) {
            return Err(denial.into());
        }
    }
    Err(match rejection.flaw {
        Flaw::Invalid(detail) => Problem::bad_request("invalid_query", detail).into(),
        Flaw::Unserved => Failure::Schema.into(),
    })
}

impl ReadPlan {
    /// The subject of a plan for [`Entries::One`].
    pub fn only_subject(&self) -> Result<&Subject, Failure> {
        match &self.subjects {
            Subjects::Row(subject) | Subjects::Query(subject, _) => Ok(subject),
            Subjects::Batch(_) | Subjects::Unserved => Err(Failure::Schema),
        }
    }
}

impl Subjects {
    pub fn as_slice(&self) -> &[Subject] {
        match self {
            Self::Row(subject) | Self::Query(subject, _) => std::slice::from_ref(subject),
            Self::Batch(rows) => rows,
            Self::Unserved => &[],
        }
    }
}
