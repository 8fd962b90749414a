//! Counting by headers and reading by index give the same result as reading every event.

use crate::tests::fixture::*;
use crate::tests::simulated_disk::SimulatedDisk;
use crate::{Block, RouteStore};

/// Consumes `count` events, and spills those with even numbers.
fn spill_even_events(route: &RouteStore, count: usize) {
    let mut reader = route.queue.reader();
    let mut block = Block::default();
    for _ in 0..count {
        if let Some(entry) = reader.next_before(u64::MAX).unwrap()
            && parse_number(entry.event).is_multiple_of(2)
        {
            block.push(entry);
        }
    }
    route.create_spill_queue(String::new()).unwrap().append(&block).unwrap();
    route.queue.advance(reader.position());
}

#[test]
fn backlog_count_is_exact_in_every_queue() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = SimulatedDisk::new(0);
        let options = build_options(8 << 20, &["a", "b"]);
        let mut spool = open_spool(&disk, &options);
        let mut next_number = 0;
        for _ in 0..40 {
            let route = spool.routes()[random.usize(..2)].clone();
            match random.u8(..10) {
                0..4 => {
                    for _ in 0..random.usize(..200) {
                        let numbers = next_number..next_number + random.u64(1..4);
                        let routes = &["a", "b"][random.usize(..2)..];
                        next_number = numbers.end;
                        spool.publish(&mut build_batch(&spool, numbers, routes));
                    }
                }
                4..7 => {
                    route.set_failing(true);
                    run_maintenance(&spool);
                }
                7 => route.queue.advance((route.queue.cursor() + random.u64(..300)).min(spool.end())),
                8 => spill_even_events(&route, random.usize(..300)),
                _ => spool = open_spool(&disk, &options),
            }
            let before = random.bool().then(|| random.u64(..=spool.end()));
            let routes = spool.routes();
            for (route, stats) in routes.iter().zip(spool.count_backlog(&routes, before).unwrap()) {
                let numbers = read_pending_events(route, before.unwrap_or(u64::MAX));
                assert_eq!(stats.events, numbers.len() as u64, "seed {seed}");
                assert_eq!(stats.since, numbers.iter().min().map(|&number| number as i64), "seed {seed}");
            }
        }
    }
}

#[test]
fn sparse_route_reads_each_event_once_at_any_lag() {
    for (seed, match_interval, read_interval) in [(0, 2, 50), (1, 40, 50), (2, 40, 3000), (3, 20, 60_000)] {
        let mut random = fastrand::Rng::with_seed(seed);
        // This many routes leave each a short index.
        let filler_names: Vec<_> = (0..200).map(|index| index.to_string()).collect();
        let names: Vec<_> =
            ["sparse", "dense"].into_iter().chain(filler_names.iter().map(String::as_str)).collect();
        let spool = open_spool(&SimulatedDisk::new(0), &build_options(1 << 30, &names));
        let mut expected = Vec::new();
        let mut delivered = Vec::new();
        for number in (0..120_000).step_by(2) {
            let is_match = random.u8(..match_interval) == 0;
            let routes: &[&str] = if is_match { &["sparse", "dense"] } else { &["dense"] };
            let numbers = number..number + random.u64(1..3);
            let mut batch = build_batch(&spool, numbers.clone(), routes);
            let outcome = random.u8(..10);
            match outcome {
                0 => spool.rollback(spool.prepare(&mut batch).unwrap().unwrap()),
                1 => spool.publish(&mut batch),
                _ => spool.commit(spool.prepare(&mut batch).unwrap().unwrap()),
            }
            if is_match && outcome > 0 {
                expected.extend(numbers);
            }
            if random.u32(..read_interval) == 0 && number < 6000 + u64::from(read_interval) * 40 {
                delivered.append(&mut deliver_events(&spool, "sparse"));
                if random.bool() {
                    spool.sync().unwrap();
                }
            }
        }
        delivered.append(&mut deliver_events(&spool, "sparse"));
        assert_eq!(delivered, expected, "seed {seed}");
    }
}
