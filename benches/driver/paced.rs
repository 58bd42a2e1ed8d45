//! An open-loop load: requests fall due at a fixed rate, however slowly they are answered.
//!
//! Latency runs from when a request was *due*, so a stall counts against every request that it delayed. The loop
//! never sleeps, because a timer is coarser than the latencies it would measure.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::client::{Connection, PATIENCE};

pub struct Pace {
    pub per_second: f64,
    pub seconds: u32,
    pub connections: usize,
}

pub struct Sample {
    /// Since the start of the load.
    pub due: Duration,
    pub latency: Duration,
    pub status: u16,
}

/// A load with its connections open.
pub struct Paced {
    pace: Pace,
    idle: VecDeque<Connection>,
}

impl Paced {
    pub fn connect(address: SocketAddr, pace: Pace) -> Result<Self> {
        let idle = (0..pace.connections).map(|_| Connection::open(address)?.nonblocking());
        Ok(Self { idle: idle.collect::<Result<_>>()?, pace })
    }

    /// Sends the requests in order, starting over when they run out.
    pub fn run(mut self, requests: &[String]) -> Result<Vec<Sample>> {
        let total = (self.pace.per_second * f64::from(self.pace.seconds)) as usize;
        let deadline = Duration::from_secs(self.pace.seconds.into()) + PATIENCE;
        let mut samples = Vec::with_capacity(total);
        let mut busy = VecDeque::new();
        let (start, mut sent) = (Instant::now(), 0);

        while samples.len() < total {
            let (now, due) = (start.elapsed(), Duration::from_secs_f64(sent as f64 / self.pace.per_second));
            ensure!(now < deadline, "only {} of {total} requests were answered in time", samples.len());
            if sent < total
                && due <= now
                && let Some(mut connection) = self.idle.pop_front()
            {
                connection.send(&requests[sent % requests.len()])?;
                busy.push_back((connection, due));
                sent += 1;
            }
            let Some((mut connection, due)) = busy.pop_front() else {
                // Postgres and Redis may share this core.
                thread::yield_now();
                continue;
            };
            match connection.try_receive()? {
                Some(reply) => {
                    samples.push(Sample { due, latency: start.elapsed() - due, status: reply.status });
                    self.idle.push_back(connection);
                }
                None => busy.push_back((connection, due)),
            }
        }
        Ok(samples)
    }
}

/// The latency, in milliseconds, that this share of them stay within.
pub fn percentile(latencies: impl IntoIterator<Item = Duration>, share: f64) -> f64 {
    let mut sorted: Vec<_> = latencies.into_iter().collect();
    sorted.sort_unstable();
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).map_or(f64::NAN, |latency| latency.as_secs_f64() * 1e3)
}
