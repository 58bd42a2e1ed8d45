//! The per-client rate limit, and who counts as a client.

use std::time::Instant;

use crate::harness::*;

const TIGHT: &str = "rate_limit.per_second = 1\nrate_limit.burst = 10\n";
const BEHIND_PROXY: &str = "server.trusted_proxies = ['127.0.0.0/8', '10.0.0.0/8']\n";

/// Sends 60 requests, each with the `X-Forwarded-For` made from its number, and says whether the limit held them
/// to one client's allowance. The only other acceptable result is that all were served.
#[track_caller]
fn is_limited(levee: &Levee, forwarded_for: impl Fn(u32) -> String) -> bool {
    let (mut client, start) = (levee.client(), Instant::now());
    let request = |n| Request::get("/products/1").header("X-Forwarded-For", &forwarded_for(n));
    let served = (0..60).filter(|&n| client.send(request(n)).status == 200).count() as u64;
    assert!(served == 60 || served <= 11 + start.elapsed().as_secs(), "{served} were served");
    served < 60
}

#[test]
fn a_client_over_its_limit_gets_a_429_and_is_served_again_later() {
    let world = World::new();
    let levee = world.levee(TIGHT);
    let replies: Vec<_> = (0..40).map(|_| levee.get("/products/1")).collect();
    assert!(replies[..10].iter().all(|reply| reply.status == 200));

    let refused: Vec<_> =
        replies.iter().filter(|reply| reply.status != 200).map(|reply| reply.problem(429)).collect();
    assert!(!refused.is_empty());
    assert_eq!(levee.metric("levee_rate_limited_total"), refused.len() as f64);
    levee.admin("/readyz").is(200);
    eventually("the client is served again", || levee.get("/products/1").status == 200);
}

#[test]
fn a_connection_that_keeps_asking_is_served_at_the_rate_and_each_refusal_is_counted() {
    let world = World::new();
    let levee = world.levee("rate_limit.per_second = 20\nrate_limit.burst = 1");
    let (mut client, start, mut served, mut refused) = (levee.client(), Instant::now(), 0, 0);
    eventually("ten requests are served", || {
        for reply in (0..20).map(|_| client.send("/products/1")) {
            if reply.status == 200 {
                served += 1;
            } else {
                assert!(reply.problem(429) == "rate_limited" && reply.header("retry-after").is_some());
                refused += 1;
            }
        }
        served >= 10
    });
    assert!(f64::from(served) <= 2.0 + 20.0 * start.elapsed().as_secs_f64(), "{served} were served");
    assert_eq!(levee.metric("levee_rate_limited_total"), f64::from(refused));
}

#[test]
fn a_batch_costs_one_for_every_ten_ids() {
    let world = World::new();
    let levee = world.levee("rate_limit.per_second = 1\nrate_limit.burst = 60");
    levee.get(batch("products", 1..=250)).is(200);
    levee.get(batch("products", 1..=250)).is(200);
    levee.get(batch("products", 1..=250)).problem(429);
}

#[test]
fn a_batch_that_is_refused_costs_nothing() {
    let world = World::new();
    let levee = world.levee("rate_limit.per_second = 1\nrate_limit.burst = 3");
    levee.get(batch("products", 1..=30)).is(200);
    eventually("the batch is served again", || levee.get(batch("products", 1..=30)).status == 200);
}

#[test]
fn a_forwarded_address_from_an_untrusted_peer_is_ignored_with_one_warning() {
    let world = World::new();
    let levee = world.levee(TIGHT);
    assert!(is_limited(&levee, |n| format!("192.0.2.{n}")));
    eventually("the warning is written", || levee.log().contains("trusted_proxies"));
    assert_eq!(levee.log().lines().filter(|line| line.contains("trusted_proxies")).count(), 1);
}

#[test]
fn behind_trusted_proxies_the_limit_follows_the_rightmost_untrusted_address() {
    let world = World::new();
    let levee = world.levee(&[TIGHT, BEHIND_PROXY].concat());
    assert!(!is_limited(&levee, |n| format!("198.51.100.1, 192.0.2.{n}:4711, 10.0.0.1")));
    assert!(is_limited(&levee, |n| format!("192.0.2.{n}, 203.0.113.1:{}, 10.0.0.{n}", 5000 + n)));
    assert!(is_limited(&levee, |n| format!("192.0.2.{n}\r\nX-Forwarded-For: 203.0.113.2")));
    assert!(is_limited(&levee, |n| format!("192.0.2.{n}, not-an-address-{n}")));
}

#[test]
fn an_ipv6_client_is_its_whole_64_bit_network() {
    let world = World::new();
    let levee = world.levee(&[TIGHT, BEHIND_PROXY].concat());
    assert!(is_limited(&levee, |n| format!("[2001:db8:ffff::{n}]:4711")));
    assert!(!is_limited(&levee, |n| format!("2001:db8:0:{n}::1")));
    assert!(!is_limited(&levee, |n| format!("::ffff:192.0.2.{n}")), "these are IPv4 clients");
}

#[test]
fn exempt_addresses_are_never_limited() {
    let world = World::new();
    let levee = world.levee(&[TIGHT, BEHIND_PROXY, "rate_limit.exempt = ['192.0.2.0/24']"].concat());
    assert!(!is_limited(&levee, |_| "192.0.2.1".into()));
    assert!(is_limited(&levee, |_| "192.0.2.1, 203.0.113.1".into()));
}
