//! Three gateways behind HAProxy, with a primary and a replica, under load through one fault after another.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use levee::sandbox::{Home, Port};
use parking_lot::Mutex;

use super::deploy::haproxy;
use crate::harness::*;

const BOUND: Duration = Duration::from_secs(2);

/// What the clients get, and what they may get.
struct Traffic {
    address: SocketAddr,
    /// When each stock of product 1 was committed. The first is 1.
    commits: Mutex<Vec<Instant>>,
    /// A request that is sent from this moment on, and that ends before it is cleared, must succeed unmarked.
    whole_since: Mutex<Option<Instant>>,
    successes: AtomicU64,
}

impl Traffic {
    /// Reads product 1, or a list that is not cached yet.
    fn send(&self, round: u64) {
        let is_cold = round.is_multiple_of(3);
        let path = if is_cold {
            format!("/products?id=in.(1,{})", round + 2000)
        } else {
            "/products?id=eq.1".into()
        };
        let sent = Instant::now();
        let reply = Client::connect(self.address).and_then(|mut client| client.try_send(&path));
        thread::sleep(Duration::from_millis(5));
        match reply {
            Ok(reply) if reply.status == 200 && reply.stale().is_none() => {
                let due = self.commits.lock().iter().filter(|commit| **commit + BOUND < sent).count();
                assert!(
                    reply.json()[0]["stock"].as_u64().unwrap() >= due as u64,
                    "unmarked and old: {reply:?}"
                );
                self.successes.fetch_add(1, SeqCst);
            }
            other => assert!(self.whole_since.lock().is_none_or(|since| sent < since), "{path}: {other:?}"),
        }
    }

    fn await_successes(&self, count: u64) {
        let before = self.successes.load(SeqCst);
        eventually("clients are answered", || self.successes.load(SeqCst) > before + count);
    }

    /// Commits a change, and lets the clients read until after its bound. From now on none of them may get an error.
    fn stays_whole(&self, primary: &Postgres) {
        self.whole_since.lock().get_or_insert_with(Instant::now);
        let stock = self.commits.lock().len() + 1;
        primary.psql(&format!("UPDATE products SET stock = {stock} WHERE id = 1")).unwrap();
        let committed = Instant::now();
        self.commits.lock().push(committed);
        eventually("the bound has passed", || committed.elapsed() > BOUND);
        self.await_successes(60);
    }

    fn allow_errors(&self) {
        *self.whole_since.lock() = None;
    }

    /// Waits until HAProxy sends requests to just the gateways that are `used`.
    fn await_balance(&self, gateways: &[Levee], used: [bool; 3]) {
        let served = || Vec::from_iter(gateways.iter().map(|gateway| gateway.metric("levee_requests_total")));
        eventually(&format!("the gateways in use are {used:?}"), || {
            let before = served();
            self.await_successes(30);
            let can_vouch = gateways.iter().map(|gateway| gateway.admin("/freshz").status == 200);
            can_vouch.eq(used) && served().iter().zip(before).map(|(after, before)| *after > before).eq(used)
        });
    }
}

#[test]
fn a_fleet_fails_requests_only_without_a_primary_or_until_a_probe_has_noticed() {
    let mut world = World::with_redis();
    world.sql("UPDATE products SET stock = 0 WHERE id = 1");
    let mut replica = world.postgres.replica().unwrap();
    let settings = format!(
        "feed.max_lag = '2s'\ndatabase.replicas = ['{}']\nresources.products.filter = ['id']",
        replica.url()
    );
    let (mut gateways, relays): (Vec<_>, Vec<_>) = (0..3).map(|_| world.relayed_levee(&settings)).unzip();
    let (home, port) = (Home::new("haproxy").unwrap(), Port::reserve().unwrap());
    let _haproxy = haproxy(&home, &port, &gateways);
    let (commits, whole_since, successes) = Default::default();
    let traffic = Traffic { address: port.address(), commits, whole_since, successes };

    meanwhile(
        |round| traffic.send(round),
        || {
            traffic.await_balance(&gateways, [true; 3]);
            traffic.stays_whole(&world.postgres);
            gateways[0].await_metric("levee_replica_loads_total", |loads| loads > 0.0);

            // A gateway is cut off.
            traffic.allow_errors();
            relays[0].refuse(ALL);
            traffic.await_balance(&gateways, [false, true, true]);
            traffic.stays_whole(&world.postgres);
            relays[0].restore();
            traffic.await_balance(&gateways, [true; 3]);

            // The replica is lost.
            replica.crash().unwrap();
            traffic.stays_whole(&world.postgres);
            replica.start_again().unwrap();
            eventually("the replica has caught up", || {
                replica.psql("SELECT stock FROM products WHERE id = 1").unwrap() == "3"
            });

            // The primary is lost, a gateway is restarted meanwhile, and the replica takes over.
            traffic.allow_errors();
            world.postgres.crash().unwrap();
            let admin = gateways[1].admin_address();
            thread::scope(|scope| {
                scope.spawn(|| gateways[1].restart());
                eventually("the new gateway waits", || {
                    let reply = Client::connect(admin).and_then(|mut client| client.try_send("/readyz"));
                    reply.is_ok_and(|reply| reply.status == 503 && reply.body.contains("Postgres"))
                });
                replica.promote().unwrap();
                relays.iter().for_each(|relay| relay.retarget(replica.port()));
            });
            traffic.await_balance(&gateways, [true; 3]);
            gateways.iter().for_each(|gateway| gateway.await_degraded("postgres", false));
            traffic.stays_whole(&replica);
        },
    );
}
