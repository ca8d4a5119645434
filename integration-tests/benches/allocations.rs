//! Counts the allocations on each stack's in-order path, once its buffers have grown.

use allocation_counter::measure;
use ordercast_integration_tests::workload::{self, Conditions, Member, Timed, Visitor, Workload};

const DELIVERIES: u64 = 2_000_000;

struct Table;

impl Visitor for Table {
    fn visit<M: Member>(&mut self, name: &str, group: impl Fn(usize) -> Vec<M>) {
        print!("{name:<20}");
        for size in [3, 16] {
            let mut workload = Workload::new(group(size), Conditions::InOrder);
            workload.run(5 * DELIVERIES, Timed::Everything);
            let (mut delivered, mut sending, mut receiving) = (0, 0, 0);
            while delivered < DELIVERIES {
                sending += measure(|| workload.send()).count_total;
                receiving += measure(|| delivered += workload.receive()).count_total;
            }
            print!("{sending:>12}{receiving:>12}");
        }
        println!();
    }
}

fn main() {
    println!("allocations in {DELIVERIES} deliveries");
    println!("{:<20}{:>24}{:>24}", "", "3 members", "16 members");
    println!("{:<20}{}", "", "     sending   receiving".repeat(2));
    workload::each_stack(&mut Table);
}
