//! Loopback ports that stay ours while their server starts, stops and starts again.
//!
//! Binding port 0 and letting go is a race: the kernel may hand the number to anyone in between. So these come from
//! below the range that the kernel hands out, and each is claimed by holding the *UDP* port of the same number,
//! which every other sandbox on the machine respects and which is released however this process ends.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

const CANDIDATES: Range<u16> = 12_000..32_000;

/// A TCP port on 127.0.0.1, reserved until dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        (0..1000)
            .find_map(|_| Self::claim(fastrand::u16(CANDIDATES)))
            .with_context(|| format!("found no free port on 127.0.0.1 in {CANDIDATES:?}"))
    }

    fn claim(number: u16) -> Option<Self> {
        let port = Self { number, _claim: UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()? };
        (!port.is_listening()).then_some(port)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    pub fn is_listening(&self) -> bool {
        TcpStream::connect(self.address()).is_ok()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_not_given_out_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::claim(port.number()).is_none());
    }
}
