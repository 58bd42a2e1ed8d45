//! A client of a live stream, which reads events as a browser's `EventSource` does.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use super::{Client, PATIENCE, Request, Value};

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Event {
    /// Its number, on a stream of many watches.
    pub watch: Option<usize>,
    pub kind: String,
    pub id: Option<String>,
    pub data: Value,
}

pub struct Events {
    client: Client,
    unread: Vec<u8>,
}

impl Request {
    pub fn streamed(self) -> Self {
        self.header("Accept", "text/event-stream")
    }
}

impl Events {
    #[track_caller]
    pub fn open(address: SocketAddr, request: impl Into<Request>) -> Self {
        Self::over(Client::connect(address).unwrap(), request)
    }

    #[track_caller]
    pub fn over(mut client: Client, request: impl Into<Request>) -> Self {
        client.begin(request.into().streamed()).unwrap();
        let head = client.head().unwrap().is(200);
        assert_eq!(head.header("content-type"), Some("text/event-stream"));
        Self { client, unread: Vec::new() }
    }

    /// Fails unless a stream has begun.
    pub fn try_open(address: SocketAddr, path: &str) -> io::Result<Self> {
        let mut client = Client::connect(address)?;
        client.begin(Request::get(path).streamed())?;
        let is_open = client.head()?.status == 200;
        is_open.then_some(Self { client, unread: Vec::new() }).ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    /// `None` if the stream has ended cleanly.
    #[track_caller]
    pub fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.take() {
                return Some(event);
            }
            match self.client.chunk().expect("the stream broke off, or stayed silent") {
                chunk if chunk.is_empty() => return None,
                chunk => self.unread.extend(chunk),
            }
        }
    }

    /// The events that have come so far. It fails once the stream has ended.
    pub fn arrived(&mut self) -> io::Result<Vec<Event>> {
        while self.client.has_reply() {
            let chunk = self.client.chunk()?;
            self.unread.extend(chunk);
        }
        Ok(std::iter::from_fn(|| self.take()).collect())
    }

    fn take(&mut self) -> Option<Event> {
        loop {
            let end = self.unread.windows(2).position(|pair| pair == b"\n\n")?;
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field =
                |name| block.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_start().to_owned()));
            if let Some(data) = field("data:") {
                let kind = field("event:").unwrap_or("message".into());
                let watch =
                    block.strip_prefix("watch: ").map(|rest| rest.lines().next().unwrap().parse().unwrap());
                return Some(Event {
                    watch,
                    kind,
                    id: field("id:"),
                    data: serde_json::from_str(&data).unwrap(),
                });
            }
        }
    }

    /// The next event that is not `alive`.
    #[track_caller]
    pub fn news(&mut self) -> Option<Event> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.next() {
                Some(event) if event.kind == "alive" => assert!(Instant::now() < deadline, "no news came"),
                other => return other,
            }
        }
    }

    /// Asserts that the next news is a value, and returns it.
    #[track_caller]
    pub fn value(&mut self) -> Value {
        let event = self.news().expect("the stream has ended");
        assert_eq!(event.kind, "message", "{event:?}");
        event.data
    }

    /// Skips news until a value of which `holds` is true.
    #[track_caller]
    pub fn await_value(&mut self, holds: impl Fn(&Value) -> bool) {
        while self
            .news()
            .map(|event| event.kind != "message" || !holds(&event.data))
            .expect("the stream has ended")
        {}
    }

    /// Asserts that the next news is `stale`, and returns its code.
    #[track_caller]
    pub fn stale(&mut self) -> String {
        let event = self.news().expect("the stream has ended");
        assert_eq!((event.kind.as_str(), event.id.as_deref()), ("stale", Some("")), "{event:?}");
        event.data["code"].as_str().unwrap().into()
    }
}
