use super::*;

const OURS: ChannelId = ChannelId(0);

#[test]
fn busy_groups_divide_the_budget_and_the_last_one_has_no_limit() {
    let (mut budget, now) = (Budget::default(), Instant::now());
    assert_eq!(budget.claim(now, OURS), usize::MAX);
    assert_eq!(budget.claim(now, ChannelId(1)), LARGEST_SHARE);
    (2..100).for_each(|other| _ = budget.claim(now, ChannelId(other)));
    assert_eq!(budget.claim(now, OURS), TOTAL_BYTES / 100);
    (1..100).for_each(|other| budget.release(ChannelId(other)));
    assert_eq!(budget.claim(now, OURS), usize::MAX);
}

#[test]
fn a_busy_group_is_limited_only_while_another_delivers() {
    let (mut budget, now) = (Budget::default(), Instant::now());
    budget.note_delivery(now, OURS);
    assert_eq!(budget.claim(now, OURS), usize::MAX);
    for group in [ChannelId(1), OURS, OURS] {
        budget.note_delivery(now, group);
        assert_eq!(budget.claim(now, OURS), LARGEST_SHARE);
    }
    assert_eq!(budget.claim(now + RECENT, OURS), usize::MAX);
}

#[test]
fn shares_grow_with_the_path_and_have_no_limit_on_one_that_is_not_timed() {
    let (mut budget, now) = (Budget::default(), Instant::now());
    budget.claim(now, ChannelId(1));
    budget.round_trip = ROUND_TRIP_STEP * 9;
    assert_eq!(budget.claim(now, OURS), 10 * LARGEST_SHARE);
    budget.round_trip = Duration::MAX;
    assert_eq!(budget.claim(now, OURS), usize::MAX);
}

#[test]
fn only_the_logs_that_grow_divide_the_memory() {
    let mut budget = Budget::default();
    (1..100).for_each(|other| _ = budget.share_log_memory(ChannelId(other), false));
    assert_eq!(budget.share_log_memory(OURS, true), TOTAL_LOG_BYTES);
    (1..16).for_each(|other| _ = budget.share_log_memory(ChannelId(other), true));
    assert_eq!(budget.share_log_memory(OURS, true), TOTAL_LOG_BYTES / 16);
    (16..1000).for_each(|other| _ = budget.share_log_memory(ChannelId(other), true));
    assert_eq!(budget.share_log_memory(OURS, true), LEAST_LOG_BYTES);
    assert_eq!(budget.share_log_memory(OURS, false), u64::MAX);
}
