//! A long link on loopback: a relay that delays each direction, and has no window of its own.
//!
//! It runs on threads, since tokio's timers are up to a millisecond late. They end with the process.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// Each pair of members takes four threads.
pub(super) const MOST_MEMBERS: u16 = 16;
const READ_BYTES: usize = 256 << 10;
/// So many reads may be under way in one direction, which is far more than any member's window.
const READS: usize = 4096;

/// Gives an address through which `target` is `round_trip` away.
pub(super) fn to(target: SocketAddr, round_trip: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let link = move |near: TcpStream| {
        let far = TcpStream::connect(target)?;
        carry(near.try_clone()?, far.try_clone()?, round_trip / 2)?;
        carry(far, near, round_trip / 2)
    };
    // A member whose connection is dropped dials again, as it must if its peer has yet to start.
    let serve = move || listener.incoming().map_while(Result::ok).for_each(|near| _ = link(near));
    thread::Builder::new().spawn(serve).map(|_| address)
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (depart, arrivals) = mpsc::sync_channel::<(Instant, Vec<u8>)>(READS);
    // A real link costs the members no page faults, so the copies go round.
    let (give_back, spent) = mpsc::channel::<Vec<u8>>();
    thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let (due, mut copy) = (Instant::now() + delay, spent.try_recv().unwrap_or_default());
            buffer[..length].clone_into(&mut copy);
            if depart.send((due, copy)).is_err() {
                break;
            }
        }
    })?;
    thread::Builder::new().spawn(move || {
        _ = arrivals.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes).map(|()| _ = give_back.send(bytes))
        });
        _ = to.shutdown(Shutdown::Write);
    })?;
    Ok(())
}
