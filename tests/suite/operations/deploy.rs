//! The shipped configuration files, used as a deployment uses them.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use levee::sandbox::{Daemon, Home, Port};

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_shipped_config_passes_levee_check_on_the_demos_tables() {
    let postgres = Postgres::start(&[("fsync", "off")]).unwrap();
    postgres.psql(include_str!("../../../config/demo.sql")).unwrap();
    let folders = ["config", "deploy/compose", "deploy/kubernetes"];
    let files = folders.iter().flat_map(|folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap());
    let paths = files.map(|file| file.unwrap().path().display().to_string());
    let configs: Vec<_> = paths.filter(|path| path.ends_with(".toml")).collect();
    assert!(configs.len() >= folders.len());
    for path in &configs {
        let (url, login) = (postgres.url(), postgres.url_of("authenticator"));
        let mut variables =
            vec![("LEVEE_CONFIG", &**path), ("DATABASE_URL", &url), ("LEVEE_AUTH__TOKEN", TOKEN)];
        if path.ends_with("demo.toml") {
            variables.push(("LEVEE_AUTH__JWT_SECRET", "a-secret-that-is-at-least-32-bytes-long"));
            variables.push(("LEVEE_POLICIES__URL", &login));
        }
        let output = run(&["check"], &variables).succeeds();
        assert!(!output.contains("no index"), "{path}: {output}");
    }
}

#[test]
fn the_shipped_redis_config_is_fit_for_write_behind() {
    let world = World::with_redis_arguments(&["--include", &format!("{ROOT}/config/redis.conf")]);
    assert!(world.redis().call(&["CONFIG", "GET", "maxmemory-policy"]).unwrap().ends_with("volatile-lfu"));
    let levee =
        world.levee("[resources.users]\nmethods = ['GET', 'PATCH']\nwritable = ['name']\nwrite = 'behind'");
    levee.write("PATCH", "/users/1", json!({ "name": "new" })).is(202);
    eventually("the write is applied", || levee.get("/users/1").name() == "new");
}

pub fn haproxy(home: &Home, port: &Port, gateways: &[Levee]) -> Daemon {
    let mut command = home.command(tool("haproxy"));
    command.args(["-db", "-n", "100", "-f", &format!("{ROOT}/deploy/compose/haproxy.cfg")]);
    command.env("LISTEN", port.address().to_string());
    for (n, gateway) in (1..).zip(gateways) {
        command.env(format!("GATEWAY_{n}"), gateway.address().to_string());
        command.env(format!("ADMIN_PORT_{n}"), gateway.admin_address().port().to_string());
    }
    let mut haproxy = Daemon::spawn(&mut command, &home.path().join("log"), Signal::KILL).unwrap();
    haproxy.wait_until(|| port.is_listening()).unwrap();
    haproxy
}

#[test]
fn a_rolling_restart_behind_haproxy_fails_no_request() {
    let world = World::with_redis();
    world.sql("UPDATE products SET stock = 0 WHERE id = 1");
    let mut gateways = [world.levee(""), world.levee("")];
    let (home, port) = (Home::new("haproxy").unwrap(), Port::reserve().unwrap());
    let _haproxy = haproxy(&home, &port, &gateways);

    let increments = AtomicU64::new(0);
    let load = |round: u64| {
        let mut client = Client::connect(port.address()).unwrap();
        for id in (0..10).map(|n| 2 + (round * 10 + n) % 900) {
            assert_eq!(client.send(format!("/products/{id}")).is(200).name(), format!("product {id}"));
        }
        client
            .send(Request::new("POST", "/products/1/stock/increment").authorised().json(json!({ "by": 1 })))
            .is(200);
        increments.fetch_add(1, Relaxed);
    };
    let await_traffic =
        |gateway: &Levee| gateway.await_metric("levee_requests_total", |served| served > 100.0);
    meanwhile(load, || {
        gateways.iter().for_each(await_traffic);
        for gateway in &mut gateways {
            gateway.restart();
            await_traffic(gateway);
        }
    });
    assert_eq!(world.number("SELECT stock FROM products WHERE id = 1"), increments.into_inner());
}

#[test]
fn haproxy_prefers_the_gateways_that_can_vouch_and_uses_all_when_none_can() {
    let world = World::new();
    let (gateways, relays): (Vec<_>, Vec<_>) = (0..3).map(|_| world.relayed_levee("")).unzip();
    gateways.iter().for_each(|gateway| gateway.await_cached("/products/1"));
    let (home, port) = (Home::new("haproxy").unwrap(), Port::reserve().unwrap());
    let _haproxy = haproxy(&home, &port, &gateways);
    // One connection throughout, as the choice must be made for each request.
    let mut client = Client::connect(port.address()).unwrap();
    let served = || gateways.iter().map(|gateway| gateway.metric("levee_requests_total")).collect::<Vec<_>>();
    let mut await_only = |used: [bool; 3], path: &str, is_marked: bool| {
        eventually(&format!("the gateways in use are {used:?}"), || {
            let before = served();
            let Ok(replies) = (0..12).map(|_| client.try_send(path)).collect::<Result<Vec<_>, _>>() else {
                // On a busy machine every check can be late, and HAProxy closes the connection with its 503.
                client = Client::connect(port.address()).unwrap();
                return false;
            };
            served().iter().zip(before).map(|(after, before)| *after > before).eq(used)
                && replies.iter().all(|reply| reply.status == 200 && reply.stale().is_some() == is_marked)
        });
    };
    let cut_off = |n: usize| {
        relays[n].refuse(ALL);
        gateways[n].await_degraded("feed", true);
        assert_eq!(gateways[n].admin("/freshz").problem(503), "not_fresh");
        gateways[n].admin("/readyz").is(200);
    };
    await_only([true; 3], "/products/1", false);

    cut_off(0);
    await_only([false, true, true], "/products/2", false);
    cut_off(1);
    cut_off(2);
    await_only([true; 3], "/products/1", true);

    relays[0].restore();
    await_only([true, false, false], "/products/3", false);
    gateways[0].admin("/freshz").is(200);
}
