//! A private Redis that can be a sentinel, be frozen, and take any command.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use ::levee::sandbox::{self, Daemon, Home, Signal};
use anyhow::{Context, Result, bail, ensure};

pub struct Redis(sandbox::PrivateRedis);

impl Redis {
    pub fn start(arguments: &[&str]) -> Result<Self> {
        sandbox::PrivateRedis::start(arguments).map(Self)
    }

    /// Starts a sentinel with these lines of `sentinel.conf`.
    pub fn sentinel(config: &str) -> Result<Self> {
        sandbox::PrivateRedis::launch(config, &["--sentinel"]).map(Self)
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The server's process id, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.server.as_ref().map(Daemon::pid)
    }

    /// The folder that holds its snapshot and append-only files.
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    /// Stops the process, leaving its connections open and unanswered.
    pub fn freeze(&self) -> Result<()> {
        self.running()?.signal(Signal::STOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.running()?.signal(Signal::CONT)
    }

    fn running(&self) -> Result<&Daemon> {
        self.server.as_ref().context("Redis is not running")
    }

    /// Runs a command, and returns its reply as text: a line per item of an array, and nothing for a nil.
    pub fn call(&self, command: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.call_bytes(command)?).into_owned())
    }

    pub fn call_bytes(&self, command: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let stream = TcpStream::connect(self.port.address())?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        let mut connection = BufReader::new(stream);
        if let Some([_, password]) = self.arguments.array_windows().find(|[name, _]| name == "--requirepass")
        {
            exchange(&mut connection, &["AUTH", password])?;
        }
        exchange(&mut connection, command)
    }
}

impl Deref for Redis {
    type Target = sandbox::PrivateRedis;

    fn deref(&self) -> &sandbox::PrivateRedis {
        &self.0
    }
}

impl DerefMut for Redis {
    fn deref_mut(&mut self) -> &mut sandbox::PrivateRedis {
        &mut self.0
    }
}

fn exchange(connection: &mut BufReader<TcpStream>, command: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
    let mut request = format!("*{}\r\n", command.len()).into_bytes();
    for word in command.iter().map(AsRef::as_ref) {
        request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    connection.get_mut().write_all(&request)?;
    read_reply(connection)
}

fn read_reply(connection: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut line = String::new();
    ensure!(connection.read_line(&mut line)? > 0, "Redis closed the connection");
    match line.trim_end().split_at_checked(1) {
        Some(("+" | ":", text)) => Ok(text.into()),
        Some(("$" | "*", "-1")) => Ok(Vec::new()),
        Some(("$", length)) => {
            let mut bytes = vec![0; length.parse()?];
            connection.read_exact(&mut bytes)?;
            connection.read_exact(&mut [0; 2])?;
            Ok(bytes)
        }
        Some(("*", count)) => {
            let items = (0..count.parse::<usize>()?).map(|_| read_reply(connection));
            Ok(items.collect::<Result<Vec<_>>>()?.join(&b'\n'))
        }
        _ => bail!("Redis answered {}", line.trim_end()),
    }
}
