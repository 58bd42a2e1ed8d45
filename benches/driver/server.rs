//! The contenders, and how each is started: on the server's core, with its file from `benches/config/`.

use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, Result};
use levee::sandbox::{Daemon, Port, Signal, find_program};
use rustix::process::{Pid, geteuid, kill_process_group};
use tempfile::TempDir;

use crate::{
    client::{Connection, get},
    lab::Lab,
    machine::pinned,
    protocol::{CERTIFICATE_FILE, Protocol, certificate},
    table::Table,
};

/// Levee's token, and the key of its JWTs.
pub static SECRET: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Levee,
    /// The build of Levee that `--against` names.
    OtherBuild,
    Varnish,
    Nginx,
    Haproxy,
    /// nginx's module for publishing and subscribing.
    Nchan,
    /// Cache-aside over Redis.
    Textbook,
    /// A query per request.
    Origin,
    Bare,
}

impl Program {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Levee => "Levee",
            Self::OtherBuild => "the other build",
            Self::Varnish => "Varnish",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Nchan => "nchan",
            Self::Textbook => "cache-aside",
            Self::Origin => "query per request",
            Self::Bare => "bare hyper",
        }
    }

    /// The contender that `--against` adds, if it was given.
    pub fn other_build(lab: &Lab) -> Option<Self> {
        lab.options.against.is_some().then_some(Self::OtherBuild)
    }

    fn is_levee(self) -> bool {
        matches!(self, Self::Levee | Self::OtherBuild)
    }
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub program: Program,
    pub table: Table,
    pub protocol: Protocol,
    pub workers: usize,
    pub ttl_seconds: u32,
    pub local_size: &'static str,
    /// Lines for the resource in Levee's config.
    pub resource: &'static str,
}

impl Setup {
    /// The TTL outlasts any round.
    pub const fn new(program: Program, table: Table) -> Self {
        Self {
            program,
            table,
            protocol: Protocol::Http1,
            workers: 1,
            ttl_seconds: 3600,
            local_size: "256MiB",
            resource: "read = 'public'",
        }
    }
}

pub struct Server {
    daemon: Daemon,
    port: Port,
    admin: Port,
    _origin: Option<Box<Server>>,
    _dir: TempDir,
}

impl Server {
    /// Returns once it is in its steady state: for Levee, with the Bloom gate built.
    pub fn start(lab: &Lab, setup: &Setup) -> Result<Self> {
        if lab.options.against.is_some() {
            // An older build does not start on the schema of a newer one.
            lab.sql.run("DROP SCHEMA IF EXISTS levee CASCADE")?;
        }
        let mut server = Self::listening(lab, setup)?;
        if setup.program.is_levee() && !setup.table.has_views() && !setup.resource.contains("[policies]") {
            server.wait_for_gate()?;
        }
        Ok(server)
    }

    pub fn listening(lab: &Lab, setup: &Setup) -> Result<Self> {
        Self::spawn(lab, setup, lab.machine.server_cores(setup.workers))
    }

    fn spawn(lab: &Lab, setup: &Setup, cores: &[u32]) -> Result<Self> {
        let origin = match setup.program {
            Program::Varnish | Program::Nginx | Program::Haproxy => {
                let origin = Setup { program: Program::Origin, protocol: Protocol::Http1, ..*setup };
                Some(Box::new(Self::spawn(lab, &origin, lab.machine.backend_cores())?))
            }
            _ => None,
        };
        let (port, admin) = (Port::reserve()?, Port::reserve()?);
        let dir = tempfile::tempdir_in(lab.options.ram_dir.clone().unwrap_or_else(env::temp_dir))?;
        let addresses = [
            ("listen", port.address().to_string()),
            ("admin", admin.address().to_string()),
            ("origin_port", origin.as_ref().map(|origin| origin.port.to_string()).unwrap_or_default()),
        ];
        fs::write(dir.path().join("config"), config(lab, setup, &addresses))?;
        if setup.protocol.has_tls() {
            fs::write(dir.path().join(CERTIFICATE_FILE), certificate()?)?;
        }

        let mut command = command(lab, setup, cores, port.address(), dir.path())?;
        let mut daemon = Daemon::spawn(&mut command, &dir.path().join("log"), Signal::TERM)?;
        let ready = || match setup.program {
            Program::Levee | Program::OtherBuild => fetch(admin.address(), "/readyz").is_ok(),
            _ => port.is_listening(),
        };
        daemon.wait_until(ready).with_context(|| format!("{} did not start", setup.program.name()))?;
        Ok(Self { daemon, port, admin, _origin: origin, _dir: dir })
    }

    pub fn wait_for_gate(&mut self) -> Result<()> {
        let admin = self.admin.address();
        // A `member` table is read only as lists, so it has no gate.
        let is_gate = |line: &str| line.starts_with("levee_gate_ready") && !line.contains(".member");
        let ready = || {
            let metrics = fetch(admin, "/metrics").unwrap_or_default();
            let gates: Vec<_> = metrics.lines().filter(|line| is_gate(line)).collect();
            !gates.is_empty() && gates.iter().all(|gate| gate.ends_with(" 1"))
        };
        self.daemon.wait_until(ready).context("Levee did not build its Bloom gates")
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn pid(&self) -> u32 {
        self.daemon.pid()
    }

    /// The first sample of one of Levee's metrics.
    pub fn metric(&self, name: &str) -> Result<f64> {
        metric(self.admin.address(), name)
    }
}

impl Drop for Server {
    /// A graceful stop would cost each round up to a second. The group is the daemon's own.
    fn drop(&mut self) {
        if let (Ok(None), Some(group)) = (self.daemon.exit_status(), Pid::from_raw(self.pid().cast_signed()))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn fetch(address: SocketAddr, path: &str) -> Result<String> {
    Ok(Connection::open(address)?.call(&get(path))?.expect(200)?.text())
}

fn metric(admin: SocketAddr, name: &str) -> Result<f64> {
    let metrics = fetch(admin, "/metrics")?;
    let sample = metrics.lines().find(|line| line.starts_with(name)).and_then(|line| line.rsplit(' ').next());
    Ok(sample.with_context(|| format!("Levee does not export {name}"))?.parse()?)
}

pub fn config(lab: &Lab, setup: &Setup, addresses: &[(&str, String)]) -> String {
    let template = match setup.program {
        Program::Levee | Program::OtherBuild => include_str!("../config/levee.toml"),
        Program::Varnish => include_str!("../config/varnish.vcl"),
        Program::Nginx => include_str!("../config/nginx.conf"),
        Program::Nchan => include_str!("../config/nchan.conf"),
        Program::Haproxy => include_str!("../config/haproxy.cfg"),
        Program::Textbook | Program::Origin | Program::Bare => "",
    };
    let blanks = [
        ("protocol", protocol_settings(setup)),
        ("workers", setup.workers.to_string()),
        ("database", lab.postgres.url()),
        ("redis", lab.redis.url()),
        ("local_size", setup.local_size.into()),
        ("ttl", setup.ttl_seconds.to_string()),
        ("secret", SECRET.clone()),
        ("table", setup.table.name.into()),
        ("more_columns", setup.table.more_columns().into()),
        ("resource", setup.resource.into()),
        ("files", lab.machine.open_files.to_string()),
        // Under root, nginx's workers would become `nobody`, who can't enter the folder.
        ("user", if geteuid().is_root() { "user root;" } else { "" }.into()),
        // For a small body, one writev is faster than a write and a sendfile.
        ("sendfile", if setup.table.bytes > 32_000 { "on" } else { "off" }.into()),
    ];
    let fill = |text: String, (name, value): &(&str, String)| text.replace(&format!("@{name}@"), value);
    blanks.iter().chain(addresses).fold(template.into(), fill)
}

/// What follows the address on which it listens, in its file.
fn protocol_settings(setup: &Setup) -> String {
    let (protocol, file) = (setup.protocol, CERTIFICATE_FILE);
    match (setup.program, protocol.has_tls()) {
        (Program::Levee | Program::OtherBuild, true) => format!("tls_cert = '{file}'\ntls_key = '{file}'"),
        (Program::Nginx, true) => {
            format!("ssl http2; ssl_protocols TLSv1.3; ssl_certificate {file}; ssl_certificate_key {file}")
        }
        (Program::Nginx, false) if protocol.is_http2() => "http2".into(),
        (Program::Haproxy, true) => format!("ssl crt {file} alpn h2,http/1.1"),
        (Program::Haproxy, false) if protocol.is_http2() => "proto h2".into(),
        _ => String::new(),
    }
}

fn command(lab: &Lab, setup: &Setup, cores: &[u32], listen: SocketAddr, dir: &Path) -> Result<Command> {
    let driver = env::current_exe()?;
    let installed = |name| find_program(name).with_context(|| format!("{name} is not installed"));
    let baseline =
        format!("--listen {listen} --ttl {}s --database-url {}", setup.ttl_seconds, lab.postgres.url());
    let serve = |levee: &PathBuf| anyhow::Ok((std::path::absolute(levee)?, "serve --config config".into()));
    let (program, arguments): (PathBuf, String) = match setup.program {
        Program::Levee => serve(lab.options.levee.as_ref().unwrap_or(&driver.with_file_name("../levee")))?,
        Program::OtherBuild => serve(lab.options.against.as_ref().context("--against names no build")?)?,
        // Varnish holds a thread for each request in progress, and its manual asks for enough of them up front.
        Program::Varnish => (
            installed("varnishd")?,
            format!(
                "-F -j none -T none -a {listen} -f @/config -n @/work -s malloc,256m \
                 -p thread_pool_min=200 -p listen_depth=4096 -p feature={}http2",
                if setup.protocol.is_http2() { '+' } else { '-' }
            ),
        ),
        Program::Nginx | Program::Nchan => (installed("nginx")?, "-p @ -c config".into()),
        Program::Haproxy => (installed("haproxy")?, "-db -f config".into()),
        Program::Textbook => {
            (driver.with_file_name("baseline"), format!("{baseline} --redis-url {}", lab.redis.url()))
        }
        Program::Origin => {
            (driver.with_file_name("baseline"), format!("{baseline} --jwt-secret {}", *SECRET))
        }
        Program::Bare => (driver, format!("--bare {listen}")),
    };
    let in_dir =
        |word: &str| word.strip_prefix('@').map_or(word.into(), |rest| format!("{}{rest}", dir.display()));
    let mut command = pinned(cores, program);
    // Cleared, so that no LEVEE_ variable of the user's changes what is measured.
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.current_dir(dir).args(arguments.split(' ').map(in_dir));
    Ok(command)
}
