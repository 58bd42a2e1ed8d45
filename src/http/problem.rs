//! Errors as `application/problem+json` (RFC 9457). Every error's status and code is decided here.

use std::borrow::Cow;

use axum::body::Body;
use axum::http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use serde_json::json;

use super::Response;
use crate::cache::Failure;
use crate::live::Doubt;
use crate::model::BadKey;
use crate::postgres::{FieldError, Refusal};
use crate::write::WriteError;

pub const PROBLEM_JSON: HeaderValue = HeaderValue::from_static("application/problem+json");

/// Ready made, as a flood of junk ids gets nothing else.
pub const NO_SUCH_ROW: &str = r#"{"title":"Not Found","status":404,"code":"not_found","detail":"there is no row with this id","message":"there is no row with this id","details":null,"hint":null}"#;

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    detail: Cow<'static, str>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
    errors: Vec<FieldError>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { status, code, detail: detail.into(), header: None, errors: Vec::new() }
    }

    fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    pub fn with_errors(self, errors: Vec<FieldError>) -> Self {
        Self { errors, ..self }
    }

    pub fn bad_request(code: &'static str, detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, detail)
    }

    pub fn bad_header(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::bad_request("invalid_header", detail)
    }

    pub fn incompatible(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::bad_request("incompatible", detail)
    }

    pub fn unauthorized(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
            .with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
    }

    pub fn no_token() -> Self {
        Self::unauthorized("send a token, as `Authorization: Bearer TOKEN`")
    }

    pub fn read_only_token() -> Self {
        Self::forbidden("this token may only read: writes and purges need auth.token")
    }

    pub fn forbidden(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn no_row() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", "there is no row with this id")
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no_such_route", "nothing is served at this path")
    }

    pub fn method_not_allowed(allowed: &[&str]) -> Self {
        let allowed = allowed.join(", ");
        let detail = match allowed.as_str() {
            "" => "this path takes no method: see `methods` in the resource's configuration".into(),
            _ => format!("this path takes {allowed}"),
        };
        let header = HeaderValue::try_from(allowed).ok().map(|value| Box::new((ALLOW, value)));
        Self { header, ..Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail) }
    }

    /// `wait` is in whole seconds, rounded down.
    pub fn rate_limited(wait: u64) -> Self {
        let detail = "this address has sent too many requests; wait for Retry-After";
        Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail)
            .with_header(RETRY_AFTER, (wait + 1).into())
    }

    pub fn unavailable(code: &'static str, detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail).with_retry()
    }

    fn with_retry(self) -> Self {
        self.with_header(RETRY_AFTER, 1.into())
    }

    pub fn out_of_memory() -> Self {
        Self::unavailable(
            "overloaded",
            "requests and replies in flight use all of server.buffer_size; try again shortly",
        )
    }

    pub fn client_out_of_memory() -> Self {
        let detail =
            "your large requests and replies in flight use a quarter of server.buffer_size; let them finish";
        Self::unavailable("overloaded", detail)
    }

    pub fn too_many_streams(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_streams", detail).with_retry()
    }

    pub fn refusal(reason: Refusal, detail: impl Into<Cow<'static, str>>) -> Self {
        let (status, code) = match reason {
            Refusal::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Refusal::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Refusal::PreconditionFailed => (StatusCode::PRECONDITION_FAILED, "precondition_failed"),
            Refusal::Conflict => (StatusCode::CONFLICT, "conflict"),
            Refusal::Insufficient => (StatusCode::CONFLICT, "insufficient"),
            Refusal::InvalidValue => (StatusCode::UNPROCESSABLE_ENTITY, "invalid_value"),
            Refusal::NotWritable => (StatusCode::UNPROCESSABLE_ENTITY, "not_writable"),
            Refusal::IdempotencyKeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused"),
            Refusal::TooManyReceipts { wait } => {
                let problem = Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_receipts", detail);
                return problem.with_header(RETRY_AFTER, wait.into());
            }
        };
        Self::new(status, code, detail)
    }

    /// A refusal of one field of a body.
    pub fn about(reason: Refusal, column: &str, flaw: &str) -> Self {
        let (detail, errors) = FieldError::describe(&[column], flaw);
        Self::refusal(reason, detail).with_errors(errors)
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// PostgREST's clients show `message`, and some fail without `details` and `hint`.
    pub fn to_json(&self) -> serde_json::Value {
        let Self { status, code, detail, errors, .. } = self;
        let title = status.canonical_reason();
        let mut problem = json!({
            "title": title, "status": status.as_u16(), "code": code, "detail": detail, "message": detail,
            "details": null, "hint": null,
        });
        if !errors.is_empty() {
            problem["errors"] = json!(errors);
        }
        problem
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = Response::new(Body::from(self.to_json().to_string()));
        *response.status_mut() = self.status;
        let fixed = [(CONTENT_TYPE, PROBLEM_JSON), (CACHE_CONTROL, HeaderValue::from_static("no-store"))];
        response.headers_mut().extend(fixed.into_iter().chain(self.header.map(|header| *header)));
        response
    }
}

impl From<BadKey> for Problem {
    fn from(error: BadKey) -> Self {
        Self::bad_request("invalid_id", error.to_string())
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let code = match failure {
            Failure::TooLarge => return Self::bad_request("reply_too_large", failure.to_string()),
            Failure::CutShort => return Self::incompatible(failure.to_string()),
            Failure::TooManyGroups => {
                return Self::new(StatusCode::FORBIDDEN, "forbidden", failure.to_string());
            }
            Failure::BadValue(_) => return Self::bad_request("invalid_query", failure.to_string()),
            Failure::Function(_) => return Self::bad_request("function_failed", failure.to_string()),
            Failure::Overloaded | Failure::Memory => "overloaded",
            Failure::Timeout => "database_timeout",
            Failure::Postgres | Failure::ReadOnly => "database_unavailable",
            Failure::Denied { is_anonymous: false, .. } => return Self::forbidden(failure.to_string()),
            Failure::Denied { .. } => return Self::unauthorized(failure.to_string()),
            Failure::Schema | Failure::Redefined => "schema_mismatch",
            Failure::Ambiguous => "ambiguous_key",
        };
        Self::unavailable(code, failure.to_string())
    }
}

impl From<Doubt> for Problem {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::Blind => Self::unavailable("unverified", doubt.to_string()),
            Doubt::Loading => Self::unavailable("loading", doubt.to_string()),
            Doubt::Failed(failure) => failure.into(),
        }
    }
}

impl From<WriteError> for Problem {
    fn from(error: WriteError) -> Self {
        let code = match error {
            WriteError::Overloaded => "overloaded",
            WriteError::PostgresDown
            | WriteError::ReadOnly
            | WriteError::NotBegun(_)
            | WriteError::Postgres(_) => "database_unavailable",
            WriteError::Schema(_) | WriteError::ResourceRefused => "schema_mismatch",
            WriteError::QueueFull => "queue_full",
            WriteError::QueueUnsafe(_) | WriteError::Redis(_) => "queue_unavailable",
        };
        Self::unavailable(code, error.to_string())
    }
}
