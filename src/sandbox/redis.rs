//! A private Redis or Valkey server.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Daemon, Home, Port, Signal, redis_server};

pub struct Redis {
    // First, so that it stops before its folder is removed.
    server: Option<Daemon>,
    home: Home,
    port: Port,
    arguments: Vec<String>,
}

impl Redis {
    /// Starts a server that saves nothing unasked. `arguments` are its own, such as `["--appendonly", "yes"]`.
    pub fn start(arguments: &[&str]) -> Result<Self> {
        Self::launch("save \"\"", arguments)
    }

    /// Starts a sentinel with these lines of `sentinel.conf`.
    pub fn sentinel(config: &str) -> Result<Self> {
        Self::launch(config, &["--sentinel"])
    }

    fn launch(config: &str, arguments: &[&str]) -> Result<Self> {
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

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The process id, while it runs.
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

    /// Ends it at once, saving nothing.
    pub fn kill(&mut self) {
        self.server = None;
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

    /// Starts on the same port, after a kill if it is running. It comes back with what it last saved.
    pub fn start_again(&mut self) -> Result<()> {
        self.kill();
        let mut command = self.home.command(redis_server()?);
        command.arg(self.home.path().join("redis.conf")).args(&self.arguments);
        let mut server = Daemon::spawn(&mut command, &self.home.path().join("log"), Signal::KILL)?;
        server.wait_until(|| self.call(&["PING"]).is_ok()).context("Redis did not start")?;
        self.server = Some(server);
        Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_comes_back_with_what_it_last_saved() {
        let mut redis = Redis::start(&["--requirepass", "secret"]).unwrap();
        for command in [&["SET", "a", "saved"][..], &["SAVE"], &["SET", "b", "lost"]] {
            assert_eq!(redis.call(command).unwrap(), "OK");
        }
        redis.freeze().unwrap();
        redis.start_again().unwrap();
        assert_eq!(redis.call(&["MGET", "b", "a"]).unwrap(), "\nsaved");
    }
}
