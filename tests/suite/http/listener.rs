//! How long connections last, which one makes room, and TLS.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use levee::sandbox::{Daemon, Home, Port};

use crate::harness::*;

/// Longer than a request's head may take.
const LONG_PAUSE: Duration = Duration::from_secs(12);

fn with_tls(world: &World, certificates: &Certificates) -> Levee {
    Levee::start(certificates.added_to(world.config()))
}

/// Returns what curl printed, followed by the version of HTTP.
fn curl(arguments: &[&str]) -> String {
    let mut curl = Command::new(tool("curl"));
    curl.args(["-q", "-sS", "--noproxy", "*", "--max-time", "45", "-w", " HTTP/%{http_version}"]);
    let output = curl.args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_connection_may_idle_for_longer_than_a_head_may_take() {
    let world = World::new();
    let levee = world.levee("");
    let (mut used, mut unused, mut with_empty_line) = (levee.client(), levee.client(), levee.client());
    used.send("/products/1").is(200);
    with_empty_line.write(&[&Request::get("/products/1").bytes(), &b"\r\n"[..]].concat()).unwrap();
    with_empty_line.reply().is(200);

    let mut slow = levee.client();
    slow.write(b"GET /products/1 HTTP/1.1\r\nHost: ").unwrap();
    let started = Instant::now();
    while started.elapsed() < LONG_PAUSE {
        let _ = slow.write(b"x");
        sleep(Duration::from_millis(100));
    }
    assert!(slow.has_reply() && slow.is_closed_by_server());
    for client in [&mut used, &mut unused, &mut with_empty_line] {
        assert_eq!(client.send("/products/2").name(), "product 2");
    }
}

#[test]
fn a_balancer_reuses_its_connection_after_a_long_pause() {
    let world = World::new();
    let levee = world.levee("");
    let (home, port) = (Home::new("haproxy").unwrap(), Port::reserve().unwrap());
    let (front, gateway) = (port.address(), levee.address());
    // The header tells which of HAProxy's connections to the gateway a reply came over.
    let config = format!(
        "listen levee\n mode http\n timeout connect 30s\n timeout client 1m\n timeout server 1m\n retries 0\n\
         bind {front}\n http-reuse always\n http-response set-header Upstream-Port %[bc_src_port]\n\
         server one {gateway} pool-purge-delay 10m\n"
    );
    let mut command = home.command(tool("haproxy"));
    command.args(["-db", "-n", "100", "-f"]).arg(home.write("haproxy.cfg", config).unwrap());
    let mut haproxy = Daemon::spawn(&mut command, &home.path().join("log"), Signal::KILL).unwrap();
    haproxy.wait_until(|| port.is_listening()).unwrap();

    let mut client = Client::connect(front).unwrap();
    let first = client.send("/products/1").is(200);
    sleep(LONG_PAUSE);
    let second = client.send("/products/1").is(200);
    assert_eq!(first.header("upstream-port").unwrap(), second.header("upstream-port").unwrap());
}

#[test]
fn idle_connections_are_closed_after_the_idle_timeout() {
    let world = World::new();
    let levee = world.levee("server.idle_timeout = '2s'");
    let started = Instant::now();
    let (mut used, mut unused, mut http2) =
        (levee.client(), levee.client(), Frames::connect(levee.address()));
    used.send("/products/1").is(200);
    http2.round_trip().unwrap();
    assert!(used.is_closed_by_server());
    assert!(started.elapsed() >= Duration::from_secs(2));
    assert!(unused.is_closed_by_server() && http2.is_closed_with_goaway());
}

#[test]
fn at_the_limit_the_longest_idle_connection_makes_room_and_a_busy_one_never() {
    let world = World::new();
    let levee = world.levee("server.max_connections = 4");
    let lock = world.lock("users");
    let mut busy = levee.begin("/users/1");
    let mut oldest = Frames::connect(levee.address());
    oldest.round_trip().unwrap();
    // The pauses put the connections in order, and make each idle for long enough.
    let [mut older, mut newest] = [(); 2].map(|()| {
        sleep(Duration::from_millis(1500));
        let mut client = levee.client();
        client.send("/products/1").is(200);
        client
    });
    sleep(Duration::from_millis(1500));

    let mut first = levee.client();
    first.send("/products/1").is(200);
    assert!(oldest.is_closed_with_goaway() && !older.has_reply());
    levee.get("/products/1").is(200);
    assert!(older.is_closed_by_server());
    newest.send("/products/1").is(200);
    drop(lock);
    assert_eq!(busy.reply().name(), "user 1");
}

#[test]
fn curl_reads_over_both_versions_of_http_with_and_without_tls() {
    let (world, certificates) = (World::new(), Certificates::new());
    world.sql("UPDATE products SET name = repeat('x', 3000000) WHERE id = 2");
    let (plain, secure, authority) =
        (world.levee(""), with_tls(&world, &certificates), certificates.path("ca.crt"));
    for id in [1, 2] {
        let row = plain.get(format!("/products/{id}")).is(200).body;
        let http = format!("http://{}/products/{id}", plain.address());
        let https = format!("https://{}/products/{id}", secure.address());
        for (arguments, version) in [
            (&["--http2-prior-knowledge", &http][..], "2"),
            (&["--http2", &http], "1.1"),
            (&["--http2", "--cacert", &authority, &https], "2"),
            (&["--http2", "--tls-max", "1.2", "--cacert", &authority, &https], "2"),
            (&["--http1.1", "--cacert", &authority, &https], "1.1"),
        ] {
            assert!(curl(arguments) == format!("{row} HTTP/{version}"), "{arguments:?}");
        }
    }
}

#[test]
fn http2_can_be_turned_off() {
    let (world, certificates) = (World::new(), Certificates::new());
    let config = world.config().with("server.http2 = false");
    let (plain, secure) = (Levee::start(config.clone()), Levee::start(certificates.added_to(config)));
    assert!(Frames::connect(plain.address()).round_trip().is_err());
    assert_product(&plain, 1);
    let url = format!("https://{}/products/1", secure.address());
    assert!(curl(&["--http2", "--cacert", &certificates.path("ca.crt"), &url]).ends_with("} HTTP/1.1"));
}

#[test]
fn a_tls_connection_is_reused_after_it_was_parked() {
    let (world, certificates) = (World::new(), Certificates::new());
    let levee = with_tls(&world, &certificates);
    let (authority, urls) =
        (certificates.path("ca.crt"), format!("https://{}/products/[1-2]", levee.address()));
    let output =
        curl(&["--http1.1", "--rate", "30/m", "-w", " %{num_connects} ", "--cacert", &authority, &urls]);
    assert!(output.contains("} 1 {") && output.contains("product 2") && output.ends_with("} 0 "), "{output}");
}

#[test]
fn a_browser_reads_over_http2_and_tls() {
    let (world, certificates) = (World::new(), Certificates::new());
    let levee = with_tls(&world, &certificates);
    let browser = Browser::open_url(&format!("https://{}/products/1", levee.address()), 800);
    browser.await_text("body", "product 1");
    assert_eq!(browser.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol"), "h2");

    // These are more than one connection may have open at once.
    let ids = browser.evaluate(
        "Promise.all(Array.from({ length: 300 }, (_, n) => \
         fetch(`/products/${n + 1}`).then(reply => reply.json()).then(row => row.id)))",
    );
    assert_eq!(ids, json!((1..=300).collect::<Vec<_>>()));
    let revalidated = browser.evaluate(
        "fetch('/products/1', { method: 'HEAD' }).then(reply => reply.headers.get('ETag')) \
         .then(etag => fetch('/products/1', { headers: { 'If-None-Match': etag } })).then(reply => reply.status)",
    );
    assert_eq!(revalidated, 304);
}

#[test]
fn a_handshake_that_fails_or_never_ends_costs_only_its_connection() {
    let (world, certificates) = (World::new(), Certificates::new());
    let levee = with_tls(&world, &certificates);
    let mut unfinished = levee.client();
    unfinished.write(&[22, 3, 1]).unwrap();
    assert!(levee.begin("/products/1").is_closed_by_server());
    assert!(unfinished.is_closed_by_server());
    let url = format!("https://{}/products/1", levee.address());
    assert!(curl(&["--cacert", &certificates.path("ca.crt"), &url]).contains("product 1"));
}

#[test]
fn the_commands_work_beside_a_gateway_whose_certificate_names_another_host() {
    let (world, certificates) = (World::new(), Certificates::with_names("DNS:shop.example"));
    let levee = with_tls(&world, &certificates);
    assert!(levee.run(&["check"]).succeeds().contains("server.tls_cert"));
    levee.run(&["ready"]).succeeds();
    assert!(levee.run(&["verify", "users"]).succeeds().contains("100 rows compared, 0 differ"));
    let url = format!("https://{}", levee.address());
    levee.run(&["verify", "--url", &url]).fails_with(&["certificate"]);
}

#[test]
fn a_bad_certificate_or_key_is_a_message_that_names_the_file_and_quotes_no_key() {
    let (world, certificates) = (World::new(), Certificates::new());
    let key = std::fs::read_to_string(certificates.path("server.key")).unwrap();
    let secret = key.lines().nth(1).unwrap();
    certificates.0.write("one-line.key", key.replace('\n', " ")).unwrap();
    certificates
        .0
        .write("junk.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
        .unwrap();
    for (setting, file, cause) in [
        ("server.tls_cert", "absent.crt", "No such file"),
        ("server.tls_cert", "server.key", "certificates in PEM"),
        ("server.tls_cert", "junk.crt", "not valid"),
        ("server.tls_key", "one-line.key", "private key in PEM"),
        ("server.tls_key", "ca.key", "is not the key of"),
    ] {
        let config = certificates.added_to(world.config()).set(setting, certificates.path(file));
        let words = [setting, file, cause];
        let (checked, served) =
            (config.run(&["check"]).fails_with(&words), Levee::spawn(config, &[]).fails());
        assert!(words.iter().all(|word| served.contains(word)), "{served}");
        assert!(!checked.contains(secret) && !served.contains(secret));
    }
    let pasted = certificates.added_to(world.config()).set("server.tls_key", &key);
    assert!(!pasted.run(&["check"]).fails_with(&["server.tls_key", "path of a file"]).contains(secret));
}
