//! Counts the allocations on each stack's in-order path, once its buffers have grown.

use ordercast_integration_tests::workload::{self, Conditions, Member, Timed, Visitor, Workload};

const DELIVERIES: u64 = 2_000_000;

struct Table;

impl Visitor for Table {
    fn visit<M: Member>(&mut self, name: &str, group: impl Fn(usize) -> Vec<M>) {
        let [small, large] = [3, 16].map(|size| {
            let mut workload = Workload::new(group(size), Conditions::InOrder);
            workload.run(2 * DELIVERIES, Timed::Everything);
            allocation_counter::measure(|| _ = workload.run(DELIVERIES, Timed::Everything))
                .count_total
        });
        println!("{name:<20}{small:>12}{large:>12}");
    }
}

fn main() {
    println!("allocations in {DELIVERIES} deliveries");
    println!("{:<20}{:>12}{:>12}", "", "3 members", "16 members");
    workload::each_stack(&mut Table);
}
