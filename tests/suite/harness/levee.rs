//! A running gateway: the real binary, whose log is printed if the test fails.

use std::net::SocketAddr;
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::Instant;

use ::levee::sandbox::{Daemon, Home, Port};

use super::command::{command, tail};
use super::{Client, Config, Events, Finished, Reply, Request, Signal, Value, eventually};

pub struct Levee {
    process: Daemon,
    home: Home,
    pub config: Config,
    port: Port,
    admin_port: Port,
}

impl Levee {
    /// Starts `levee serve` and waits until it is ready.
    #[track_caller]
    pub fn start(config: Config) -> Self {
        Self::start_with(config, &[])
    }

    /// The same with environment variables.
    #[track_caller]
    pub fn start_with(config: Config, variables: &[(&str, &str)]) -> Self {
        let mut levee = Self::spawn(config, variables);
        levee.await_ready();
        levee
    }

    /// Starts `levee serve` and doesn't wait.
    pub fn spawn(config: Config, variables: &[(&str, &str)]) -> Self {
        Self::launch(config, |home| {
            let mut command = command(home, variables);
            command.args(["serve", "--config", "levee.toml"]);
            command
        })
    }

    /// Starts any command that serves by `levee.toml` in its folder.
    pub fn launch(config: Config, command: impl FnOnce(&Home) -> Command) -> Self {
        let (home, port, admin_port) =
            (Home::new("gateway").unwrap(), Port::reserve().unwrap(), Port::reserve().unwrap());
        let config =
            config.set("server.listen", port.address()).set("server.admin_listen", admin_port.address());
        home.write("levee.toml", config.to_string()).unwrap();
        let process = Daemon::spawn(&mut command(&home), &home.path().join("log"), Signal::KILL).unwrap();
        Self { process, home, config, port, admin_port }
    }

    #[track_caller]
    pub fn await_ready(&mut self) {
        assert!(self.becomes_ready(), "levee did not start");
    }

    /// Waits until it is ready or has given up, and says which.
    pub fn becomes_ready(&mut self) -> bool {
        let admin = self.admin_address();
        let ready = || Client::connect(admin).and_then(|mut client| client.try_send("/readyz"));
        self.process.wait_until(|| ready().is_ok_and(|reply| reply.status == 200)).is_ok()
    }

    /// Waits until the resource's Bloom gate answers.
    #[track_caller]
    pub fn await_gate(&self, resource: &str) {
        self.await_metric(&format!("levee_gate_ready{{resource=\"{resource}\"}}"), |ready| ready == 1.0);
    }

    /// Waits until a row comes from memory, unmarked.
    #[track_caller]
    pub fn await_cached(&self, path: &str) {
        eventually(&format!("{path} is cached"), || {
            let reply = self.get(path);
            reply.status == 200 && reply.header("cache-status") == Some("levee; hit; detail=local")
        });
    }

    /// Waits until `postgres`, `redis` or `feed` is, or is no longer, reported as degraded.
    #[track_caller]
    pub fn await_degraded(&self, dependency: &str, degraded: bool) {
        self.await_metric(&format!("levee_degraded{{dependency=\"{dependency}\"}}"), |now| {
            (now > 0.0) == degraded
        });
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, holds: impl Fn(f64) -> bool) {
        eventually(&format!("{series} has the expected value"), || holds(self.metric(series)));
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin_port.address()
    }

    /// A connection to keep, for many requests or for one whose reply is collected later.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.address()).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: impl AsRef<str>) -> Reply {
        self.send(path)
    }

    #[track_caller]
    pub fn strict(&self, path: impl AsRef<str>) -> Reply {
        self.send(Request::from(path).strict())
    }

    #[track_caller]
    pub fn watch(&self, request: impl Into<Request>) -> Events {
        Events::open(self.address(), request)
    }

    /// A write with the token and a JSON body.
    #[track_caller]
    pub fn write(&self, method: &str, path: &str, body: Value) -> Reply {
        self.send(Request::new(method, path).authorised().json(body))
    }

    #[track_caller]
    pub fn send(&self, request: impl Into<Request>) -> Reply {
        self.client().send(request)
    }

    /// Sends a request now. Its answer is the client's `reply()`.
    #[track_caller]
    pub fn begin(&self, request: impl Into<Request>) -> Client {
        let mut client = self.client();
        client.begin(request).unwrap();
        client
    }

    #[track_caller]
    pub fn admin(&self, request: impl Into<Request>) -> Reply {
        Client::connect(self.admin_address()).unwrap().send(request)
    }

    /// Call this just after a commit. It waits for an unmarked reply that is `fresh`, and fails on an unmarked one
    /// that is not, to a request sent more than `feed.max_lag` later: that would break the promise.
    #[track_caller]
    pub fn shows(&self, request: impl Into<Request>, fresh: impl Fn(&Reply) -> bool) -> Reply {
        let (request, bound) = (request.into(), Instant::now() + self.config.max_lag());
        let (path, mut shown) = (&request.path, None);
        eventually(&format!("{path} shows the change"), || {
            let (sent, reply) = (Instant::now(), self.send(request.clone()));
            if reply.stale().is_none() && reply.status != 503 {
                assert!(
                    fresh(&reply) || sent < bound,
                    "{path} is old and unmarked after the bound: {reply:?}"
                );
                shown = Some(reply).filter(&fresh);
            }
            shown.is_some()
        });
        shown.unwrap()
    }

    /// The sum of the series with this name and at least these labels, as in `name{label="value"}`; 0 if none.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        fn parts(series: &str) -> (&str, Vec<&str>) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            (name, labels.trim_end_matches('}').split_terminator(',').collect())
        }
        let (name, labels) = parts(series);
        let page = self.admin("/metrics").is(200).body;
        let samples = page
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .map(|(series, value)| (parts(series), value));
        samples
            .filter(|((has_name, has), _)| {
                *has_name == name && labels.iter().all(|label| has.contains(label))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum()
    }

    /// What `/status` says is wrong with a resource.
    pub fn problem_with(&self, resource: &str) -> Option<String> {
        self.admin("/status").is(200).json()["resources"][resource]["problem"].as_str().map(Into::into)
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn resident_mib(&self) -> u64 {
        let ps =
            Command::new("ps").args(["-o", "rss=", "-p", &self.process.pid().to_string()]).output().unwrap();
        String::from_utf8_lossy(&ps.stdout).trim().parse::<u64>().unwrap() / 1024
    }

    /// The most that has ever been resident. Only Linux tells, so elsewhere this is what is resident now.
    pub fn peak_resident_mib(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.pid())).unwrap_or_default();
        match status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
            Some(peak) => peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024,
            None => self.resident_mib(),
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal).unwrap();
    }

    /// Drains it with SIGTERM, starts it again on the same ports, and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        assert!(self.process.stop(Signal::TERM).unwrap().success());
        let mut command = command(&self.home, &[]);
        command.args(["serve", "--config", "levee.toml"]);
        self.process = Daemon::spawn(&mut command, &self.home.path().join("log"), Signal::KILL).unwrap();
        self.await_ready();
    }

    /// Rewrites its file and sends SIGHUP. Returns why that changed nothing, if so.
    #[track_caller]
    pub fn try_reload(&self, config: &Config) -> Option<String> {
        let config = config
            .clone()
            .set("server.listen", self.address())
            .set("server.admin_listen", self.admin_address());
        self.home.write("levee.toml", config.to_string()).unwrap();
        let before = self.metric("levee_reloads_total");
        self.signal(Signal::HUP);
        self.await_metric("levee_reloads_total", |now| now > before);
        self.admin("/status").json()["reload"]["problem"].as_str().map(Into::into)
    }

    #[track_caller]
    pub fn reload(&self, config: &Config) {
        assert_eq!(self.try_reload(config), None);
    }

    pub fn kill(&mut self) {
        self.process.stop(Signal::KILL).unwrap();
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }

    /// Asserts that it gives up in an orderly way, and returns what it said.
    #[track_caller]
    pub fn fails(mut self) -> String {
        assert_eq!(self.await_exit().code(), Some(1));
        self.log()
    }

    /// Runs another subcommand with this gateway's config.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.config.run(arguments)
    }
}

impl Drop for Levee {
    fn drop(&mut self) {
        let log = self.log();
        if thread::panicking() {
            println!("---- log of levee at {} ----\n{}", self.address(), tail(&log));
        } else {
            assert!(!log.contains("panicked at"), "levee panicked:\n{log}");
        }
    }
}
