//! Just enough HTTP/1.1 to send ready-made requests cheaply. Every contender sends `Content-Length`.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

pub const PATIENCE: Duration = Duration::from_secs(20);

/// `headers` are whole lines, each ending in CRLF.
pub fn request(method: &str, path: &str, headers: &str, body: &str) -> String {
    format!("{method} {path} HTTP/1.1\r\nHost: bench\r\n{headers}\r\n{body}")
}

pub fn get(path: &str) -> String {
    request("GET", path, "", "")
}

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn expect(self, status: u16) -> Result<Self> {
        ensure!(self.status == status, "expected {status}, but got {}: {:.300}", self.status, self.text());
        Ok(self)
    }
}

pub struct Connection {
    socket: TcpStream,
    received: Vec<u8>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket, received: Vec::new() })
    }

    /// From now on `try_receive` returns at once.
    pub fn nonblocking(self) -> Result<Self> {
        self.socket.set_nonblocking(true)?;
        Ok(self)
    }

    pub fn call(&mut self, request: &str) -> Result<Reply> {
        self.send(request)?;
        self.receive()
    }

    pub fn send(&mut self, request: &str) -> Result<()> {
        Ok(self.socket.write_all(request.as_bytes())?)
    }

    pub fn receive(&mut self) -> Result<Reply> {
        self.try_receive()?.with_context(|| format!("no reply within {PATIENCE:?}"))
    }

    pub fn try_receive(&mut self) -> Result<Option<Reply>> {
        let mut chunk = [0; 4096];
        loop {
            match self.socket.read(&mut chunk) {
                Ok(0) => bail!("the server closed the connection"),
                Ok(length) => self.received.extend_from_slice(&chunk[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error.into()),
            }
            if let Some(reply) = self.parse()? {
                self.received.clear();
                return Ok(Some(reply));
            }
        }
    }

    fn parse(&self) -> Result<Option<Reply>> {
        let Some(end) = self.received.windows(4).position(|window| window == b"\r\n\r\n") else {
            return Ok(None);
        };
        let (head, body) = (str::from_utf8(&self.received[..end])?, &self.received[end + 4..]);
        let status = head.get(9..12).context("the reply has no status")?.parse()?;
        let reply = Reply { status, head: head.into(), body: Vec::new() };
        let length = match status {
            204 | 304 => 0,
            _ => reply.header("content-length").context("the reply has no Content-Length")?.parse()?,
        };
        Ok((body.len() >= length).then(|| Reply { body: body.into(), ..reply }))
    }
}

/// Sends each request once, 64 at a time, and hands over the replies in order.
pub fn call_all(
    address: SocketAddr,
    requests: &[String],
    mut each: impl FnMut(Reply) -> Result<()>,
) -> Result<()> {
    let mut connections = (0..64).map(|_| Connection::open(address)).collect::<Result<Vec<_>>>()?;
    for wave in requests.chunks(connections.len()) {
        let connections = &mut connections[..wave.len()];
        connections.iter_mut().zip(wave).try_for_each(|(connection, request)| connection.send(request))?;
        connections.iter_mut().try_for_each(|connection| each(connection.receive()?))?;
    }
    Ok(())
}
