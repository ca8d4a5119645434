//! A proxy for each ordered pair of founders, which can break, stall and record their connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
};

use super::free_address;

/// From whom, to whom.
type Pair = (String, String);

pub(crate) struct Network {
    routes: BTreeMap<Pair, SocketAddr>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    open: Vec<TcpStream>,
    stalled: BTreeSet<Pair>,
    /// Connections made before the current epoch are black holes.
    epoch: u64,
    /// What has passed each way on each connection, once recording is on.
    recorded: Option<BTreeMap<(Pair, SocketAddr), Vec<u8>>>,
    /// While connections are being broken: the bytes that each pair has carried since the last time.
    carried: Option<BTreeMap<Pair, usize>>,
    pairs: usize,
    breaks: usize,
    closed: bool,
}

impl State {
    fn break_connections(&mut self) {
        self.open.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    /// Breaking before the members have linked again would be a partition, which rightly excludes.
    fn count(&mut self, pair: &Pair, bytes: usize) {
        const HANDSHAKES: usize = 256;
        let Some(carried) = &mut self.carried else { return };
        *carried.entry(pair.clone()).or_default() += bytes;
        let linked = carried.values().filter(|bytes| **bytes > HANDSHAKES).count();
        if linked >= self.pairs && carried.values().sum::<usize>() > 1 << 20 {
            carried.clear();
            self.breaks += 1;
            self.break_connections();
        }
    }
}

impl Network {
    pub(super) fn new(members: &BTreeMap<String, SocketAddr>) -> Self {
        let (mut routes, shared) = (BTreeMap::new(), Arc::<Shared>::default());
        for (to, &target) in members {
            for from in members.keys().filter(|from| *from != to) {
                let listener = TcpListener::bind(free_address()).unwrap();
                let (pair, shared) = ((from.clone(), to.clone()), shared.clone());
                routes.insert(pair.clone(), listener.local_addr().unwrap());
                thread::spawn(move || shared.serve(&listener, &pair, target));
            }
        }
        Self { routes, shared }
    }

    pub(crate) fn route(&self, from: &str, to: &str) -> Option<SocketAddr> {
        self.routes.get(&(from.into(), to.into())).copied()
    }

    /// From now on, closes every connection at once after each MiB of traffic, provided that this
    /// many ordered pairs have had a part in it.
    pub(crate) fn keep_breaking(&self, pairs: usize) {
        let mut state = self.shared.lock();
        (state.carried, state.pairs) = (Some(BTreeMap::new()), pairs);
    }

    pub(crate) fn breaks(&self) -> usize {
        self.shared.lock().breaks
    }

    /// From now on the open connections swallow everything, as after a firewall forgot them.
    pub(crate) fn forget_connections(&self) {
        self.shared.lock().epoch += 1;
    }

    /// Stops reading what `from` sends to `to`, on connections old and new.
    pub(crate) fn stall(&self, from: &str, to: &str) {
        self.shared.lock().stalled.insert((from.into(), to.into()));
    }

    pub(crate) fn heal(&self) {
        self.shared.lock().stalled.clear();
        self.shared.changed.notify_all();
    }

    pub(crate) fn record(&self) {
        self.shared.lock().recorded = Some(BTreeMap::new());
    }

    /// Each direction of each connection so far, with the name of its receiver.
    pub(crate) fn recordings(&self) -> Vec<(String, Vec<u8>)> {
        let recorded = self.shared.lock().recorded.clone().unwrap_or_default();
        recorded.into_iter().map(|(((_, to), _), bytes)| (to, bytes)).collect()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.lock().break_connections();
        self.heal();
        // This wakes each listener, which then ends.
        self.routes.values().for_each(|route| drop(TcpStream::connect(route)));
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn serve(self: Arc<Self>, listener: &TcpListener, (from, to): &Pair, target: SocketAddr) {
        while let Ok((near, id)) = listener.accept()
            && !self.lock().closed
        {
            let Ok(far) = TcpStream::connect(target) else { continue };
            for (source, sink, from, to) in [(&near, &far, from, to), (&far, &near, to, from)] {
                let (source, sink) = (source.try_clone().unwrap(), sink.try_clone().unwrap());
                self.lock().open.push(source.try_clone().unwrap());
                let (shared, pair) = (self.clone(), (from.clone(), to.clone()));
                thread::spawn(move || shared.pump(source, sink, (pair, id)));
            }
        }
    }

    fn pump(&self, mut source: TcpStream, mut sink: TcpStream, key: (Pair, SocketAddr)) {
        let (epoch, mut buffer) = (self.lock().epoch, vec![0; 64 * 1024]);
        let _ = sink.set_nodelay(true);
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            let is_stalled = |state: &mut State| state.stalled.contains(&key.0);
            let mut state = self.changed.wait_while(self.lock(), is_stalled).unwrap();
            if let Some(recorded) = &mut state.recorded {
                recorded.entry(key.clone()).or_default().extend(&buffer[..length]);
            }
            state.count(&key.0, length);
            let forgotten = state.epoch != epoch;
            drop(state);
            if !forgotten && sink.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if self.lock().epoch == epoch {
            let _ = sink.shutdown(Shutdown::Both);
        }
    }
}
