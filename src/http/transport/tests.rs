//! What needs a service of its own: bodies that stream, and settings that change.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::body::Body;
use futures_util::{StreamExt, stream};
use metrics::Gauge;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::admission::BUDGET;

/// This is longer than it takes to park a connection, and then to close it as idle.
const SILENCE: Duration = Duration::from_millis(1600);

fn settings(idle_timeout: Duration) -> Arc<ListenerSettings> {
    Arc::new(ListenerSettings {
        tls: None,
        speaks_http2: true,
        idle_timeout,
        most_connections: 10,
        has_expired: false,
    })
}

/// Serves a body of two words, each after a silence. At `/endless` it is sent as a stream is.
fn start(settings: Arc<ArcSwap<ListenerSettings>>) -> SocketAddr {
    let listener = bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = listener.local_addr().unwrap();
    let service = tower::service_fn(async |request: Request<_>| {
        let words = stream::iter(["first", "second"]).then(async |word| {
            sleep(SILENCE).await;
            Ok::<_, Infallible>(word)
        });
        let mut reply = Response::new(Body::from_stream(words));
        if request.uri().path() == "/endless" {
            reply.extensions_mut().insert(Endless { refusal: || Response::new(Body::empty()) });
        }
        Ok(reply)
    });
    tokio::spawn(serve(listener, settings, Gauge::noop(), CancellationToken::new(), move |_| service));
    address
}

#[tokio::test]
async fn a_silent_http1_body_is_not_cut_off_and_the_connection_times_out_after_it() {
    let address = start(Arc::new(settings(Duration::from_millis(100)).into()));
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nHost: levee\r\n\r\n").await.unwrap();
    let mut reply = String::new();
    timeout(20 * SILENCE, client.read_to_string(&mut reply)).await.unwrap().unwrap();
    assert!(reply.ends_with("5\r\nfirst\r\n6\r\nsecond\r\n0\r\n\r\n"), "{reply}");
}

#[tokio::test]
async fn a_silent_http2_body_is_not_cut_off_and_the_connection_times_out_after_it() {
    let address = start(Arc::new(settings(Duration::from_millis(100)).into()));
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(address).await.unwrap()).await.unwrap();
    let connection = tokio::spawn(connection);
    let (reply, _) = client.send_request(Request::get("http://levee/").body(()).unwrap(), true).unwrap();
    let mut body = reply.await.unwrap().into_body();
    assert_eq!(body.data().await.unwrap().unwrap(), "first");
    assert_eq!(body.data().await.unwrap().unwrap(), "second");
    timeout(20 * SILENCE, connection).await.unwrap().unwrap().unwrap();
}

#[tokio::test]
async fn a_new_idle_timeout_applies_to_connections_that_are_idle_already() {
    let current = Arc::new(ArcSwap::new(settings(Duration::from_hours(1))));
    let mut client = TcpStream::connect(start(current.clone())).await.unwrap();
    assert!(timeout(SILENCE, client.read(&mut [0])).await.is_err());
    current.store(settings(Duration::from_secs(1)));
    assert_eq!(timeout(20 * SILENCE, client.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn a_stray_line_from_the_client_does_not_turn_the_end_of_a_stream_into_a_reset() {
    let address = start(Arc::new(settings(Duration::from_hours(1)).into()));
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(b"GET /endless HTTP/1.1\r\nHost: levee\r\n\r\n").await.unwrap();
    sleep(SILENCE).await;
    client.write_all(b"\r\n").await.unwrap();
    let mut reply = String::new();
    timeout(20 * SILENCE, client.read_to_string(&mut reply)).await.unwrap().unwrap();
    assert!(reply.ends_with("6\r\nsecond\r\n0\r\n\r\n"), "{reply}");
}

#[tokio::test]
async fn an_idle_http2_client_that_pings_and_reads_nothing_is_dropped_when_memory_is_short() {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const SETTINGS_ACK: &[u8] = b"\0\0\0\x04\x01\0\0\0\0";
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0any data";
    let address = start(Arc::new(settings(Duration::from_hours(1)).into()));
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(&[PREFACE_AND_SETTINGS, SETTINGS_ACK].concat()).await.unwrap();
    sleep(SILENCE).await;
    let pings = PING.repeat(1000);
    let flood = async { while client.write_all(&pings).await.is_ok() {} };
    let shortage = async {
        while BUDGET.try_reserve(1 << 40).is_none() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = flood => {}
        _ = timeout(SEND_TIMEOUT - SILENCE, shortage) => panic!("the connection is still open"),
    }
}
