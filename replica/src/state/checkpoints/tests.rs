use super::{
    Decision::{Disputed, Majority, Unconfirmed},
    Trust::{New, Renewed, Vouched},
    *,
};

const START: Timestamp = Timestamp::UNIX_EPOCH;

/// Opens a checkpoint, at which each replica sends its digest if it has one and is asked.
fn compare(checkpoints: &mut Checkpoints, replicas: &[(Trust, Option<u64>)]) -> Option<Decision> {
    let names = ["a", "b", "c"].map(|name| name.parse::<Name>().unwrap());
    let position = checkpoints.decided.map_or(0, |(position, _)| position) + 1;
    let trusts: Vec<_> = names.iter().zip(replicas).map(|(name, it)| (name, it.0)).collect();
    checkpoints.open(position, START, &trusts);
    let mut votes = names.iter().zip(replicas);
    let decision = votes.find_map(|(name, it)| checkpoints.vote(name, position, it.1?));
    assert_eq!(checkpoints.lapse(START), None);
    decision.or_else(|| Some(checkpoints.lapse(START + INTERVAL)?.1))
}

fn decision(replicas: &[(Trust, Option<u64>)]) -> Option<Decision> {
    compare(&mut Checkpoints::default(), replicas)
}

#[test]
fn a_copy_does_not_help_its_donor_to_a_majority() {
    for copy in [New, Renewed] {
        let replicas = [(Vouched, Some(1)), (copy, Some(1)), (Vouched, Some(2))];
        assert_eq!(decision(&replicas), Some(Disputed));
    }
    let replicas = [(Vouched, Some(1)), (Renewed, Some(2)), (Vouched, Some(1))];
    assert_eq!(decision(&replicas), Some(Majority(1)));
}

#[test]
fn a_voter_that_is_down_hides_no_difference_and_stops_nobody() {
    assert_eq!(
        decision(&[(Renewed, Some(1)), (Renewed, Some(2)), (Vouched, None)]),
        Some(Disputed)
    );
    let agreeing = [(Renewed, Some(1)), (Renewed, Some(1)), (Vouched, None)];
    assert_eq!(decision(&agreeing), Some(Majority(1)));
    assert_eq!(
        decision(&[(Vouched, Some(1)), (Vouched, None), (Vouched, None)]),
        Some(Unconfirmed(1))
    );
}

#[test]
fn restarts_and_absences_do_not_settle_a_dispute_and_a_removal_does() {
    let checkpoints = &mut Checkpoints::default();
    let restarted = [(Renewed, Some(1)), (Renewed, Some(1)), (Renewed, Some(2))];
    assert_eq!(compare(checkpoints, &restarted), Some(Majority(1)));
    assert_eq!(compare(checkpoints, &[(Vouched, Some(1)), (Renewed, Some(2))]), Some(Disputed));
    assert_eq!(compare(checkpoints, &restarted), Some(Disputed));
    assert_eq!(
        compare(checkpoints, &[restarted[0], restarted[1], (Vouched, None)]),
        Some(Unconfirmed(1))
    );
    assert_eq!(compare(checkpoints, &restarted[2..]), Some(Majority(2)));
    assert_eq!(checkpoints.disputed_at(), None);
}

#[test]
fn a_checkpoint_that_comes_to_nothing_is_made_again_though_the_state_is_the_same() {
    let checkpoints = &mut Checkpoints::default();
    assert_eq!(compare(checkpoints, &[(Vouched, Some(1)), (Vouched, Some(1))]), Some(Majority(1)));
    assert!(!checkpoints.is_due(START + INTERVAL));
    assert_eq!(compare(checkpoints, &[(Vouched, Some(1)), (Vouched, None)]), Some(Unconfirmed(1)));
    assert!(checkpoints.is_due(START + INTERVAL));
}
