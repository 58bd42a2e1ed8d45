//! Reaching the servers the way production does: with passwords, and over TLS.

use std::fs;

use levee::sandbox::Port;

use crate::harness::*;

impl Certificates {
    /// A Postgres that presents the certificate, and knows the authority.
    fn postgres(&self) -> World {
        let mut world = World::new();
        for name in ["server.crt", "server.key", "ca.crt"] {
            world.postgres.home().write(&format!("data/{name}"), fs::read(self.path(name)).unwrap()).unwrap();
        }
        world.postgres.configure(&[("ssl", "on"), ("ssl_ca_file", "ca.crt")]).unwrap();
        world.postgres.start_again().unwrap();
        world
    }

    /// The lines of a Redis's configuration with which it presents the certificate on `port`.
    fn redis_settings(&self, port: &Port) -> String {
        let [certificate, key, authority] =
            ["server.crt", "server.key", "ca.crt"].map(|name| self.path(name));
        format!(
            "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {authority}\n\
             tls-auth-clients no\ntls-cluster yes\ntls-replication yes\n"
        )
    }

    fn redis(&self, port: &Port, more: &[&str]) -> Redis {
        let settings = self.0.write(&format!("{port}.conf"), self.redis_settings(port)).unwrap();
        Redis::start(&[&["--include", settings.to_str().unwrap()], more].concat()).unwrap()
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
fn a_redis_cluster_or_sentinel_that_announces_ip_addresses_is_reached_over_tls_by_its_name() {
    let (world, certificates) = (World::new(), Certificates::with_names("DNS:localhost"));
    let [node_port, bus, primary_port, sentinel_port] = [(); 4].map(|()| Port::reserve().unwrap());
    let clustered = [
        "--cluster-enabled",
        "yes",
        "--cluster-announce-ip",
        "127.0.0.1",
        "--cluster-port",
        &bus.to_string(),
    ];
    let node = certificates.redis(&node_port, &clustered);
    node.call(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).unwrap();
    eventually("the cluster is up", || node.call(&["CLUSTER", "INFO"]).unwrap().contains("cluster_state:ok"));
    let primary = certificates.redis(&primary_port, &[]);
    let watch = format!("sentinel monitor cache 127.0.0.1 {primary_port} 1");
    let _sentinel = Redis::sentinel(&(certificates.redis_settings(&sentinel_port) + &watch)).unwrap();

    let start = |url: String| {
        let config = world.config().set("redis.url", url).set("redis.timeout", "5s");
        Levee::start_with(config, &[("SSL_CERT_FILE", &certificates.path("ca.crt"))])
    };
    await_use_of(&start(format!("rediss-cluster://localhost:{node_port}")), &[&node]);
    let sentinel_url =
        format!("redis-sentinel://localhost:{sentinel_port}?sentinelServiceName=cache&ssl=true");
    await_use_of(&start(sentinel_url), &[&primary]);

    let misnamed = start(format!("rediss://{}", primary_port.address()));
    eventually("a name that is not in the certificate is refused", || {
        misnamed.log().contains("a host name that Redis's certificate holds")
    });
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

fn with_tls(world: &World, parameters: &str) -> Config {
    world.config().set("database.url", format!("{}?{parameters}", world.postgres.url()))
}

#[track_caller]
fn assert_served_over_tls(world: &World, config: Config, variables: &[(&str, &str)]) {
    let levee = Levee::start_with(config, variables);
    assert_product(&levee, 1);
    assert_eq!(world.connections("levee", "pid IN (SELECT pid FROM pg_stat_ssl WHERE NOT ssl)"), 0);
}

#[test]
fn a_root_certificate_for_postgres_is_the_only_one_trusted_in_every_mode() {
    let (certificates, stranger) = (Certificates::new(), Certificates::new());
    let (world, own, other) = (certificates.postgres(), certificates.path("ca.crt"), stranger.path("ca.crt"));
    for mode in ["require", "verify-ca", "verify-full"] {
        // The system trusts the server's authority, as it would a public one.
        let wary = with_tls(&world, &format!("sslmode={mode}&sslrootcert={other}"));
        let message = Levee::spawn(wary, &[("SSL_CERT_FILE", &own)]).fails();
        assert!(message.contains("invalid peer certificate"), "{message}");
        assert_served_over_tls(&world, with_tls(&world, &format!("sslmode={mode}&sslrootcert={own}")), &[]);
    }
    let message = Levee::spawn(with_tls(&world, "sslmode=verify-ca"), &[("HOME", "/nowhere")]).fails();
    assert!(message.contains("needs sslrootcert"), "{message}");
}

#[test]
fn sslrootcert_system_trusts_the_systems_authorities_and_checks_the_name() {
    let certificates = Certificates::with_names("DNS:db.example");
    let (world, authority) = (certificates.postgres(), certificates.path("ca.crt"));
    let (system, named) = ([("SSL_CERT_FILE", authority.as_str())], "host=db.example&hostaddr=127.0.0.1");
    assert_served_over_tls(&world, with_tls(&world, &format!("sslrootcert=system&{named}")), &system);
    let message = Levee::spawn(with_tls(&world, "sslrootcert=system"), &system).fails();
    assert!(message.contains("not valid for name"), "{message}");
    with_tls(&world, &format!("sslrootcert=system&{named}")).run(&["check"]).fails_with(&["certificate"]);
    with_tls(&world, "sslrootcert=system&sslmode=require").run(&["check"]).fails_with(&["verify-full"]);
    assert_served_over_tls(
        &world,
        with_tls(&world, &format!("sslmode=verify-ca&sslrootcert={authority}")),
        &[],
    );
}

#[test]
fn a_self_signed_certificate_of_postgres_may_be_its_own_root() {
    let certificates = Certificates::new();
    fs::copy(certificates.path("ca.crt"), certificates.path("server.crt")).unwrap();
    fs::copy(certificates.path("ca.key"), certificates.path("server.key")).unwrap();
    let world = certificates.postgres();
    let trusting = |root: &Certificates| {
        with_tls(&world, &format!("sslmode=verify-ca&sslrootcert={}", root.path("ca.crt")))
    };
    assert_served_over_tls(&world, trusting(&certificates), &[]);
    trusting(&Certificates::new()).run(&["check"]).fails_with(&["invalid peer certificate"]);
}

#[test]
fn a_postgres_that_demands_tls_and_a_client_certificate_gets_them() {
    let certificates = Certificates::new();
    let mut world = certificates.postgres();
    world.sql("CREATE ROLE localhost LOGIN SUPERUSER");
    let access = "hostssl all localhost 127.0.0.1/32 cert\nhostssl all postgres 127.0.0.1/32 scram-sha-256\n";
    world.postgres.home().write("data/pg_hba.conf", access).unwrap();
    world.postgres.start_again().unwrap();
    let (certificate, key) = (certificates.path("server.crt"), certificates.path("server.key"));
    for parameters in
        ["ssl=true", "sslmode=allow", &format!("user=localhost&sslcert={certificate}&sslkey={key}")]
    {
        assert_served_over_tls(&world, with_tls(&world, parameters), &[]);
    }
}

#[test]
fn large_rows_and_a_restart_of_postgres_pass_over_verified_tls() {
    let certificates = Certificates::new();
    let mut world = certificates.postgres();
    let levee = Levee::start(with_tls(
        &world,
        &format!("sslmode=verify-full&sslrootcert={}", certificates.path("ca.crt")),
    ));
    let name = "long ".repeat(200_000);
    levee.write("PATCH", "/products/1", json!({ "name": name })).is(200);
    assert!(levee.get("/products/1").name() == name);

    world.postgres.start_again().unwrap();
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    levee.shows("/products/1", |reply| reply.name() == "new");
}

#[test]
fn postgres_is_reached_over_tls_only_if_its_certificate_is_trusted() {
    let certificates = Certificates::new();
    let world = certificates.postgres();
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
