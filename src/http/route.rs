//! What a request's method and path ask for. This is the only place that reads the API's paths.

use std::sync::Arc;

use axum::http::Method as HttpMethod;
use compact_str::CompactString;
use percent_encoding::percent_decode_str;

use crate::config::{Method, ResourceConfig};
use crate::registry::{Registry, Resource};

/// A segment of the path, or the several of a composite id, still percent-encoded.
pub type Segment = CompactString;

pub enum Route<'a> {
    Read(&'a Arc<Resource>, Read),
    /// A read of a function that has its arguments in the body.
    PostedCall(&'a Arc<Resource>),
    /// Many watches on one stream, which the body names.
    Live,
    Write(&'a Arc<Resource>, Write),
    Queue(Queue),
    Docs(Docs),
    /// With the resource that the path starts with, if any.
    Unserved(Option<&'a Arc<Resource>>, Unserved),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Read {
    Row(Segment),
    /// A batch, a list, or the call of a function.
    Many,
}

#[derive(Debug, PartialEq)]
pub enum Write {
    Create,
    /// A PUT, PATCH or DELETE.
    Change(Method, Segment),
    Count {
        id: Segment,
        column: String,
        direction: Direction,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Direction {
    Increment,
    Decrement,
}

/// `/_writes`. Each segment is a write's id.
#[derive(Debug, PartialEq)]
pub enum Queue {
    List,
    Show(Segment),
    Retry(Segment),
    Skip(Segment),
}

#[derive(Debug, PartialEq)]
pub enum Docs {
    OpenApi,
    Page,
    Asset(Segment),
}

#[derive(Debug, PartialEq)]
pub enum Unserved {
    Path,
    /// With those that the path takes.
    Method(Vec<&'static str>),
}

/// What can be asked of a resource.
#[derive(Debug, PartialEq)]
enum Action {
    Read(Read),
    Write(Write),
}

impl<'a> Route<'a> {
    /// The route of a `path` that a client has sent. Nothing is served outside `base_path`.
    pub fn under(base_path: &str, registry: &'a Registry, method: &HttpMethod, path: &str) -> Self {
        match path.strip_prefix(base_path) {
            Some(path) => Self::parse(registry, method, path),
            None => Self::Unserved(None, Unserved::Path),
        }
    }

    /// `path` is without `server.base_path`.
    pub fn parse(registry: &'a Registry, method: &HttpMethod, path: &str) -> Self {
        let path = path.strip_prefix('/').unwrap_or_default();
        let (name, rest) = path.split_once('/').map_or((path, None), |(name, rest)| (name, Some(rest)));
        let is_function = |resource: &&Arc<Resource>| resource.config.function.is_some();
        if let Some(resource) = registry.get(name).filter(|it| it.config.has_routes() && !is_function(it)) {
            return match action(&resource.config, method, rest) {
                Ok(Action::Read(read)) => Self::Read(resource, read),
                Ok(Action::Write(write)) => Self::Write(resource, write),
                Err(unserved) => Self::Unserved(Some(resource), unserved),
            };
        }
        if let Some(resource) =
            path.strip_prefix("rpc/").and_then(|name| registry.get(name)).filter(is_function)
        {
            return match method.as_str() {
                _ if !resource.config.allows(Method::Get) => {
                    Self::Unserved(Some(resource), Unserved::Method(Vec::new()))
                }
                "GET" | "HEAD" => Self::Read(resource, Read::Many),
                "POST" => Self::PostedCall(resource),
                _ => Self::Unserved(Some(resource), Unserved::Method(vec!["GET", "POST", "HEAD"])),
            };
        }
        let segments: Vec<_> = path.splitn(4, '/').collect();
        let (route, allowed): (_, &[_]) = match segments[..] {
            ["openapi.json"] => (Self::Docs(Docs::OpenApi), &["GET", "HEAD"]),
            ["docs"] => (Self::Docs(Docs::Page), &["GET", "HEAD"]),
            ["docs", file] => (Self::Docs(Docs::Asset(file.into())), &["GET", "HEAD"]),
            ["_live"] => (Self::Live, &["POST"]),
            ["_writes"] => (Self::Queue(Queue::List), &["GET", "HEAD"]),
            ["_writes", id] => (Self::Queue(Queue::Show(id.into())), &["GET", "HEAD"]),
            ["_writes", id, "retry"] => (Self::Queue(Queue::Retry(id.into())), &["POST"]),
            ["_writes", id, "skip"] => (Self::Queue(Queue::Skip(id.into())), &["POST"]),
            _ => return Self::Unserved(None, Unserved::Path),
        };
        if allowed.contains(&method.as_str()) {
            route
        } else {
            Self::Unserved(None, Unserved::Method(allowed.to_vec()))
        }
    }

    pub fn resource(&self) -> Option<&'a Arc<Resource>> {
        match self {
            Self::Read(resource, _) | Self::PostedCall(resource) | Self::Write(resource, _) => Some(resource),
            Self::Unserved(resource, _) => *resource,
            Self::Live | Self::Queue(_) | Self::Docs(_) => None,
        }
    }
}

/// `rest` is what follows the resource's name and a slash.
fn action(resource: &ResourceConfig, method: &HttpMethod, rest: Option<&str>) -> Result<Action, Unserved> {
    let (id, candidates): (_, &[Method]) = match rest {
        None => (None, &[Method::Get, Method::Post]),
        Some(id) if id.bytes().filter(|byte| *byte == b'/').count() + 1 == resource.key.len() => {
            (Some(id), &[Method::Get, Method::Put, Method::Patch, Method::Delete])
        }
        Some(rest) => return count(resource, method, rest),
    };
    let asked = if method == HttpMethod::HEAD { "GET" } else { method.as_str() };
    let allowed = candidates
        .iter()
        .copied()
        .filter(|candidate| resource.allows(*candidate) || resource.allows_users(*candidate));
    match (allowed.clone().find(|allowed| allowed.as_str() == asked), id) {
        (Some(Method::Get), Some(id)) => Ok(Action::Read(Read::Row(id.into()))),
        (Some(Method::Get), None) => Ok(Action::Read(Read::Many)),
        (Some(method), Some(id)) => Ok(Action::Write(Write::Change(method, id.into()))),
        (Some(_), None) => Ok(Action::Write(Write::Create)),
        (None, _) => {
            let head = resource.allows(Method::Get).then_some("HEAD");
            Err(Unserved::Method(allowed.map(Method::as_str).chain(head).collect()))
        }
    }
}

fn count(resource: &ResourceConfig, method: &HttpMethod, path: &str) -> Result<Action, Unserved> {
    let (id, column, direction) = match path.rsplitn(3, '/').collect::<Vec<_>>()[..] {
        [_, _, id] if id.split('/').count() != resource.key.len() => return Err(Unserved::Path),
        ["increment", column, id] => (id, column, Direction::Increment),
        ["decrement", column, id] => (id, column, Direction::Decrement),
        _ => return Err(Unserved::Path),
    };
    let column = percent_decode_str(column).decode_utf8_lossy().into_owned();
    if !resource.counters.contains(&column) {
        return Err(Unserved::Path);
    }
    if method != HttpMethod::POST {
        return Err(Unserved::Method(vec!["POST"]));
    }
    Ok(Action::Write(Write::Count { id: id.into(), column, direction }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_takes_only_its_own_methods_and_counters() {
        let settings =
            "columns = ['in stock']\nread = 'public'\nmethods = ['GET', 'PUT']\ncounters = ['in stock']";
        let resource: ResourceConfig = toml::from_str(settings).unwrap();
        let ask = |method: &str, segments: &[&str]| {
            let rest = Some(segments.join("/")).filter(|rest| !rest.is_empty());
            action(&resource, &method.parse().unwrap(), rest.as_deref())
        };
        assert_eq!(ask("HEAD", &["7"]), Ok(Action::Read(Read::Row("7".into()))));
        assert_eq!(ask("PUT", &["7"]), Ok(Action::Write(Write::Change(Method::Put, "7".into()))));
        assert_eq!(ask("POST", &[]), Err(Unserved::Method(vec!["GET", "HEAD"])));
        assert!(matches!(
            ask("POST", &["7", "in%20stock", "decrement"]),
            Ok(Action::Write(Write::Count { .. }))
        ));
        assert_eq!(ask("POST", &["7", "price", "decrement"]), Err(Unserved::Path));
        assert_eq!(ask("POST", &["7", "in%20stock", "decrement", "x"]), Err(Unserved::Path));
    }
}
