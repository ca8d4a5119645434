//! What reaches the HTTP server of `ordercast node`, which runs here on loopback as a group of one.
#![no_main]
#![expect(dead_code, unused_imports, reason = "the rest of the command is not under test")]

#[path = "../../node/src/bin/ordercast/common/mod.rs"]
mod common;
#[path = "../../node/src/bin/ordercast/node/mod.rs"]
mod node;
#[path = "../../node/src/bin/ordercast/status.rs"]
mod status;

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use ordercast_fuzz::Input;
use tokio::signal::unix::{SignalKind, signal};

const REQUESTS: [&str; 7] = [
    "POST /messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\nhi",
    "POST /messages HTTP/1.1\r\nHost: [::1]:80\r\nIdempotency-Key: \"k\"\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
    "GET /events?after=1 HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "GET /events?group_id={id}&after=1 HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "GET /events HTTP/1.1\r\nHost: a\r\nAccept: text/event-stream\r\nLast-Event-ID: 7\r\n\r\n",
    "GET http://localhost/status HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\n\r\n",
    "HEAD /ready HTTP/1.0\r\n\r\n",
];
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: node::Args,
}

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flags = "--name a --listen 127.0.0.1:0 --order consensus --retain-bytes 20000 --quiet";
    let line = format!("node {flags} --max-message-bytes 300 --http {address}");
    let Command { args } = Command::parse_from(line.split(' '));
    thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // Rust's own `main` ignores this signal, which a write to a client that has gone raises.
        runtime.block_on(async { drop(signal(SignalKind::pipe()).unwrap()) });
        // The member takes over the signals that end a run, and so must end it.
        std::process::exit(runtime.block_on(node::run(args)).is_err().into());
    });
    let start = Instant::now();
    while TcpStream::connect(address).is_err() {
        assert!(start.elapsed() < PATIENCE, "the server has not started");
        thread::yield_now();
    }
    address
});

static GROUP_ID: LazyLock<String> = LazyLock::new(|| {
    // This waits until there is a group.
    exchange(REQUESTS[0].as_bytes(), false);
    let (mut socket, mut answer) = (TcpStream::connect(*SERVER).unwrap(), String::new());
    socket.write_all(b"GET /status HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer.split_once(r#""group_id":""#).unwrap().1[..16].into()
});

/// Gives the first bytes of the answer. With `hangs_up`, the client does not wait for it.
fn exchange(request: &[u8], hangs_up: bool) -> Vec<u8> {
    let (mut socket, mut answer) = (TcpStream::connect(*SERVER).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    _ = socket.write_all(request);
    if hangs_up {
        _ = socket.shutdown(Shutdown::Write);
    }
    _ = socket.take(12).read_to_end(&mut answer);
    answer
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Input(bytes);
    let correct = input.pick(&REQUESTS).replace("{id}", &GROUP_ID);
    let request = input.splice(correct.clone().into());
    let is_correct = request == correct.as_bytes();
    let answer = exchange(&request, !is_correct);
    assert!(answer.is_empty() || answer.starts_with(b"HTTP/1."), "{answer:?}");
    assert!(!is_correct || answer.ends_with(b"200"), "a correct request got {answer:?}");
    let health = exchange(b"GET /ready HTTP/1.1\r\nHost: localhost\r\n\r\n", false);
    assert_eq!(health, b"HTTP/1.1 200", "the member is no longer ready");
});
