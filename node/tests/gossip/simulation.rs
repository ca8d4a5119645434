//! The gossip scenarios of `ordercast sim`.

use crate::{
    cluster::Cluster,
    support::{expect, run},
};

#[test]
fn coverage_replays_exactly_and_plots_three_directions() {
    let scratch = Cluster::new();
    let words = format!("sim coverage --nodes 50 --runs 3 --diagram {}", scratch.path("plot.svg"));
    let (status, table) = run(&words);
    assert_eq!((status, &table), (0, &run(&words).1));
    let svg = std::fs::read_to_string(scratch.path("plot.svg")).unwrap();
    for row in table.lines().skip(3) {
        let cells = Vec::from_iter(row.split_whitespace());
        assert!(svg.contains(&format!(">{}: all in {} rounds<", cells[0], cells[1])), "{row}");
    }
    assert_eq!(svg.matches("<polyline").count(), 3 * (3 + 1));
}

#[test]
fn the_other_scenarios_run_and_wrong_flags_are_refused() {
    expect(
        "sim rumors --nodes 2 --runs 1",
        0,
        "blind, coin        1         0.0000             1.00",
    );
    expect("sim partition --nodes 6 --loss 0.2", 0, "all read 6");
    expect("sim coverage --loss 20", 2, "0.2 for 20%");
}
