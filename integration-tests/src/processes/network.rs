//! Relays on loopback, through which all members reach each other, so that links can be cut.
//!
//! A member advertises the address of its relay. Every dialler uses that one address, so the relay
//! learns who is calling from the greeting, in which the dialler's name is the first. A cut holds
//! bytes back, as TCP would while it retransmits, and lets them pass when it heals.

use std::{
    collections::BTreeSet,
    io,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use ordercast::Name;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpSocket, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    time::sleep,
};

use super::plan::Slot;

const PREFIX: &str = "member-";
const RETRY: Duration = Duration::from_millis(5);

pub(super) fn name(slot: Slot) -> Name {
    format!("{PREFIX}{slot}").parse().expect("a valid name")
}

fn first_name_in(bytes: &[u8]) -> Option<Slot> {
    let slot = |word: &[u8]| word.strip_prefix(PREFIX.as_bytes()).map(|it| it[0] as Slot);
    bytes.windows(PREFIX.len() + 1).find_map(slot)
}

/// An address that stays free while its member is down: this process has a loopback address of its
/// own, and hands out its ports in turn.
pub(super) fn free_address() -> io::Result<SocketAddr> {
    const PORTS: u16 = 10_000;
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let next = || ([127, high + 1, middle, low], 20_000 + NEXT.fetch_add(1, Relaxed) % PORTS);
    // The probe must not listen. A process that another thread starts would hold its port for a moment.
    let probe = TcpSocket::new_v4()?;
    probe.set_reuseaddr(true)?;
    let bind = |_| probe.bind(next().into()).ok();
    (0..PORTS).find_map(bind).ok_or(io::ErrorKind::AddrNotAvailable)?;
    probe.local_addr()
}

/// A process that another thread is starting may still hold the relay's last listener.
pub(super) async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    for _ in 0..1000 {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => sleep(RETRY).await,
            bound => return bound,
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

#[derive(Default)]
pub(super) struct Network {
    /// From whom, to whom.
    cuts: watch::Sender<BTreeSet<(Slot, Slot)>>,
    /// How often a cut has held bytes back since the last healing.
    held: AtomicUsize,
}

impl Network {
    pub(super) fn cut(&self, links: &[(Slot, Slot)]) {
        self.cuts.send_modify(|cuts| cuts.extend(links));
    }

    /// Says whether the cuts had stopped any traffic.
    pub(super) fn heal(&self) -> bool {
        self.cuts.send_modify(BTreeSet::clear);
        self.held.swap(0, Relaxed) > 0
    }

    /// Relays from `listener` to the member in `slot` until `stop`. Dials are refused from then on,
    /// as they are once a process is gone, and the open connections pass on what they have.
    pub(super) async fn relay(
        self: Arc<Self>,
        listener: TcpListener,
        (slot, member): (Slot, SocketAddr),
        stop: impl Future<Output = ()>,
    ) {
        let accept = async {
            loop {
                let (near, _) = listener.accept().await.expect("a relay can accept");
                tokio::spawn(self.clone().connect(near, slot, member));
            }
        };
        tokio::select! {
            () = accept => {}
            () = stop => {}
        }
    }

    async fn connect(
        self: Arc<Self>,
        mut near: TcpStream,
        slot: Slot,
        member: SocketAddr,
    ) -> io::Result<()> {
        let mut far = TcpStream::connect(member).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        let (dialler, mut greeting) = (OnceLock::new(), Vec::new());
        let forth = |bytes: &[u8]| {
            if dialler.get().is_none() {
                greeting.extend_from_slice(bytes);
                dialler.set(first_name_in(&greeting)?).ok();
            }
            Some((*dialler.get()?, slot))
        };
        let back = |_: &[u8]| Some((slot, *dialler.get()?));
        tokio::join!(self.pump(from_near, to_far, forth), self.pump(from_far, to_near, back));
        Ok(())
    }

    /// Copies one direction, whose link `identify` gives once it is known. A cut hides its end too.
    async fn pump(
        &self,
        mut source: ReadHalf<'_>,
        mut sink: WriteHalf<'_>,
        mut identify: impl FnMut(&[u8]) -> Option<(Slot, Slot)>,
    ) {
        let (mut cuts, mut buffer) = (self.cuts.subscribe(), vec![0; 16 << 10]);
        loop {
            let length = source.read(&mut buffer).await.unwrap_or(0);
            let link = identify(&buffer[..length]);
            if let Some(link) = link.filter(|link| cuts.borrow().contains(link)) {
                self.held.fetch_add(1, Relaxed);
                let _ = cuts.wait_for(|cuts| !cuts.contains(&link)).await;
            }
            if length == 0 || sink.write_all(&buffer[..length]).await.is_err() {
                let _ = sink.shutdown().await;
                return;
            }
        }
    }
}
