//! The hold-back buffer, used without any other layer.

use ordercast_causal::{HoldBack, Refused};
use ordercast_protocol::MemberId;
use ordercast_sim::History;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each step has a member send, or be offered any message sent so far, through a tiny window.
    #[test]
    fn any_arrival_order_gives_causal_order(steps in prop::collection::vec((0..4u16, any::<Option<prop::sample::Index>>()), 1..200)) {
        let members = [0, 1, 2, 3].map(MemberId);
        let mut buffers = members.map(|member| HoldBack::new(member).window(2, 1 << 20));
        let (mut history, mut sent) = (History::new(4), Vec::new());
        let offer = |buffer: &mut HoldBack<_, _>, history: &mut History, member, message| {
            assert!(matches!(buffer.receive(message), Ok(()) | Err(Refused::Full(_))));
            std::iter::from_fn(|| buffer.deliver()).for_each(|next| history.delivered(member, next.payload, None));
        };
        for (member, pick) in steps {
            let (member, buffer) = (MemberId(member), &mut buffers[usize::from(member)]);
            if let Some(pick) = pick.filter(|_| !sent.is_empty()) {
                offer(buffer, &mut history, member, Clone::clone(pick.get(&sent)));
            } else {
                let probe = history.send(member, 1, |_| true).unwrap();
                history.delivered(member, probe, None);
                sent.push(buffer.stamp(probe).unwrap());
            }
        }
        for (member, buffer) in members.into_iter().zip(&mut buffers) {
            sent.iter().for_each(|message| offer(buffer, &mut history, member, message.clone()));
            prop_assert_eq!((buffer.held_back(), buffer.waits_for().count()), (0, 0));
        }
        history.check_exactly_once()?;
        history.check_causal()?;
        history.check_complete(&members)?;
    }
}

#[test]
fn a_full_window_still_admits_the_missing_message() {
    let (mut a, mut b) = (HoldBack::new('a'), HoldBack::new('b').window(2, 1 << 20));
    let [first, second, third, fourth] = [1, 2, 3, 4].map(|n| a.stamp(n).unwrap());
    assert_eq!([b.receive(second), b.receive(third)], [Ok(()), Ok(())]);
    assert_eq!(b.receive(fourth.clone()), Err(Refused::Full(fourth)));
    assert_eq!(b.receive(first), Ok(()));
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| b.deliver()).map(|it| it.payload)), [1, 2, 3]);
}

#[test]
fn impostors_and_too_many_senders_are_refused() {
    let mut a = HoldBack::new('a').max_senders(1);
    let [own, b, c] = ['a', 'b', 'c'].map(|name| HoldBack::new(name).stamp(0).unwrap());
    assert_eq!(a.receive(own.clone()), Err(Refused::Misstamped(own)));
    assert_eq!(a.receive(b), Ok(()));
    assert_eq!(a.receive(c.clone()), Err(Refused::TooManySenders(c)));
}
