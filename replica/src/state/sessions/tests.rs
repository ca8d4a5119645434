use super::*;

const START: Timestamp = Timestamp(1 << 50);

fn verdict(sessions: &Sessions, id: CommandId, now: Timestamp) -> Result<Option<Vec<u8>>, String> {
    match sessions.judge(id, now) {
        Verdict::New => Err("new".into()),
        Verdict::Repeat(output) => Ok(output.map(<[u8]>::to_vec)),
        Verdict::Refused(CommandError::Expired(_)) => Err("expired".into()),
        Verdict::Refused(error) => Err(error.to_string()),
    }
}

fn reloaded(sessions: &Sessions) -> Sessions {
    postcard::from_bytes(&postcard::to_stdvec(sessions).unwrap()).unwrap()
}

#[test]
fn numbers_are_known_in_whatever_order_they_came() {
    let (mut sessions, session) = (Sessions::default(), Session::new(START, 1));
    let numbers = [5, 3, 4, 0, u64::MAX, 9, 8, 1, u64::MAX - 1, 2];
    for (count, number) in numbers.into_iter().enumerate() {
        sessions.insert(session.id(number), START, Some(&[number as u8]));
        for other in (0..12).chain(u64::MAX - 2..=u64::MAX) {
            let is_known = numbers[..=count].contains(&other);
            let expected = if is_known { Ok(Some(vec![other as u8])) } else { Err("new".into()) };
            assert_eq!(verdict(&reloaded(&sessions), session.id(other), START), expected);
        }
    }
    assert_eq!(sessions.table[&session].runs, [(0, 5), (8, 9), (u64::MAX - 1, u64::MAX)]);
}

#[test]
fn an_id_is_never_new_again_once_its_session_has_expired() {
    let (mut sessions, id) = (Sessions::default(), Session::new(START + MOST_LEAD, 1).id(1));
    sessions.insert(id, START, Some(b"first"));
    for (after, expected) in [(0, Ok(Some(b"first".to_vec()))), (1, Err("expired".into()))] {
        let now = START + MOST_LEAD + LIFETIME + Duration::from_micros(after);
        sessions.expire(now);
        assert_eq!(verdict(&sessions, id, now), expected);
    }
    assert_eq!((sessions.table.len(), sessions.by_use.len(), sessions.output_bytes), (0, 0, 0));
    let early = Session::new(START + MOST_LEAD * 2, 1).id(1);
    assert!(verdict(&sessions, early, START).unwrap_err().contains("begins in the future"));
}

#[test]
fn a_session_that_is_dropped_for_room_has_expired_and_later_ones_are_new() {
    let mut sessions = Sessions::default();
    let at = |count: usize| START + Duration::from_millis(count as u64);
    let id = |count| Session::new(at(count), 7).id(1);
    (0..=MOST_SESSIONS).for_each(|count| sessions.insert(id(count), at(count), None));
    let (sessions, now) = (reloaded(&sessions), at(MOST_SESSIONS));
    assert_eq!(sessions.table.len(), MOST_SESSIONS);
    assert_eq!(verdict(&sessions, id(0), now), Err("expired".into()));
    assert_eq!(verdict(&sessions, id(1), now), Ok(None));
    assert_eq!(verdict(&sessions, Session::new(at(1), 8).id(1), now), Err("new".into()));
}

#[test]
fn too_many_gaps_expire_the_lowest_numbers() {
    let (mut sessions, session) = (Sessions::default(), Session::new(START, 1));
    (1..=MOST_RUNS as u64 + 1).for_each(|run| sessions.insert(session.id(run * 2), START, None));
    let verdicts = [1, 2, 3, 4].map(|number| verdict(&sessions, session.id(number), START));
    let error = |text: &str| Err(text.to_owned());
    assert_eq!(verdicts, [error("expired"), error("expired"), error("new"), Ok(None)]);
}

#[test]
fn outputs_are_bounded_and_their_ids_stay_known() {
    let (mut sessions, session) = (Sessions::default(), Session::new(START, 1));
    let large = vec![0; MOST_OUTPUT_BYTES];
    (0..20).for_each(|number| sessions.insert(session.id(number), START, Some(&large)));
    assert!(sessions.output_bytes <= OUTPUT_BUDGET);
    assert_eq!(verdict(&sessions, session.id(0), START), Ok(None));
    assert_eq!(verdict(&sessions, session.id(19), START), Ok(Some(large)));

    let last = 20 + MOST_OUTPUTS as u64;
    (20..=last).for_each(|number| sessions.insert(session.id(number), START, Some(b"x")));
    assert_eq!(verdict(&sessions, session.id(20), START), Ok(None));
    sessions.forget_outputs(session, 0..last);
    assert_eq!(verdict(&sessions, session.id(21), START), Ok(None));
    assert_eq!(sessions.output_bytes, cost(b"x"));
}
