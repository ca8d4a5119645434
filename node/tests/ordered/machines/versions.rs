//! The code changes one member at a time, and code that does not fit stops at the door.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use ordercast::{
    Codec, CommandError, CommandId, Config, Context, Incompatible, Machine, Order, ReplicaError,
    Replicated, StartError,
};
use tempfile::tempdir;

use super::{
    Output, Queue, incompatible, job, member, ready, status_where, trio,
    version_two::{Command as Command2, Queue as Queue2},
};
use crate::{
    library::{Text, founders, soon},
    replicas::files,
    support::PATIENCE,
};

#[derive(Clone)]
enum Either {
    One(Replicated<Queue>),
    Two(Replicated<Queue2>),
}

impl Either {
    async fn enqueue(&self, id: CommandId) -> Result<Output, CommandError> {
        let (work, timeout) = (id.number().to_string(), Duration::from_secs(1));
        match self {
            Self::One(it) => it.execute_once(id, &job(&work), timeout).await,
            Self::Two(it) => {
                it.execute_once(id, &Command2::Enqueue { priority: 1, work }, timeout).await
            }
        }
    }

    async fn leave(&self) {
        match self {
            Self::One(it) => it.leave().await.unwrap(),
            Self::Two(it) => it.leave().await.unwrap(),
        }
    }
}

async fn upgrade_under_load(order: Order) {
    let (directory, is_durable) = (tempdir().unwrap(), order == Order::Consensus);
    let on_disk = |config: Config, name: &str| match is_durable {
        true => config.data_dir(directory.path().join(name)).retain_bytes(4096),
        false => config.safe(true),
    };
    let mut names = ["m0", "m1", "m2"].into_iter();
    let configs = founders::<3>(order).map(|config| on_disk(config, names.next().unwrap()));
    let [a, b, c] = configs.clone().map(|config| ready(config, Queue::default()));
    let (a, b, c) = tokio::join!(a, b, c);
    let (session, address) = (a.session(), a.local_addr());
    let members = RefCell::new([a, b, c].map(Either::One));
    let (acknowledged, is_done) = (tokio::sync::watch::Sender::new(0), RefCell::new(false));

    // A client that turns to the next member whenever one fails it.
    let load = async {
        for turn in (0..3).cycle().take_while(|_| !*is_done.borrow()) {
            let (member, number) = (members.borrow()[turn].clone(), *acknowledged.borrow() + 1);
            if member.enqueue(session.id(number)).await.is_ok() {
                acknowledged.send_replace(number);
            }
        }
    };
    let more_load = async || {
        let target = *acknowledged.borrow() + 30;
        soon(acknowledged.subscribe().wait_for(|number| *number >= target)).await.unwrap();
    };
    let upgrade = async {
        let mut upgraded = Vec::new();
        for (index, config) in configs.iter().enumerate() {
            more_load().await;
            let old = members.borrow()[index].clone();
            old.leave().await;
            let new = ready(config.clone(), Queue2::default()).await;
            members.borrow_mut()[index] = Either::Two(new.clone());
            if index < 2 {
                let lacking = &["m1", "m2"][index..];
                status_where(&new, |it| {
                    it.version_held_by.iter().map(|it| it.as_str()).eq(lacking.iter().copied())
                })
                .await;
                let refusal =
                    new.execute(&Command2::Cancel { job: 0 }, PATIENCE).await.unwrap_err();
                let cause = format!(
                    "version 2, and the group is at 1, held there by {}",
                    lacking.join(", ")
                );
                assert!(refusal.to_string().ends_with(&cause), "{refusal}");
            }
            upgraded.push(new);
        }
        for member in &upgraded {
            status_where(member, |status| status.version == 2).await;
        }
        more_load().await;
        is_done.replace(true);
        upgraded
    };
    let ((), upgraded) = tokio::join!(load, upgrade);

    let count = *acknowledged.borrow();
    for member in &upgraded {
        soon(member.barrier()).await.unwrap();
        let jobs = member
            .read(|it| Vec::from_iter(it.jobs.values().map(|it| it.work.parse::<u64>().unwrap())));
        // The last may have been applied with its outcome unknown.
        assert!(
            jobs.iter().copied().eq(1..=count) || jobs.iter().copied().eq(1..=count + 1),
            "{jobs:?}"
        );
    }
    let claim = upgraded[0].execute(&Command2::Claim { term: PATIENCE }, PATIENCE).await;
    let Ok(Output::Claimed(lease)) = claim else { panic!("{claim:?}") };
    assert!(lease.work.parse::<u64>().unwrap() > 90, "a priority counts only after the rise");
    let cancel = Command2::Cancel { job: lease.job };
    assert_eq!(upgraded[1].execute(&cancel, PATIENCE).await, Ok(Output::Completed));

    let view = upgraded[0].status().await.unwrap().view;
    let old = on_disk(member("old", order), "old").join(address);
    let old = old.start_machine(Queue::default()).await.unwrap();
    let cause = incompatible(soon(old.stopped()).await);
    assert!(matches!(cause, Incompatible::TooOld { group: 2, own: 1, .. }), "{cause}");
    assert_eq!(upgraded[0].status().await.unwrap().view, view);
    if is_durable {
        upgraded[2].leave().await.unwrap();
        let before = files(&directory.path().join("m2"));
        let refusal = configs[2].clone().start_machine(Queue::default()).await.unwrap_err();
        assert!(
            matches!(&refusal, StartError::Replica(ReplicaError::Incompatible(it)) if *it == cause)
        );
        assert!(files(&directory.path().join("m2")) == before);
    }
}

#[tokio::test]
async fn a_queue_goes_to_version_two_one_member_at_a_time_under_load() {
    tokio::join!(upgrade_under_load(Order::Consensus), upgrade_under_load(Order::Sequencer));
}

#[tokio::test]
async fn a_held_version_lets_old_code_back_in_until_every_member_allows_the_rise() {
    let members = trio::<Queue2>(|name| member(name, Order::Vote).hold_version(1)).await;
    let old = ready(member("old", Order::Vote).join(members[0].local_addr()), Queue::default());
    let old = old.await;
    for member in &members {
        member.allow_version(2).await.unwrap();
    }
    let holders = |it: &ordercast::ReplicaStatus| it.version_held_by == ["old".parse().unwrap()];
    assert_eq!(status_where(&members[0], holders).await.version, 1);
    old.leave().await.unwrap();
    let _new =
        ready(member("old", Order::Vote).join(members[0].local_addr()), Queue2::default()).await;
    status_where(&members[0], |status| status.version == 2).await;
}

/// Takes over from [`Text`], if `OLDEST` is 0.
#[derive(Default)]
pub(super) struct Lines<const OLDEST: u32, const IS_POSTCARD: bool = false>(pub(super) String);

impl<const OLDEST: u32, const IS_POSTCARD: bool> Machine for Lines<OLDEST, IS_POSTCARD> {
    type Command = String;
    type Output = usize;
    type Snapshot = String;
    const CODEC: Codec = if IS_POSTCARD { Codec::Postcard } else { Codec::MessagePack };
    const OLDEST_VERSION: u32 = OLDEST;

    fn apply(&mut self, more: String, _: &mut Context<'_>) -> usize {
        self.0 += &more;
        self.0.len()
    }

    fn on_upgrade(&mut self, from: u32, context: &mut Context<'_>) {
        self.0 +=
            &format!("({from} to {} among {})", context.version(), context.view().members.len());
    }

    fn snapshot(&self) -> String {
        self.0.clone()
    }

    fn restore(&mut self, text: String) {
        self.0 = text;
    }
}

#[tokio::test]
async fn a_machine_takes_over_from_a_state_machine_one_member_at_a_time() {
    let directory = tempdir().unwrap();
    let mut names = ["m0", "m1", "m2"].into_iter();
    let configs = founders::<3>(Order::Consensus)
        .map(|config| config.data_dir(directory.path().join(names.next().unwrap())));
    let mut old = Vec::new();
    for config in &configs {
        old.push(config.clone().replicate(Text(String::new())).await.unwrap());
    }
    let join = |name| member(name, Order::Consensus).join(old[2].local_addr());
    let (unfit, late) = (join("unfit"), join("late"));
    soon(old[2].ready()).await.unwrap();
    let unfit = unfit.start_machine(Lines::<1>::default()).await.unwrap();
    assert!(matches!(
        incompatible(soon(unfit.stopped()).await),
        Incompatible::TooNew { group: 0, .. }
    ));

    let mut new = Vec::new();
    for (config, leaving) in configs.iter().zip(&old) {
        old[2].execute(&"o".into(), PATIENCE).await.unwrap();
        leaving.leave().await.unwrap();
        let member = ready(config.clone(), Lines::<0>::default()).await;
        if new.len() < 2 {
            member.execute(&"n".into(), PATIENCE).await.unwrap();
            let outcome = member.execute_once(member.session().id(1), &"x".into(), PATIENCE).await;
            assert!(matches!(outcome, Err(CommandError::NeedsVersion { needed: 1, .. })));
        }
        new.push(member);
    }
    status_where(&new[0], |status| status.version == 1).await;
    new[0].execute_once(new[0].session().id(1), &"!".into(), PATIENCE).await.unwrap();
    let expected = BTreeSet::from(["onono(0 to 1 among 3)!".to_owned()]);
    let mut texts = BTreeSet::new();
    for member in &new {
        texts.insert(soon(member.read_at(new[0].position(), |it| it.0.clone())).await.unwrap());
    }
    assert_eq!(texts, expected);

    let plain = late.clone().replicate(Text(String::new())).await.unwrap();
    assert!(matches!(
        incompatible(soon(plain.stopped()).await),
        Incompatible::TooOld { own: 0, .. }
    ));
    let other = late.clone().start_machine(Lines::<1, true>::default()).await.unwrap();
    let cause = incompatible(soon(other.stopped()).await).to_string();
    assert_eq!(cause, r#"the group's codec is "messagepack", and this code's is "postcard""#);
    let fit = ready(late, Lines::<1>::default()).await;
    assert!(expected.contains(&fit.read(|it| it.0.clone())));
}
