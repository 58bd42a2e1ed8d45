//! Gives a script a gateway, a Postgres and a browser, and does to them what the script orders.
//!
//! An order is a line of JSON on the script's standard error, and its result is a line on the standard input.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::harness::*;
use crate::users::access::SECRET;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/levee-client");

struct Stage {
    browser: Option<Browser>,
    levee: Levee,
    world: World,
}

pub fn run_script(name: &str) {
    let mut stage = Stage::new();
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut node = clean(Command::new(tool("node")), &[("JWT_SECRET", SECRET), ("no_proxy", "127.0.0.1")])
        .args(["--test-reporter=spec", name])
        .current_dir(FOLDER)
        .env("GATEWAY_URL", format!("http://{}", stage.levee.address()))
        .env("POSTGRES_URL", stage.world.postgres.url())
        .stdin(Stdio::piped())
        .stdout(report.reopen().unwrap())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut results = node.stdin.take().unwrap();
    for line in BufReader::new(node.stderr.take().unwrap()).lines().map_while(Result::ok) {
        match serde_json::from_str::<(String, String)>(&line) {
            Ok((order, argument)) => writeln!(results, "{}", stage.obey(&order, &argument)).unwrap(),
            Err(_) => println!("{line}"),
        }
    }
    let status = node.wait().unwrap();
    let report = fs::read_to_string(report.path()).unwrap();
    println!("{report}");
    assert!(status.success() && !report.contains(" pass 0\n"), "{name} failed");
}

impl Stage {
    fn new() -> Self {
        let file = |name| fs::read_to_string(format!("{FOLDER}/{name}")).unwrap();
        let world = World::new();
        let password = world.postgres.password();
        world.sql(&format!("CREATE ROLE authenticator LOGIN NOINHERIT PASSWORD '{password}'"));
        world.sql(&file("schema.sql"));
        let config = world.config().with(&file("levee.toml")).set("auth.jwt_secret", SECRET);
        let config = config.set("policies.url", world.postgres.url_for("authenticator", "postgres"));
        Self { browser: None, levee: Levee::start(config), world }
    }

    fn obey(&mut self, order: &str, argument: &str) -> Value {
        match (order, &self.browser) {
            ("freeze levee", _) => self.levee.signal(Signal::STOP),
            ("thaw levee", _) => self.levee.signal(Signal::CONT),
            ("stop levee", _) => {
                self.levee.signal(Signal::TERM);
                self.levee.await_exit();
            }
            ("start levee", _) => self.levee.restart(),
            ("restart levee with", _) => {
                // This writes the file. Some of its settings take a restart.
                self.levee.try_reload(&self.levee.config.clone().with(argument));
                self.levee.restart();
            }
            ("stop postgres", _) => self.world.postgres.stop().unwrap(),
            ("start postgres", _) => self.world.postgres.start_again().unwrap(),
            ("visit", None) => self.browser = Some(Browser::open_url(argument, 800)),
            ("visit", Some(browser)) => browser.visit(argument),
            ("back", Some(browser)) => browser.back(),
            ("evaluate", Some(browser)) => return browser.evaluate(argument),
            _ => panic!("the stage cannot {order}"),
        }
        Value::Null
    }
}
