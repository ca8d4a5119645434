//! As much of an HTTP client as the tests need. Version 1.0 has no chunks to take apart.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;

use super::{PATIENCE, wait_until};

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: BufReader<TcpStream>,
}

/// `line` is a method and a target.
pub(crate) fn request(
    to: SocketAddr,
    line: &str,
    headers: &[&str],
    body: &[u8],
) -> io::Result<Reply> {
    let mut socket = TcpStream::connect(to)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    let head = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    socket.write_all(&[head.as_bytes(), body].concat())?;
    let (mut body, mut head) = (BufReader::new(socket), String::new());
    while body.read_line(&mut head)? > 2 {}
    let status =
        head.get(9..12).and_then(|it| it.parse().ok()).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(Reply { status, head, body })
}

pub(crate) fn get(to: SocketAddr, target: &str, headers: &[&str]) -> Reply {
    request(to, &format!("GET {target}"), headers, b"").unwrap()
}

pub(crate) fn post(to: SocketAddr, key: Option<&str>, message: &str) -> io::Result<Reply> {
    let header = key.map(|key| format!("Idempotency-Key: {key}"));
    request(to, "POST /messages", header.as_deref().as_slice(), message.as_bytes())
}

/// Posts a message that must be delivered, and gives its position.
#[track_caller]
pub(crate) fn send(to: SocketAddr, key: Option<&str>, message: &str) -> u64 {
    let body = post(to, key, message).unwrap().json();
    body["position"].as_u64().unwrap_or_else(|| panic!("{body}"))
}

pub(crate) fn is_ready(at: SocketAddr) -> bool {
    request(at, "GET /ready", &[], b"").is_ok_and(|reply| reply.status == 200)
}

#[track_caller]
pub(crate) fn await_ready(at: SocketAddr) {
    wait_until(format!("{at} to be ready"), || is_ready(at));
}

impl Reply {
    pub(crate) fn text(mut self) -> String {
        let mut text = String::new();
        _ = self.body.read_to_string(&mut text);
        text
    }

    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn expect(self, status: u16, text: &str) {
        let (actual, body) = (self.status, self.text());
        assert!(actual == status && body.contains(text), "got {actual}: {body}");
    }

    /// The events of a stream of JSON Lines.
    pub(crate) fn events(self) -> impl Iterator<Item = Value> {
        assert_eq!(self.status, 200);
        self.body.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }

    /// The position and the text of each of its messages.
    pub(crate) fn messages(self) -> impl Iterator<Item = (u64, String)> {
        let deliveries = self.events().filter(|event| event["type"] == "deliver");
        deliveries.map(|it| (it["position"].as_u64().unwrap(), it["data"].as_str().unwrap().into()))
    }
}
