//! What a machine has stored opens again, in later code too.

use std::{fs, time::Duration};

use ordercast::{Incompatible, ReplicaError, StartError};
use tempfile::{TempDir, tempdir};

use super::{
    Command, Output, Queue, durable, enqueue, job, ready, status_where, version_two,
    versions::Lines, waiting,
};
use crate::{library::soon, replicas::files, support::PATIENCE};

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn copy_of(name: &str) -> TempDir {
    let directory = tempdir().unwrap();
    for (file, content) in files(fixture(name).as_ref()) {
        fs::write(directory.path().join(file), content).unwrap();
    }
    directory
}

#[tokio::test]
async fn ids_and_timers_outlast_a_restart_in_the_log_and_in_a_snapshot() {
    for retained in [1 << 20, 0] {
        let directory = tempdir().unwrap();
        let config = durable(directory.path()).retain_bytes(retained);
        let queue = ready(config.clone(), Queue::default()).await;
        let id = queue.session().id(1);
        let first = queue.execute_once(id, &job("one"), PATIENCE).await.unwrap();
        let claim = Command::Claim { term: Duration::from_millis(500) };
        queue.execute(&claim, PATIENCE).await.unwrap();
        for _ in 0..10 {
            queue.execute(&Command::Complete { job: 0, token: 0 }, PATIENCE).await.unwrap();
        }
        queue.leave().await.unwrap();

        let queue = ready(config, Queue::default()).await;
        let snapshot = queue.status().await.unwrap().replica.unwrap().snapshot;
        assert_eq!(snapshot.is_some_and(|it| it.position > 0), retained == 0);
        assert_eq!(queue.execute_once(id, &job("one"), PATIENCE).await, Ok(first));
        soon(queue.wait_for(|it| it.leased.is_empty().then_some(()))).await.unwrap();
        assert_eq!(queue.read(waiting), ["one"]);
    }
}

/// Version 0.1.0 wrote the fixture, with no snapshot. It holds `one`, bytes that are no string, and `two`.
#[tokio::test]
async fn a_directory_of_the_first_release_opens_only_for_code_that_takes_it_over() {
    let directory = copy_of("undecodable-format-1");
    let config = durable(directory.path()).skip_positions([2]);
    let refusal = config.clone().start_machine(Lines::<1>::default()).await.unwrap_err();
    let StartError::Replica(ReplicaError::Incompatible(cause)) = refusal else {
        panic!("{refusal}")
    };
    assert!(matches!(cause, Incompatible::TooNew { group: 0, oldest: 1, .. }));

    for _ in 0..2 {
        let lines = ready(config.clone(), Lines::<0>::default()).await;
        status_where(&lines, |status| status.version == 1).await;
        assert_eq!(lines.read(|it| it.0.clone()), "onetwo(0 to 1 among 1)");
        lines.leave().await.unwrap();
    }
}

#[tokio::test]
async fn the_stored_queue_opens_whole_in_its_next_version() {
    let directory = copy_of("machine-format-2");
    let queue = ready(durable(directory.path()), version_two::Queue::default()).await;
    let jobs = queue.read(|it| Vec::from_iter(it.jobs.values().map(|job| job.work.clone())));
    assert_eq!(jobs, Vec::from_iter((0..20).map(|number| format!("job {number}"))));
    status_where(&queue, |status| status.version == 2).await;
    // The lease on the first job never ends.
    let claim = queue.execute(&version_two::Command::Claim { term: PATIENCE }, PATIENCE).await;
    assert!(matches!(&claim, Ok(Output::Claimed(lease)) if lease.work == "job 1"), "{claim:?}");
}

#[tokio::test]
#[ignore = "writes the fixture, which is done once for each format"]
async fn write_the_fixture() {
    let directory = fixture("machine-format-2");
    fs::create_dir(&directory).expect("an existing fixture is never replaced");
    let queue = ready(durable(directory.as_ref()).retain_bytes(500), Queue::default()).await;
    enqueue(&queue, "job 0").await;
    queue.execute(&Command::Claim { term: Duration::MAX }, PATIENCE).await.unwrap();
    for number in 1..20 {
        enqueue(&queue, &format!("job {number}")).await;
    }
    queue.leave().await.unwrap();
}
