//! The caches between Levee and a page, set up as `docs/proxies.md` says, give each request its own reply.

use levee::sandbox::{Daemon, Home, Port};

use crate::harness::*;
use crate::pages::manual::blocks;
use crate::queries::{ids, shop, with_shop};
use crate::users::access::{guarded, user};

const MANUAL: &str = include_str!("../../../docs/proxies.md");
const PAGE: &str = "/items?id=eq.1";
const OBJECT: &str = "application/vnd.pgrst.object+json";

/// Each of these settings adds a request header that replies depend on.
const CACHEABLE: &str = "
    server.cors_origins = ['https://a.example', 'https://b.example']
    resources.items.cache_control = 'public, max-age=600'
    resources.items.live = true
";

pub struct Proxy {
    _server: Daemon,
    _home: Home,
    pub port: Port,
}

impl Proxy {
    pub fn nginx(levee: &Levee) -> Self {
        let (home, port) = (Home::new("nginx").unwrap(), Port::reserve().unwrap());
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        // The folder is private, so the workers must run as its owner.
        let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
        let config = format!(
            "daemon off; master_process off; {user} pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; {} {} }}",
            folders.concat(),
            from_manual("nginx", levee, &port)
        );
        home.write("nginx.conf", config).unwrap();
        let mut command = home.command(tool("nginx"));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(home.path());
        Self::start(command, Signal::KILL, home, port)
    }

    fn varnish(levee: &Levee) -> Self {
        let (home, port) = (Home::unprivileged("varnish").unwrap(), Port::reserve().unwrap());
        let file = home.write("levee.vcl", from_manual("vcl", levee, &port)).unwrap();
        let line = from_manual("sh", levee, &port).replace("\"$PWD/levee.vcl\"", file.to_str().unwrap());
        let mut command = home.command(tool("varnishd"));
        command.args(line.split_whitespace().skip(1));
        command.args(["-j", "none", "-T", "none", "-n"]).arg(home.path().join("work"));
        Self::start(command, Signal::TERM, home, port)
    }

    fn start(mut command: std::process::Command, end_with: Signal, home: Home, port: Port) -> Self {
        let mut server = Daemon::spawn(&mut command, &home.path().join("log"), end_with).unwrap();
        server.wait_until(|| port.is_listening()).unwrap();
        Self { _server: server, _home: home, port }
    }

    fn send(&self, request: impl Into<Request>) -> Reply {
        Client::connect(self.port.address()).unwrap().send(request)
    }
}

fn from_manual(language: &str, levee: &Levee, port: &Port) -> String {
    let example = blocks(MANUAL, language).next().unwrap();
    example
        .replace("127.0.0.1:8000", &port.address().to_string())
        .replace("127.0.0.1:8080", &levee.address().to_string())
}

fn assert_each_request_gets_its_own_reply(start: fn(&Levee) -> Proxy) {
    let world = with_shop(World::new());
    let levee = Levee::start(shop(&world, CACHEABLE));
    let proxy = start(&levee);
    let with = |name, value| proxy.send(Request::get(PAGE).header(name, value));
    let stock = |reply: Reply| reply.is(200).json()[0]["stock"].clone();

    assert_eq!(ids(&proxy.send(PAGE)), [1]);
    for new in [1, 2] {
        world.sql(&format!("UPDATE items SET stock = {new}"));
        assert_eq!(stock(with("Levee-Consistency", "strict")), new);
    }
    assert_eq!(stock(proxy.send(PAGE)), 5, "the proxy keeps nothing, so this test shows nothing");

    assert_eq!(with("Accept", OBJECT).json()["id"], 1);
    assert_eq!(with("Prefer", "count=exact").header("content-range"), Some("0-0/1"));
    with("Accept-Profile", "other").problem(400);
    for origin in ["https://a.example", "https://b.example"] {
        assert_eq!(with("Origin", origin).header("access-control-allow-origin"), Some(origin));
    }
    let counted = proxy.send(Request::get("/items?limit=2").header("Prefer", "count=exact")).is(206);
    assert_eq!((ids(&counted), counted.header("content-range")), (vec![1, 2], Some("0-1/12")));

    proxy.send("/items/1").is(200);
    world.sql("UPDATE items SET stock = 3");
    assert_eq!(proxy.send(Request::get("/items/1").strict()).json()["stock"], 3);
    proxy.send(Request::get("/items/1").header("Prefer", "timezone=Asia/Tokyo")).problem(400);
}

#[test]
fn nginx_gives_strict_reads_single_rows_and_counts_their_own_replies() {
    assert_each_request_gets_its_own_reply(Proxy::nginx);
}

#[test]
fn varnish_gives_strict_reads_single_rows_and_counts_their_own_replies() {
    assert_each_request_gets_its_own_reply(Proxy::varnish);
}

#[test]
fn nginx_cannot_revalidate_its_copy_against_a_marked_reply() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee(
        "resources.products.cache_control = 'public, max-age=1'\nresources.products.sort = ['id']
         feed.max_lag = '1s'",
    );
    let proxy = Proxy::nginx(&levee);
    let paths = ["/products/1", "/products?ids=1,2", "/products?limit=2"];
    for path in paths {
        eventually("the proxy has an unmarked reply", || proxy.send(path).is(200).stale().is_none());
    }
    relay.refuse(ALL);
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    for path in paths {
        eventually("Levee marks its reply", || levee.get(path).stale().is_some());
        let marked = levee.get(path);
        let asked_again = levee.send(Request::get(path).header("If-None-Match", marked.etag()));
        assert_eq!((asked_again.status, asked_again.stale()), (200, Some("unverified")));
        eventually("the proxy passes the mark on", || proxy.send(path).stale() == Some("unverified"));
    }
}

#[test]
fn the_back_button_shows_no_rows_of_the_user_who_was_signed_in_before() {
    let world = World::new();
    let site = Site::new();
    let more = format!("resources.users.sort = ['id']\nserver.cors_origins = ['http://{}']", site.address());
    let levee = Levee::start(guarded(&world, &more));
    site.serve(format!(
        "<!doctype html><p></p><script>
         const headers = {{ Authorization: 'Bearer ' + localStorage.token }};
         const read = (path) => fetch('http://{}' + path, {{ headers }}).then((reply) => reply.json());
         Promise.all(['/users', '/users/me', '/users?ids=1,2'].map(read)).then(([list, me, batch]) => {{
             const names = [list[0], me, batch.find?.((row) => row)].map((row) => row?.name);
             document.querySelector('p').textContent = location.pathname + ': ' + names.join();
         }});
         </script>",
        levee.address()
    ));
    let browser = Browser::open(site.address(), 800);
    let sign_in = |id| browser.evaluate(&format!("localStorage.token = '{}'", user(id)));

    sign_in(1);
    browser.visit(&format!("http://{}/orders", site.address()));
    browser.await_text("p", "/orders: user 1,user 1,user 1");
    browser.visit(&format!("http://{}/empty", site.address()));
    sign_in(2);
    browser.back();
    browser.await_text("p", "/orders: ");
    assert_eq!(browser.text("p"), "/orders: user 2,user 2,user 2");
}
