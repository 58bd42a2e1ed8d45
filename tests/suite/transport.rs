//! Reaching the servers the way production does: with passwords, and over TLS.

use std::fs;

use levee::sandbox::{Home, Port};

use crate::harness::*;

/// A private authority, and its certificate for `localhost` and 127.0.0.1.
struct Certificates(Home);

impl Certificates {
    fn new() -> Self {
        let home = Home::new("tls").unwrap();
        let openssl = |arguments: &str| {
            let output =
                home.command("openssl").args(arguments.split(' ')).output().expect("install openssl");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        };
        home.write("names", "subjectAltName = DNS:localhost, IP:127.0.0.1").unwrap();
        openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout ca.key -out ca.crt");
        openssl("req -new -newkey rsa:2048 -nodes -subj /CN=localhost -keyout server.key -out server.csr");
        openssl(
            "x509 -req -sha256 -in server.csr -CA ca.crt -CAkey ca.key -set_serial 2 -extfile names -out server.crt",
        );
        Self(home)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}

#[test]
fn redis_is_reached_over_tls_only_if_its_certificate_is_trusted() {
    let (certificates, port) = (Certificates::new(), Port::reserve().unwrap());
    let (certificate, key) = (certificates.path("server.crt"), certificates.path("server.key"));
    let tls = ["--tls-port", &port.to_string(), "--tls-cert-file", &certificate, "--tls-key-file", &key];
    let world = World::with_redis_arguments(
        &[&tls[..], &["--tls-auth-clients", "no", "--requirepass", "hush"]].concat(),
    );
    let config = world.config().set("redis.url", format!("rediss://:hush@{}", port.address()));

    let stranger = Certificates::new();
    let wary = Levee::start_with(
        config.clone().set("redis.timeout", "200ms"),
        &[("SSL_CERT_FILE", &stranger.path("ca.crt"))],
    );
    (1..=20).for_each(|id| assert_product(&wary, id));
    wary.await_degraded("redis", true);
    assert_eq!(world.redis().call(&["DBSIZE"]).unwrap(), "0");

    await_use_of(
        &Levee::start_with(config, &[("SSL_CERT_FILE", &certificates.path("ca.crt"))]),
        &[world.redis()],
    );
}

#[test]
fn a_redis_password_may_hold_any_character_and_belong_to_a_user() {
    let world = World::with_redis_arguments(&["--requirepass", "p@ss/w:rd"]);
    world.redis().call(&["ACL", "SETUSER", "app", "on", ">hush", "~levee:*", "+@all"]).unwrap();
    for credentials in [":p%40ss%2Fw%3Ard", "app:hush"] {
        let levee =
            world.levee(&format!("redis.url = 'redis://{credentials}@127.0.0.1:{}'", world.redis().port()));
        await_use_of(&levee, &[world.redis()]);
    }
}

#[test]
fn a_wrong_redis_password_costs_no_answer_and_is_logged_without_the_password() {
    let world = World::with_redis_arguments(&["--requirepass", "right"]);
    let url = format!("redis://:hush-hush@127.0.0.1:{}", world.redis().port());
    let levee = Levee::start(world.config().set("redis.url", url).set("redis.timeout", "200ms"));
    (1..=20).for_each(|id| assert_product(&levee, id));
    levee.await_degraded("redis", true);
    eventually("the log names the cause", || levee.log().contains("WRONGPASS"));
    assert!(![levee.log(), levee.admin("/status").body].concat().contains("hush-hush"));
}

#[test]
fn postgres_is_reached_over_tls_only_if_its_certificate_is_trusted() {
    let (mut world, certificates) = (World::new(), Certificates::new());
    for name in ["server.crt", "server.key"] {
        world
            .postgres
            .home()
            .write(&format!("data/{name}"), fs::read(certificates.path(name)).unwrap())
            .unwrap();
    }
    world.postgres.configure(&[("ssl", "on")]).unwrap();
    world.postgres.start_again().unwrap();
    let trusting = |authority: &Certificates| {
        let url =
            format!("{}?sslmode=verify-full&sslrootcert={}", world.postgres.url(), authority.path("ca.crt"));
        world.config().set("database.url", url)
    };

    let message = Levee::spawn(trusting(&Certificates::new()), &[]).fails();
    assert!(message.contains("certificate"), "{message}");

    let levee = Levee::start(trusting(&certificates));
    assert_product(&levee, 1);
    levee.write("PATCH", "/products/1", json!({"name": "new"})).is(200);
    assert_eq!(levee.get("/products/1").name(), "new");
    assert_eq!(world.connections("levee", "pid NOT IN (SELECT pid FROM pg_stat_ssl WHERE ssl)"), 0);
}
