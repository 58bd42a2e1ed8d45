//! From a socket to a request and back: accepting, TLS, HTTP/1 and HTTP/2.
//!
//! What one connection holds outside the [budget](crate::memory) is bounded, whatever its client sends or
//! fails to read. A connection is closed only when it is idle, when a request's head takes too long,
//! or when its client has stopped taking replies. A reply that is silent for a while is none of these.
//!
//! | file | job |
//! |---|---|
//! | `accept` | accepts connections, up to the limit |
//! | `connection` | does the TLS handshake, and tells the protocol from the first bytes |
//! | `http1`, `http2` | run hyper on a connection; `http2_stream` is one request on the latter |
//! | `endless` | sends the body of a stream in HTTP/1, without hyper's buffers |
//! | `socket` | is what hyper reads and writes |
//! | `outbox` | joins the replies of HTTP/2 into few writes |
//! | `header_table` | counts the memory that HTTP/2's compressed headers keep |
//! | `activity` | tells whether a connection is busy, idle or stalled |
//! | `waiting` | waits for the bytes of a head, for no longer than allowed |
//! | `idle` | lists the idle connections, so that the oldest can be closed |
//! | `settings` | holds what a reload may change, including the certificate |

mod accept;
mod activity;
mod connection;
mod endless;
mod header_table;
mod http1;
mod http2;
mod http2_stream;
mod idle;
mod outbox;
mod settings;
mod socket;
#[cfg(test)]
mod tests;
mod waiting;

use std::convert::Infallible;
use std::time::Duration;

use axum::response::Response;
use hyper::Request;
use hyper::body::Incoming;
use tower::Service;

pub use self::accept::{bind, serve};
pub use self::connection::serve_stream;
pub use self::settings::ListenerSettings;

/// Every HTTP/2 client starts with these bytes, with or without TLS.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The time from the first byte of a request's head, or of a TLS handshake, to its last.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that takes nothing of its reply for this long is dropped, and its memory freed.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// A service that is always ready.
pub trait Handler:
    Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send + 'static> + Send + 'static
{
}

impl<S> Handler for S where
    S: Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send + 'static>
        + Send
        + 'static
{
}

/// An extension of a request for which there is no memory. The handler must refuse it at once.
///
/// It still goes to the handler, so that it is counted and rate-limited, and a browser may read the reply.
#[derive(Clone)]
pub struct OutOfMemory;

/// An extension of a reply whose body goes on until its client leaves. Its handler bounds the number of these.
#[derive(Clone)]
pub struct Endless {
    /// Makes the reply that is sent instead if the connection carries too many endless ones.
    pub refusal: fn() -> Response,
}

/// How a connection ends.
#[derive(PartialEq)]
enum Ending {
    /// What has been written is still delivered.
    Close,
    /// The client has stopped reading, so what the kernel holds for it is dropped too.
    Reset,
}
