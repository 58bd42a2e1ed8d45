//! `levee demo`, used as a newcomer uses it.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use levee::sandbox::{Daemon, Home, Port, postgres_program};
use rustix::process::{Pid, kill_process};

use crate::harness::*;

pub struct Demo {
    process: Daemon,
    /// Its `TMPDIR`.
    scratch: tempfile::TempDir,
    _home: Home,
}

impl Demo {
    pub fn start(variables: &[(&str, &str)]) -> Self {
        let (home, scratch) = (Home::new("demo").unwrap(), tempfile::tempdir().unwrap());
        fs::set_permissions(&scratch, fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = command(&home, variables);
        command
            .args(["demo", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--shop-port", "0"])
            .env("TMPDIR", scratch.path());
        let log = home.path().join("log");
        let mut process = Daemon::spawn(&mut command, &log, Signal::TERM).unwrap();
        process.wait_until(|| fs::read_to_string(&log).unwrap().contains("Ctrl-C")).unwrap();
        Self { process, scratch, _home: home }
    }

    /// Runs the first printed line that contains `text`, as if pasted into a shell.
    #[track_caller]
    fn paste(&self, text: &str) -> String {
        let log = self.process.log();
        let line =
            log.lines().find(|line| line.starts_with("  ") && line.contains(text)).expect("no such line");
        let output = clean(Command::new("sh"), &[("no_proxy", "*")]).args(["-c", line]).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    }

    pub fn address(&self) -> String {
        let log = self.process.log();
        log.split_once("serving http://").and_then(|(_, rest)| rest.split_once(". ")).unwrap().0.into()
    }

    /// The token that may write, and the user's JWT.
    pub fn tokens(&self) -> [String; 2] {
        let log = self.process.log();
        ["PATCH", "/orders?"].map(|text| {
            let line = log.lines().find(|line| line.contains(text) && line.contains("Bearer")).unwrap();
            line.split("Bearer ").nth(1).and_then(|rest| rest.split('\'').next()).unwrap().into()
        })
    }

    pub fn admin_address(&self) -> SocketAddr {
        let log = self.process.log();
        log.split_once("status page is http://")
            .and_then(|(_, rest)| rest.split_once('/'))
            .unwrap()
            .0
            .parse()
            .unwrap()
    }

    /// The first address that the demo prints.
    pub fn shop(&self) -> String {
        self.process.log().split_whitespace().find(|word| word.starts_with("http://")).unwrap().into()
    }

    /// Returns a line for each row.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let log = self.process.log();
        let url = log.split_whitespace().find(|word| word.starts_with("postgres://")).unwrap();
        let mut psql = clean(Command::new(postgres_program("psql").unwrap()), &[]);
        let output = psql.args([url, "-XAtc", statement]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    pub fn stop_postgres(&self) {
        let pid_file = self.sql("SELECT pg_read_file('postmaster.pid')");
        let pid = Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap()).unwrap();
        kill_process(pid, Signal::INT).unwrap();
    }

    /// Only the gateway and the shop's web server get it.
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal).unwrap();
    }

    pub fn stop(&mut self) {
        assert!(self.process.stop(Signal::TERM).unwrap().success());
    }

    fn servers(&self) -> usize {
        fs::read_dir(&self.scratch).unwrap().count()
    }
}

#[test]
fn every_line_that_the_demo_prints_does_what_it_says() {
    let nowhere = Port::reserve().unwrap();
    let mut demo = Demo::start(&[("DATABASE_URL", &format!("postgres://real@{}/real", nowhere.address()))]);
    assert!(demo.paste("curl -i").contains("levee; fwd=miss"));
    assert!(demo.paste("curl -i").contains("levee; hit; detail=local"));
    assert!(demo.paste("UPDATE").contains("UPDATE 1"));
    eventually("the new price shows", || demo.paste("curl http").contains("1.25"));
    assert_eq!(demo.paste("category=").matches("lantern").count(), 3);
    assert_eq!(demo.paste("search=").matches("copper kettle").count(), 3);
    assert_eq!(demo.paste("reviews(").matches(r#""users":{"name":"#).count(), 2);
    assert!(demo.paste("/cards").contains(r#""brand":""#));
    assert!(demo.paste("/rpc").contains(r#"{"reviews":"#));
    assert!(demo.paste("PATCH").contains("Sandbag"));
    assert_eq!(demo.paste("decrement").matches(r#"{"stock":28}"#).count(), 1);
    assert!(demo.paste("\"stars\": 5").contains(r#""product_id":42,"user_id":7,"stars":5"#));
    assert!(demo.paste("reviews(").contains("It keeps the water out."));
    let orders = demo.paste("/orders");
    assert_eq!(
        [r#""user_id":"#, r#""user_id":7,"#, "delivered"].map(|text| orders.matches(text).count()),
        [4, 4, 2]
    );
    assert!(demo.paste("UPDATE orders").contains("UPDATE 4"));
    eventually("all are delivered", || demo.paste("/orders").matches("delivered").count() == 4);
    let users = demo.paste("/users");
    assert!(users.contains("city") && !users.contains("password"), "{users}");

    assert_eq!(demo.servers(), 2);
    assert!(demo.process.stop(Signal::INT).unwrap().success());
    assert_eq!(demo.servers(), 0);
}

#[test]
fn the_demo_runs_without_redis_and_cleans_up_on_sigterm() {
    let mut demo = Demo::start(&[("SANDBOX_REDIS_SERVER", "absent")]);
    assert!(demo.paste("curl -i").contains("200 OK"));
    assert_eq!(demo.servers(), 1);
    assert!(demo.process.stop(Signal::TERM).unwrap().success());
    assert_eq!(demo.servers(), 0);
}

#[test]
fn even_a_killed_demo_leaves_nothing_behind() {
    let mut demo = Demo::start(&[]);
    demo.process.stop(Signal::KILL).unwrap();
    eventually("its Postgres stops", || demo.paste("UPDATE").contains("refused"));
    eventually("its folders are removed", || demo.servers() == 0);
}
