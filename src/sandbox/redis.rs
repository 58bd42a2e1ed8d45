//! A private Redis or Valkey server.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Daemon, Home, Port, Signal, redis_server};

pub struct PrivateRedis {
    // First, so that it stops before its folder is removed.
    pub server: Option<Daemon>,
    pub home: Home,
    pub port: Port,
    pub arguments: Vec<String>,
}

impl PrivateRedis {
    /// Starts a server that saves nothing unasked. `arguments` are its own, such as `["--appendonly", "yes"]`.
    pub fn start(arguments: &[&str]) -> Result<Self> {
        Self::launch("save \"\"", arguments)
    }

    /// Starts a server with these lines of `redis.conf`.
    pub fn launch(config: &str, arguments: &[&str]) -> Result<Self> {
        let (home, port) = (Home::new("redis")?, Port::reserve()?);
        home.write("redis.conf", format!("bind 127.0.0.1\nport {port}\n{config}\n"))?;
        let mut redis =
            Self { server: None, home, port, arguments: arguments.iter().map(|&a| a.into()).collect() };
        redis.start_again()?;
        Ok(redis)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }

    /// Ends it at once, saving nothing.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Starts on the same port, after a kill if it is running. It comes back with what it last saved.
    pub fn start_again(&mut self) -> Result<()> {
        self.kill();
        let mut command = self.home.command(redis_server()?);
        command.arg(self.home.path().join("redis.conf")).args(&self.arguments);
        let mut server = Daemon::spawn(&mut command, &self.home.path().join("log"), Signal::KILL)?;
        server.wait_until(|| self.answers_ping().unwrap_or(false)).context("Redis did not start")?;
        self.server = Some(server);
        Ok(())
    }

    /// A server that is still loading its data answers with another error.
    fn answers_ping(&self) -> io::Result<bool> {
        let mut stream = TcpStream::connect(self.port.address())?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(b"PING\r\n")?;
        let mut reply = String::new();
        BufReader::new(stream).read_line(&mut reply)?;
        Ok(reply.starts_with("+PONG") || reply.starts_with("-NOAUTH"))
    }
}
