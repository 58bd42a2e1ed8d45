//! The hosts of an address, and the sockets that lead to them.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use super::BadAddress;
use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;
/// Where Debian, Homebrew and a plain build put the server's socket.
const SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/private/tmp", "/tmp"];

pub type ServerSocket = Either<TcpStream, UnixStream>;

/// A socket, with or without TLS.
pub trait ServerStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> ServerStream for S {}

/// Where one server listens.
#[derive(Clone)]
pub struct ServerAddress {
    /// A name, an IP address, or the folder of a Unix socket.
    pub host: String,
    /// If given, it is dialled, and `host` is only the name that a certificate must have.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl ServerAddress {
    pub fn list(parameters: &Parameters) -> Result<Vec<Self>, BadAddress> {
        let list =
            |name| parameters.get(name).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect());
        let (hosts, ips, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(ips.len()).max(1);
        if !hosts.is_empty() && !ips.is_empty() && hosts.len() != ips.len() {
            return Err("hostaddr must list one address for each host".into());
        }
        if ports.len() > 1 && ports.len() != count {
            return Err("port must list one port, or one for each host".into());
        }
        (0..count)
            .map(|index| Self::new(item(&hosts, index), item(&ips, index), item(&ports, index)))
            .collect()
    }

    fn new(host: &str, ip: &str, port: &str) -> Result<Self, BadAddress> {
        let port = match port {
            "" => DEFAULT_PORT,
            _ => port.parse().map_err(|_| "a port must be a number up to 65535")?,
        };
        let ip: Option<IpAddr> = match ip {
            "" => None,
            _ => Some(ip.parse().map_err(|_| "hostaddr must be an IP address")?),
        };
        if host.starts_with('@') {
            return Err("a host that starts with @ is not supported: give the socket's folder".into());
        }
        let host = match ip {
            Some(ip) if host.is_empty() || host.starts_with('/') => ip.to_string(),
            None if host.is_empty() => default_host(port).to_owned(),
            _ => host.trim_matches(['[', ']']).to_owned(),
        };
        Ok(Self { host, ip, port })
    }

    pub fn is_unix_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub async fn dial(&self, settings: &TcpSettings) -> io::Result<ServerSocket> {
        if self.is_unix_socket() {
            return Ok(Either::Right(UnixStream::connect(socket_path(&self.host, self.port)).await?));
        }
        let socket = match self.ip {
            Some(ip) => TcpStream::connect((ip, self.port)).await?,
            None => TcpStream::connect((self.host.as_str(), self.port)).await?,
        };
        settings.apply(&socket)?;
        Ok(Either::Left(socket))
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') && !self.is_unix_socket() {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

/// A list of one item holds for all hosts, and an empty item stands for the default.
fn item<'a>(list: &[&'a str], index: usize) -> &'a str {
    list.get(index).or(list.first()).copied().unwrap_or_default()
}

pub fn socket_path(folder: &str, port: u16) -> String {
    format!("{folder}/.s.PGSQL.{port}")
}

fn default_host(port: u16) -> &'static str {
    let has_socket = |folder: &&str| Path::new(&socket_path(folder, port)).exists();
    SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost")
}

/// How soon the kernel gives up on a server that has gone silent.
pub struct TcpSettings {
    keepalive: Option<TcpKeepalive>,
    user_timeout: Option<Duration>,
}

impl TcpSettings {
    pub fn new(parameters: &Parameters) -> Result<Self, BadAddress> {
        // As in libpq, 0 stands for the system's default.
        let positive =
            |name| Ok::<_, BadAddress>(parameters.number::<u32>(name)?.filter(|number| *number > 0));
        let mut keepalive = None;
        if let Some(seconds) = positive("keepalives_idle")? {
            keepalive = Some(TcpKeepalive::new().with_time(Duration::from_secs(seconds.into())));
        }
        if let Some(seconds) = positive("keepalives_interval")? {
            let interval = Duration::from_secs(seconds.into());
            keepalive = Some(keepalive.unwrap_or(TcpKeepalive::new()).with_interval(interval));
        }
        if let Some(count) = positive("keepalives_count")? {
            keepalive = Some(keepalive.unwrap_or(TcpKeepalive::new()).with_retries(count));
        }
        let keepalive = match parameters.number::<u32>("keepalives")? {
            None => keepalive,
            Some(0) => None,
            Some(_) => keepalive.or(Some(TcpKeepalive::new())),
        };
        let user_timeout = positive("tcp_user_timeout")?.map(|time| Duration::from_millis(time.into()));
        if user_timeout.is_some() && !cfg!(target_os = "linux") {
            return Err("tcp_user_timeout works only on Linux. Remove it".into());
        }
        Ok(Self { keepalive, user_timeout })
    }

    pub fn are_default(&self) -> bool {
        self.keepalive.is_none() && self.user_timeout.is_none()
    }

    fn apply(&self, socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        if let Some(keepalive) = &self.keepalive {
            SockRef::from(socket).set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        SockRef::from(socket).set_tcp_user_timeout(self.user_timeout)?;
        Ok(())
    }
}
