//! Two HTTP/2 clients without TLS: one that behaves, and one that sends bare frames.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::{Client, PATIENCE, Reply, Request};

/// One connection, which answers pings and reads replies in the background.
pub struct Http2 {
    sender: SendRequest<Bytes>,
    runtime: Runtime,
}

pub struct Http2Reply<'a> {
    response: ResponseFuture,
    runtime: &'a Runtime,
}

impl Http2 {
    pub fn connect(address: SocketAddr) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (sender, connection) = runtime.block_on(async {
            let stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            // Replies are collected one at a time, so those that wait must not use up the window.
            let mut builder = h2::client::Builder::new();
            builder.initial_connection_window_size(1 << 30).handshake(stream).await.unwrap()
        });
        runtime.spawn(connection);
        Self { sender, runtime }
    }

    #[track_caller]
    pub fn send(&self, request: impl Into<Request>) -> Reply {
        self.begin(request).unwrap().reply()
    }

    /// Sends without waiting. It fails once the server has said GOAWAY.
    pub fn begin(&self, request: impl Into<Request>) -> Result<Http2Reply<'_>, h2::Error> {
        let Request { method, path, headers, body } = request.into();
        let mut head = hyper::Request::builder().method(method.as_str()).uri(format!("http://levee{path}"));
        for (name, value) in headers.lines().filter_map(|line| line.split_once(": ")) {
            head = head.header(name, value);
        }
        let mut sender = self.runtime.block_on(self.sender.clone().ready())?;
        let (response, mut stream) = sender.send_request(head.body(()).unwrap(), body.is_empty())?;
        if !body.is_empty() {
            // This fails if the reply has come already.
            let _ = stream.send_data(body.into(), true);
        }
        Ok(Http2Reply { response, runtime: &self.runtime })
    }
}

impl Http2Reply<'_> {
    #[track_caller]
    pub fn reply(self) -> Reply {
        self.try_reply().expect("no reply")
    }

    pub fn try_reply(self) -> Result<Reply, h2::Error> {
        let collect = async {
            let (head, mut body) = self.response.await?.into_parts();
            let mut bytes = Vec::new();
            while let Some(chunk) = body.data().await.transpose()? {
                body.flow_control().release_capacity(chunk.len())?;
                bytes.extend_from_slice(&chunk);
            }
            let headers =
                head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
            let body = String::from_utf8_lossy(&bytes).into_owned();
            Ok(Reply { status: head.status.as_u16(), headers: headers.collect(), body, bytes })
        };
        self.runtime.block_on(async { timeout(PATIENCE, collect).await }).expect("no reply in time")
    }
}

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const END_STREAM_AND_HEADERS: u8 = 5;
const CANCEL: u32 = 8;

/// One connection that reads nothing unless it is told to, and never opens its flow-control window.
pub struct Frames {
    client: Client,
    unsent: Vec<u8>,
    next_stream: u32,
}

impl Frames {
    pub fn connect(address: SocketAddr) -> Self {
        let unsent = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        let mut frames = Self { client: Client::connect(address).unwrap(), unsent, next_stream: 1 };
        frames.add(SETTINGS, 0, 0, &[]);
        frames.add(SETTINGS, ACK, 0, &[]);
        frames
    }

    /// Adds a GET to what `flush` will send, and returns its stream.
    pub fn get(&mut self, path: &str) -> u32 {
        self.request("GET", path)
    }

    fn request(&mut self, method: &str, path: &str) -> u32 {
        // In HPACK, 2 is the name `:method`, 0x86 is `:scheme: http` and 4 is the name `:path`.
        let mut head = vec![2, method.len() as u8];
        head.extend(method.bytes());
        head.extend([0x86, 4, path.len().min(127) as u8]);
        if let Some(mut rest) = path.len().checked_sub(127) {
            while rest >= 128 {
                head.push(rest as u8 | 128);
                rest /= 128;
            }
            head.push(rest as u8);
        }
        head.extend(path.bytes());
        let stream = self.next_stream;
        self.next_stream += 2;
        self.add(HEADERS, END_STREAM_AND_HEADERS, stream, &head);
        stream
    }

    /// Adds a GET that puts its path in the table of headers, whatever the server's settings say.
    pub fn remembered_get(&mut self, path: &str) {
        self.add_block(&[&[0x82, 0x86, 0x44, path.len() as u8], path.as_bytes()].concat());
    }

    /// Adds a GET of the path that is the newest in the table of headers.
    pub fn repeated_get(&mut self) {
        self.add_block(&[0x82, 0x86, 0x80 + 62]);
    }

    /// Adds a frame of a type that has no meaning.
    pub fn filler(&mut self, bytes: usize) {
        self.add(0xf0, 0, 0, &vec![0; bytes]);
    }

    /// Adds a GET whose short path asks for a place in the table of headers, in a block of 90 KB.
    pub fn wasteful_get(&mut self, path: &str) {
        // 0x44 is the name `:path` with indexing, and 0x0f 0x2b is `user-agent`.
        let mut head = vec![0x82, 0x86, 0x0f, 0x2b];
        // The value is 25,600 bytes of 0xf9, each of which has a Huffman code of 28 bits.
        let value = [0xff, 0xff, 0xff, 0xef, 0xff, 0xff, 0xfe].repeat(12_800);
        let rest = value.len() - 127;
        head.extend([0xff, rest as u8 | 128, (rest >> 7) as u8 | 128, (rest >> 14) as u8]);
        head.extend(value);
        // h2 refuses a path that follows another header, but only after it has entered the table.
        head.extend([0x44, path.len() as u8]);
        head.extend(path.bytes());
        self.add_block(&head);
    }

    /// Adds a well-formed GET whose path lies at the end of a full frame.
    pub fn padded_get(&mut self, path: &str, authorization: &str) {
        // 0x20 sets the size of the table of headers, and may be repeated.
        let mut head = vec![0x20; 15_900];
        head.extend([0x82, 0x86, 4, path.len() as u8]);
        head.extend(path.bytes());
        // 0x0f 0x08 is the name `authorization`.
        head.extend([0x0f, 0x08, authorization.len() as u8]);
        head.extend(authorization.bytes());
        self.add_block(&head);
    }

    fn add_block(&mut self, block: &[u8]) {
        let stream = self.next_stream;
        self.next_stream += 2;
        let last = (block.len() - 1) / 16_000;
        for (place, part) in block.chunks(16_000).enumerate() {
            let (kind, flags) = if place == 0 { (HEADERS, END_STREAM) } else { (CONTINUATION, 0) };
            self.add(kind, if place == last { flags | END_HEADERS } else { flags }, stream, part);
        }
    }

    pub fn reset(&mut self, stream: u32) {
        self.add(RST_STREAM, 0, stream, &CANCEL.to_be_bytes());
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.client.write(&std::mem::take(&mut self.unsent))
    }

    /// Sends what was added, and waits for the reply to one more request.
    pub fn round_trip(&mut self) -> io::Result<()> {
        let stream = self.request("HEAD", "/");
        self.flush()?;
        self.skip_to(HEADERS, stream)
    }

    /// Waits for a GOAWAY, and then for the server to close.
    pub fn is_closed_with_goaway(&mut self) -> bool {
        self.skip_to(GOAWAY, 0).is_ok() && self.client.is_closed_by_server()
    }

    fn add(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.unsent.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.unsent.extend([kind, flags]);
        self.unsent.extend(stream.to_be_bytes());
        self.unsent.extend(payload);
    }

    fn skip_to(&mut self, kind: u8, stream: u32) -> io::Result<()> {
        loop {
            let head = self.client.read(9)?;
            self.client.read(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize)?;
            if head[3] == kind && head[5..] == stream.to_be_bytes() {
                return Ok(());
            }
        }
    }
}
