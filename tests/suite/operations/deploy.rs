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
