//! What surrounds a packet on the network.
//!
//! Every version starts a datagram with `og`, its version and its kind. Here the group's name
//! follows, after its length, and then the packet, which a key seals along with a [`Stamp`].

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use bytes::Bytes;
use ordercast_gossip::WIRE_VERSION;
use ordercast_protocol::{InvalidMessage, Name, Time};

use super::sessions::{Sessions, Stamp, Verdict};
use crate::Keyring;

const MAGIC: [u8; 2] = *b"og";
const PLAIN: u8 = 0;
const SEALED: u8 = 1;
/// Followed by one byte, the [`Mismatch`]. Being unauthenticated, it is only ever logged.
const NOTICE: u8 = 2;

/// The least time between two notices.
const NOTICE_GAP: Duration = Duration::from_millis(100);
/// The most packets that wait for a first answer from their peer, and for how long.
const MAX_WAITING: usize = 256;
const WAITING_TIME: Duration = Duration::from_secs(2);

/// Why two nodes that both speak ordercast cannot talk, as the receiver sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Mismatch {
    #[error("the two have different wire versions")]
    Version,
    #[error("the two have different group names (--group)")]
    Group,
    #[error("the sender has no group key (--key-file)")]
    SenderHasNoKey,
    #[error("the receiver has no group key (--key-file)")]
    ReceiverHasNoKey,
    #[error("the two have different group keys (--key-file)")]
    Key,
}

impl Mismatch {
    const ALL: [Self; 5] =
        [Self::Version, Self::Group, Self::SenderHasNoKey, Self::ReceiverHasNoKey, Self::Key];
}

/// Why a datagram was dropped.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    Garbage,
    Mismatch(Mismatch),
    /// The peer says that it drops ours.
    Notice(Mismatch),
    /// It has come before, or was meant for another process.
    Replay,
    Invalid(InvalidMessage),
}

impl Rejection {
    pub(super) fn complaint(&self, from: SocketAddr) -> Option<String> {
        match self {
            // No address, since a flood would then crowd out every other warning.
            Self::Garbage => Some("dropping datagrams that are not ordercast gossip".to_owned()),
            Self::Mismatch(why) => Some(format!("dropping datagrams from {from}: {why}")),
            Self::Notice(why) => Some(format!("{from} says that it drops our datagrams: {why}")),
            Self::Invalid(why) => Some(format!("dropping datagrams from {from}: {why}")),
            // Networks repeat datagrams, and every restart leaves some behind.
            Self::Replay => None,
        }
    }
}

pub(super) struct Envelope {
    header: Vec<u8>,
    keys: Option<Keyring>,
    sessions: Sessions,
    waiting: VecDeque<(Time, SocketAddr, Bytes)>,
    outgoing: Vec<(SocketAddr, Vec<u8>)>,
    next_notice: Time,
}

impl Envelope {
    pub(super) fn new(group: &Name, keys: Option<Keyring>) -> Self {
        let (group, kind) =
            (group.as_str().as_bytes(), if keys.is_some() { SEALED } else { PLAIN });
        Self {
            header: [&MAGIC[..], &[WIRE_VERSION, kind, group.len() as u8], group].concat(),
            keys,
            sessions: Sessions::new(),
            waiting: VecDeque::new(),
            outgoing: Vec::new(),
            next_notice: Time::ZERO,
        }
    }

    pub(super) fn overhead(&self) -> usize {
        self.header.len() + self.keys.as_ref().map_or(0, |_| Stamp::BYTES + Keyring::SEAL_OVERHEAD)
    }

    pub(super) fn take_outgoing(&mut self) -> Vec<(SocketAddr, Vec<u8>)> {
        std::mem::take(&mut self.outgoing)
    }

    pub(super) fn send(&mut self, now: Time, to: SocketAddr, packet: Bytes) {
        if self.keys.is_none() {
            return self.outgoing.push((to, [&self.header[..], &packet].concat()));
        }
        let process = self.sessions.process_at(to);
        if process.is_none_or(|process| self.sessions.doubts(now, process)) {
            let question = self.sessions.question(to);
            self.seal(to, question, &[]);
        }
        if let Some(process) = process {
            let stamp = self.sessions.stamp(process);
            return self.seal(to, stamp, &packet);
        }
        if self.waiting.len() == MAX_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back((now, to, packet));
    }

    fn seal(&mut self, to: SocketAddr, stamp: Stamp, packet: &[u8]) {
        let Some(keys) = &self.keys else { return };
        let mut datagram = [&self.header[..], &stamp.encode(), packet].concat();
        keys.seal(&mut datagram, self.header.len());
        self.outgoing.push((to, datagram));
    }

    /// The packet in `datagram`, unless that only served to introduce two processes.
    pub(super) fn open<'a>(
        &mut self,
        now: Time,
        from: SocketAddr,
        datagram: &'a mut [u8],
    ) -> Result<Option<&'a [u8]>, Rejection> {
        let body = self.unwrap(datagram).inspect_err(|rejection| {
            // It is shorter than what it answers, so it cannot amplify an attack.
            if let (Rejection::Mismatch(why), true) = (rejection, self.next_notice <= now) {
                self.next_notice = now + NOTICE_GAP;
                self.outgoing
                    .push((from, [&MAGIC[..], &[WIRE_VERSION, NOTICE, *why as u8]].concat()));
            }
        })?;
        if self.keys.is_none() {
            return Ok(Some(body));
        }
        let (stamp, packet) = Stamp::decode(body).ok_or(Rejection::Garbage)?;
        match self.sessions.judge(from, stamp) {
            Verdict::Fresh(address) => self.release(now, address),
            Verdict::Repeated => return Err(Rejection::Replay),
            Verdict::ForAnother => {
                let answer = self.sessions.stamp(stamp.from);
                self.seal(from, answer, &[]);
                return if packet.is_empty() { Ok(None) } else { Err(Rejection::Replay) };
            }
        }
        Ok(Some(packet).filter(|packet| !packet.is_empty()))
    }

    fn unwrap<'a>(&self, datagram: &'a mut [u8]) -> Result<&'a [u8], Rejection> {
        let mismatch = match *datagram.strip_prefix(&MAGIC).ok_or(Rejection::Garbage)? {
            [_, NOTICE, why] => {
                let known = Mismatch::ALL.get(usize::from(why));
                return Err(known.map_or(Rejection::Garbage, |&why| Rejection::Notice(why)));
            }
            [] | [_] | [_, _] | [_, _, _] => return Err(Rejection::Garbage),
            [version, ..] if version != WIRE_VERSION => Mismatch::Version,
            [_, kind, ..] if kind != PLAIN && kind != SEALED => return Err(Rejection::Garbage),
            [_, _, ref group @ ..] if !group.starts_with(&self.header[4..]) => Mismatch::Group,
            [_, kind, ..] => match (&self.keys, kind) {
                (None, PLAIN) => return Ok(&datagram[self.header.len()..]),
                (None, _) => Mismatch::ReceiverHasNoKey,
                (Some(_), PLAIN) => Mismatch::SenderHasNoKey,
                (Some(keys), _) => match keys.open(datagram, self.header.len()) {
                    Some(body) => return Ok(body),
                    None => Mismatch::Key,
                },
            },
        };
        Err(Rejection::Mismatch(mismatch))
    }

    /// Sends what waited for `peer` to say which process it is.
    fn release(&mut self, now: Time, peer: SocketAddr) {
        for (since, to, packet) in std::mem::take(&mut self.waiting) {
            if now.since(since) > WAITING_TIME {
                continue;
            } else if to == peer {
                self.send(now, to, packet);
            } else {
                self.waiting.push_back((since, to, packet));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    fn envelope(group: &str, key: Option<&str>) -> Envelope {
        let keys = key.map(|digit| Keyring::parse(&digit.repeat(64)).unwrap());
        Envelope::new(&group.parse().unwrap(), keys)
    }

    fn open(at: &mut Envelope, datagram: &[u8]) -> Result<Option<Vec<u8>>, Rejection> {
        at.open(Time::ZERO, PEER, &mut datagram.to_vec()).map(|packet| packet.map(<[u8]>::to_vec))
    }

    fn one_datagram(from: &mut Envelope) -> Vec<u8> {
        let [(_, datagram)] = from.take_outgoing().try_into().unwrap();
        datagram
    }

    /// The datagram in which `packet` travels, after the introductions.
    fn introduced(a: &mut Envelope, b: &mut Envelope, packet: &'static str) -> Vec<u8> {
        a.send(Time::ZERO, PEER, packet.into());
        assert_eq!(open(b, &one_datagram(a)), Ok(None));
        assert_eq!(open(a, &one_datagram(b)), Ok(None));
        one_datagram(a)
    }

    #[test]
    fn the_header_has_the_bytes_of_wire_version_1() {
        let (mut plain, mut sealed) = (envelope("g", None), envelope("g", Some("a")));
        plain.send(Time::ZERO, PEER, "packet".into());
        sealed.send(Time::ZERO, PEER, "packet".into());
        assert_eq!(one_datagram(&mut plain), b"og\x01\x00\x01gpacket");
        assert!(one_datagram(&mut sealed).starts_with(b"og\x01\x01\x01g"));
    }

    #[test]
    fn a_sealed_packet_is_taken_once_and_only_by_the_process_it_was_meant_for() {
        let [mut a, mut b, mut restarted] = [(); 3].map(|()| envelope("g", Some("a")));
        let datagram = introduced(&mut a, &mut b, "secret");
        assert_eq!(datagram.len(), a.overhead() + 6);
        assert!(!datagram.windows(6).any(|window| window == b"secret"));
        assert_eq!(open(&mut b, &datagram), Ok(Some(b"secret".into())));
        for receiver in [&mut b, &mut restarted] {
            assert_eq!(open(receiver, &datagram), Err(Rejection::Replay));
        }

        // The refusal introduced the new process, so the next packet gets through.
        assert_eq!(open(&mut a, &one_datagram(&mut restarted)), Ok(None));
        a.send(Time::ZERO, PEER, "again".into());
        assert_eq!(open(&mut restarted, &one_datagram(&mut a)), Ok(Some(b"again".into())));
        assert_eq!(open(&mut a, &datagram), Err(Rejection::Replay));
    }

    /// Carries datagrams until none is left. Those of `b` come from `source`. Returns what `b` took.
    fn exchange(a: &mut Envelope, b: &mut Envelope, source: SocketAddr) -> usize {
        let mut taken = 0;
        for _ in 0..3 {
            for (to, datagram) in a.take_outgoing() {
                assert_eq!(to, PEER);
                taken += usize::from(matches!(open(b, &datagram), Ok(Some(_))));
            }
            for (_, mut datagram) in b.take_outgoing() {
                assert_eq!(a.open(Time::ZERO, source, &mut datagram), Ok(None));
            }
        }
        taken
    }

    #[test]
    fn a_peer_that_answers_from_another_address_is_reached_and_so_is_its_successor() {
        let [mut a, mut b, mut restarted] = [(); 3].map(|()| envelope("g", Some("a")));
        a.send(Time::ZERO, PEER, "first".into());
        assert_eq!(exchange(&mut a, &mut b, "127.0.0.9:2".parse().unwrap()), 1);
        let taken = [(); 6].map(|()| {
            a.send(Time::ZERO, PEER, "next".into());
            exchange(&mut a, &mut restarted, "127.0.0.9:3".parse().unwrap())
        });
        assert_eq!(taken, [0, 0, 0, 0, 1, 1]);
    }

    #[test]
    fn a_replayed_answer_is_refused() {
        let [mut a, mut b] = [(); 2].map(|()| envelope("g", Some("a")));
        a.send(Time::ZERO, PEER, "x".into());
        assert_eq!(open(&mut b, &one_datagram(&mut a)), Ok(None));
        let answer = one_datagram(&mut b);
        assert_eq!([(); 2].map(|()| open(&mut a, &answer)), [Ok(None), Err(Rejection::Replay)]);
    }

    #[test]
    fn both_sides_learn_why_they_cannot_talk() {
        for (sender, receiver, why) in [
            (("g", None), ("gg", None), Mismatch::Group),
            (("g", None), ("g", Some("a")), Mismatch::SenderHasNoKey),
            (("g", Some("a")), ("g", None), Mismatch::ReceiverHasNoKey),
            (("g", Some("a")), ("g", Some("b")), Mismatch::Key),
            (("g", None), ("g", None), Mismatch::Version),
        ] {
            let (mut a, mut b) = (envelope(sender.0, sender.1), envelope(receiver.0, receiver.1));
            a.send(Time::ZERO, PEER, "x".into());
            let mut datagram = one_datagram(&mut a);
            datagram[2] += u8::from(why == Mismatch::Version);
            assert_eq!(open(&mut b, &datagram), Err(Rejection::Mismatch(why)));
            assert_eq!(open(&mut a, &one_datagram(&mut b)), Err(Rejection::Notice(why)));
            assert!(a.take_outgoing().is_empty(), "a notice is never answered");
        }
    }

    #[test]
    fn no_changed_or_shortened_datagram_is_taken() {
        let [mut a, mut b] = [(); 2].map(|()| envelope("g", Some("a")));
        let datagram = introduced(&mut a, &mut b, "secret");
        for index in 0..datagram.len() {
            assert!(open(&mut b, &datagram[..index]).is_err());
            for flip in 1..=255 {
                let mut changed = datagram.clone();
                changed[index] ^= flip;
                assert!(open(&mut b, &changed).is_err());
            }
        }
        assert_eq!(b.take_outgoing().len(), 1, "notices are rationed");
        assert_eq!(open(&mut b, &datagram), Ok(Some(b"secret".into())));
    }
}
