//! A TCP relay on loopback, to put between a gateway and a server and then misbehave on cue.
//!
//! Each fault names whom it hits: a Postgres connection's `application_name`, or `ALL`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ::levee::sandbox::Port;
use parking_lot::{Condvar, Mutex};

use super::eventually;

pub const ALL: &str = "";
pub const FEED: &str = "levee-feed";
pub const READ: &str = "levee-read";
pub const WRITE: &str = "levee-write";
pub const UPKEEP: &str = "levee-upkeep";

pub struct Relay {
    shared: Arc<Shared>,
    port: Port,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    target: u16,
    faults: Vec<(&'static str, Fault)>,
    links: Vec<Link>,
    closed: bool,
    drops_start_up_settings: bool,
    delay: Duration,
}

enum Fault {
    HoldRepliesWith(Vec<u8>),
    Partition,
    Refuse,
}

#[derive(Default)]
struct Link {
    name: String,
    /// Both ends, until it is closed.
    sockets: Vec<TcpStream>,
    silent: bool,
    holding: bool,
    /// The client has spoken last.
    awaits_reply: bool,
    round_trips: usize,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let (port, shared) = (Port::reserve().unwrap(), Arc::new(Shared::default()));
        shared.state.lock().target = target;
        let (listener, accepting) = (TcpListener::bind(port.address()).unwrap(), shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !accepting.state.lock().closed) {
                // If the target is down, the client's connection is dropped.
                let _ = accepting.link(client);
            }
        });
        Self { shared, port }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Lets requests through, and holds back every reply until `restore`.
    pub fn hold_replies(&self, who: &'static str) {
        self.hold_replies_with(who, "");
    }

    /// Holds back a connection's replies from the first that contains `text`, such as a row's old value. This lets
    /// the handshake and statement preparation through, so the query is known to have run.
    pub fn hold_replies_with(&self, who: &'static str, text: &str) {
        self.change(|state| state.faults.push((who, Fault::HoldRepliesWith(text.into()))));
    }

    /// Waits until a reply is being held back.
    #[track_caller]
    pub fn await_held(&self) {
        eventually("the relay holds a reply", || {
            self.shared.state.lock().links.iter().any(|link| link.holding)
        });
    }

    /// Keeps holding what is held, but lets other connections' replies through.
    #[allow(dead_code, reason = "the chaos run uses it")]
    pub fn hold_no_more(&self) {
        self.change(|state| state.faults.retain(|(_, fault)| !matches!(fault, Fault::HoldRepliesWith(_))));
    }

    /// The connections open now pass nothing more either way, not even a close. New ones work.
    pub fn silence(&self, who: &str) {
        self.change(|state| state.links_of(who).for_each(|link| link.silent = true));
    }

    /// The same for new connections too.
    pub fn partition(&self, who: &'static str) {
        self.change(|state| state.faults.push((who, Fault::Partition)));
    }

    /// Closes the connections open now, and loses what they held. New ones work.
    pub fn cut(&self, who: &str) {
        self.change(|state| state.links_of(who).for_each(Link::close));
    }

    /// The same for new connections too.
    pub fn refuse(&self, who: &'static str) {
        self.change(|state| state.faults.push((who, Fault::Refuse)));
        self.cut(who);
    }

    /// Ends every fault, and delivers what was held.
    pub fn restore(&self) {
        self.change(|state| {
            state.faults.clear();
            state.links.iter_mut().for_each(|link| (link.silent, link.holding) = (false, false));
        });
    }

    /// Sends new connections to another loopback port. Open ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.change(|state| state.target = target);
    }

    /// From now on, passes on only the user and the database of a connection to Postgres, as some poolers do.
    #[allow(dead_code, reason = "the chaos run does not use it")]
    pub fn drop_start_up_settings(&self) {
        self.change(|state| state.drops_start_up_settings = true);
    }

    /// From now on, each round trip takes this much longer.
    #[allow(dead_code, reason = "the chaos run does not use it")]
    pub fn delay(&self, delay: Duration) {
        self.change(|state| state.delay = delay);
    }

    /// How often a client has begun to speak, on all connections so far.
    #[allow(dead_code, reason = "the chaos run does not use it")]
    pub fn round_trips(&self, who: &str) -> usize {
        self.shared.state.lock().links_of(who).map(|link| link.round_trips).sum()
    }

    /// How many connections are open.
    pub fn connections(&self, who: &str) -> usize {
        self.shared.state.lock().links_of(who).filter(|link| !link.sockets.is_empty()).count()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock());
        self.shared.changed.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.change(|state| state.closed = true);
        self.cut(ALL);
        // Wakes the accepting thread, which then ends.
        self.port.is_listening();
    }
}

impl Shared {
    fn link(self: &Arc<Self>, client: TcpStream) -> std::io::Result<()> {
        let mut state = self.state.lock();
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, state.target))?;
        let id = state.links.len();
        state.links.push(Link { sockets: vec![client.try_clone()?, server.try_clone()?], ..Link::default() });
        for (from, to, is_reply) in
            [(client.try_clone()?, server.try_clone()?, false), (server, client, true)]
        {
            to.set_nodelay(true)?;
            let shared = self.clone();
            thread::spawn(move || shared.pump(id, from, to, is_reply));
        }
        Ok(())
    }

    fn pump(&self, id: usize, mut from: TcpStream, mut to: TcpStream, is_reply: bool) {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let mut state = self.state.lock();
            state.inspect(id, &buffer[..length], is_reply);
            self.changed.wait_while(&mut state, |state| state.blocks(id, is_reply));
            let bytes = &buffer[..length];
            let shortened = without_settings(bytes).filter(|_| state.drops_start_up_settings && !is_reply);
            let delay =
                if length > 0 && state.links[id].turns(is_reply) { state.delay } else { Duration::ZERO };
            drop(state);
            thread::sleep(delay);
            if length == 0 || to.write_all(shortened.as_deref().unwrap_or(bytes)).is_err() {
                self.state.lock().links[id].close();
                self.changed.notify_all();
                return;
            }
        }
    }
}

/// `None` unless `bytes` are a start-up message: its length, version 3.0, and pairs of a name and a value.
fn without_settings(bytes: &[u8]) -> Option<Vec<u8>> {
    let version = [0, 3, 0, 0];
    let words: Vec<_> = bytes.get(4..)?.strip_prefix(&version)?.split_inclusive(|byte| *byte == 0).collect();
    let kept = words.chunks(2).filter(|pair| [&b"user\0"[..], b"database\0", b"\0"].contains(&pair[0]));
    let kept: Vec<u8> = kept.flat_map(<[_]>::concat).collect();
    Some([&(kept.len() as u32 + 8).to_be_bytes()[..], &version, &kept].concat())
}

impl State {
    fn links_of(&mut self, who: &str) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut().filter(move |link| link.name.starts_with(who))
    }

    fn inspect(&mut self, id: usize, bytes: &[u8], is_reply: bool) {
        let link = &mut self.links[id];
        if !is_reply && link.name.is_empty() {
            let mut words = bytes.split(|&byte| byte == 0).skip_while(|word| *word != b"application_name");
            link.name = String::from_utf8_lossy(words.nth(1).unwrap_or_default()).into_owned();
        }
        for (who, fault) in &self.faults {
            match fault {
                _ if !link.name.starts_with(who) => {}
                Fault::HoldRepliesWith(text) if is_reply && !bytes.is_empty() => {
                    link.holding |= text.is_empty() || bytes.windows(text.len()).any(|window| window == text);
                }
                Fault::HoldRepliesWith(_) => {}
                Fault::Partition => link.silent = true,
                Fault::Refuse => link.close(),
            }
        }
    }

    fn blocks(&self, id: usize, is_reply: bool) -> bool {
        let link = &self.links[id];
        !link.sockets.is_empty() && (link.silent || (is_reply && link.holding))
    }
}

impl Link {
    /// Notes who has spoken, and says whether that begins a round trip.
    fn turns(&mut self, is_reply: bool) -> bool {
        let begins = !is_reply && !self.awaits_reply;
        self.awaits_reply = !is_reply;
        self.round_trips += usize::from(begins);
        begins
    }

    fn close(&mut self) {
        self.holding = false;
        for socket in self.sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
