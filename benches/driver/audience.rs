//! Many subscribers of server-sent events, on the driver's core.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
    runtime::{Builder, Runtime},
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{timeout, timeout_at},
};

use crate::client::{PATIENCE, request};

/// How a value begins, as each is a list. Other events hold an object.
const VALUE: &str = "data: [";
/// A value may hold this, followed by the microseconds from the start of a round until it was written.
pub const STAMP: &str = "due ";
/// So many come from one loopback address, which is within Levee's limit for a client.
const FROM_ONE_ADDRESS: usize = 200;

struct Arrival {
    at: Instant,
    stamp: Option<Duration>,
}

/// They read only while [`Self::arrivals`] or [`Self::delays`] waits, and leave when this is dropped.
pub struct Audience {
    runtime: Runtime,
    arrivals: UnboundedReceiver<Result<Arrival>>,
}

impl Audience {
    /// Returns once each has its first value.
    pub fn subscribe(server: SocketAddr, paths: &[String]) -> Result<Self> {
        let requests = paths.iter().map(|path| request("GET", path, "Accept: text/event-stream\r\n", ""));
        Self::send(server, &Vec::from_iter(requests))
    }

    /// The same with whole requests.
    pub fn send(server: SocketAddr, requests: &[String]) -> Result<Self> {
        let (sender, arrivals) = unbounded_channel();
        let mut audience = Self { runtime: Builder::new_current_thread().enable_all().build()?, arrivals };
        for (number, wave) in (1..).zip(requests.chunks(FROM_ONE_ADDRESS)) {
            for request in wave {
                let (request, sender) = (request.clone(), sender.clone());
                audience.runtime.spawn(async move {
                    let Err(error) =
                        listen(Ipv4Addr::new(127, 0, 1, number), server, &request, &sender).await;
                    let _ = sender.send(Err(error));
                });
            }
            audience.arrivals(wave.len())?;
        }
        Ok(audience)
    }

    /// When each of the next `count` values arrived.
    pub fn arrivals(&mut self, count: usize) -> Result<Vec<Instant>> {
        self.runtime.block_on(async {
            let mut arrivals = Vec::with_capacity(count);
            while arrivals.len() < count {
                let next = timeout(PATIENCE, self.arrivals.recv()).await.ok().flatten();
                arrivals.push(
                    next.with_context(|| format!("only {} of {count} values came", arrivals.len()))??.at,
                );
            }
            Ok(arrivals)
        })
    }

    /// How long after its stamp each value came, until `length` after the `start` of the round.
    pub fn delays(&mut self, start: Instant, length: Duration) -> Result<Vec<Duration>> {
        self.runtime.block_on(async {
            let mut delays = Vec::new();
            while let Ok(Some(next)) = timeout_at((start + length).into(), self.arrivals.recv()).await {
                let Arrival { at, stamp } = next?;
                delays.push(at - (start + stamp.context("a value has no stamp")?));
            }
            Ok(delays)
        })
    }
}

async fn listen(
    from: Ipv4Addr,
    server: SocketAddr,
    request: &str,
    arrivals: &UnboundedSender<Result<Arrival>>,
) -> Result<std::convert::Infallible> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((from, 0).into())?;
    let mut stream = socket.connect(server).await?;
    stream.write_all(request.as_bytes()).await?;
    let mut received = Vec::with_capacity(4096);
    loop {
        anyhow::ensure!(
            stream.read_buf(&mut received).await? > 0,
            "a stream ended: {}",
            received.escape_ascii()
        );
        if received.ends_with(b"\n\n") || received.ends_with(b"\n\n\r\n") {
            for value in str::from_utf8(&received)?.split(VALUE).skip(1) {
                let micros =
                    value.split_once(STAMP).and_then(|(_, rest)| rest.split('"').next()?.parse().ok());
                arrivals
                    .send(Ok(Arrival { at: Instant::now(), stamp: micros.map(Duration::from_micros) }))?;
            }
            received.clear();
        }
    }
}
