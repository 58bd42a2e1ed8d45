//! A web site of one page, on an origin of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread;

pub struct Site(TcpListener);

impl Site {
    pub fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// Answers `/empty` with an empty page from now on, and every other request with `html`.
    pub fn serve(&self, html: String) {
        let listener = self.0.try_clone().unwrap();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let html = html.clone();
                // A browser may open a connection and send nothing on it.
                thread::spawn(move || {
                    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    let head: String = lines.take_while(|line| !line.is_empty()).collect();
                    let page = if head.starts_with("GET /empty ") { "<!doctype html>" } else { &html };
                    let _ = write!(
                        stream,
                        "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{page}"
                    );
                });
            }
        });
    }
}
