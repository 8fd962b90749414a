//! Random writes, reads, spills, route changes, disk faults and crashes, checked against a model of what each
//! route must receive. No step corrupts a file, so no segment may ever be counted as corrupt.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::tests::fixture::*;
use crate::tests::simulated_disk::SimulatedDisk;
use crate::{Block, Entry, Queue, Reader, RouteState, Spool, SpoolOptions, TransactionId, WriteBatch};

/// The first three are active at the start. There are more than eight, so that route sets grow by a byte.
const ROUTES: [&str; 11] = ["fast", "slow", "spilling", "d", "e", "f", "g", "h", "i", "j", "k"];
const INITIAL_ROUTE_COUNT: usize = 3;
/// Its consumer moves events to spill queues and dead letters, so they arrive out of order.
const SPILLING_ROUTE: &str = "spilling";
const DEFAULT_SEED_COUNT: u64 = 300;
const STEPS_PER_SEED: usize = 1200;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Open,
    Committed,
    InDoubt,
    /// Rolled back or rejected.
    Aborted,
}

#[derive(Debug)]
struct ExpectedEvent {
    routes: Vec<&'static str>,
    outcome: Outcome,
    /// The steps at which its request began and ended.
    begin_step: usize,
    end_step: usize,
    /// Whether its routes must receive it. A power cut clears this for what was not synced.
    is_required: bool,
    is_synced: bool,
    /// Whether its marker may have missed the disk.
    may_be_in_doubt: bool,
}

struct OpenTransaction {
    id: TransactionId,
    numbers: Vec<u64>,
}

#[derive(Default)]
struct Model {
    /// Indexed by event number.
    events: Vec<ExpectedEvent>,
    /// By route and event number: the rank of the event's first arrival.
    arrivals: HashMap<&'static str, HashMap<u64, usize>>,
}

impl Model {
    fn record_arrival(&mut self, route: &'static str, entry: Entry) {
        let number = verify_event(entry.event);
        let expected = &self.events[number as usize];
        assert!(expected.routes.contains(&route), "misrouted: {number} to {route}, {expected:?}");
        let is_allowed =
            if entry.in_doubt { expected.may_be_in_doubt } else { expected.outcome == Outcome::Committed };
        assert!(is_allowed, "phantom: {number}, in doubt: {}, {expected:?}", entry.in_doubt);
        let arrivals = self.arrivals.entry(route).or_default();
        let rank = arrivals.len();
        arrivals.entry(number).or_insert(rank);
    }

    fn assert_delivered(&self, route: &'static str) {
        let mut required = Vec::new();
        for (number, expected) in (0..).zip(&self.events) {
            if expected.is_required && expected.routes.contains(&route) {
                let rank = self.arrivals.get(route).and_then(|arrivals| arrivals.get(&number));
                required.push((
                    *rank.unwrap_or_else(|| panic!("lost: {number} of {route}, {expected:?}")),
                    expected,
                ));
            }
        }
        if route == SPILLING_ROUTE {
            return;
        }
        required.sort_by_key(|&(rank, _)| rank);
        let mut latest_begin_step = 0;
        for (_, expected) in required {
            assert!(expected.end_step > latest_begin_step, "out of order in {route}: {expected:?}");
            latest_begin_step = latest_begin_step.max(expected.begin_step);
        }
    }
}

struct Simulation {
    random: fastrand::Rng,
    disk: Arc<SimulatedDisk>,
    options: SpoolOptions,
    spool: Spool,
    readers: HashMap<&'static str, Reader>,
    spill_queue: Option<Arc<Queue>>,
    model: Model,
    open_transactions: Vec<OpenTransaction>,
    step: usize,
    /// Whether a sync has failed since the last successful one.
    has_sync_failed: bool,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let disk = SimulatedDisk::new(seed);
        let options = build_options(400_000, &ROUTES[..INITIAL_ROUTE_COUNT]);
        Self {
            random: fastrand::Rng::with_seed(!seed),
            spool: open_spool(&disk, &options),
            disk,
            options,
            readers: HashMap::new(),
            spill_queue: None,
            model: Model::default(),
            open_transactions: Vec::new(),
            step: 0,
            has_sync_failed: false,
        }
    }

    fn run_step(&mut self) {
        self.step += 1;
        match self.random.u32(..110) {
            0..35 => self.prepare_transaction(),
            35..68 => self.finish_transaction(),
            68..72 => self.spool.flush(),
            72..80 => self.deliver_from_main_queue("fast", 30),
            80..84 => {
                let route = ROUTES[self.random.usize(1..ROUTES.len())];
                self.deliver_from_main_queue(route, 30);
            }
            84..89 => self.spill_events(),
            89..91 => self.deliver_spilled_events(),
            91..96 => self.sync(),
            96..101 => {
                let max_segment_age = Duration::from_secs(self.random.u64(..2) * 60);
                ignore_injected_fault(self.spool.compact(max_segment_age));
            }
            101 => get_route(&self.spool, "slow").set_failing(self.random.bool()),
            102 => self.change_routes(),
            103..106 => self.disk.clear_faults(),
            _ => self.inject_fault(),
        }
        if self.disk.is_process_killed() {
            self.restart();
        }
        assert_eq!(self.spool.corrupt_segments(), 0, "false alarm at step {}", self.step);
    }

    fn inject_fault(&mut self) {
        let used_bytes = self.disk.used_bytes();
        let faults = &mut self.disk.lock().faults;
        match self.random.u8(..6) {
            0 => faults.write_rate = 300,
            1 => faults.fsync_rate = 400,
            2 => faults.read_rate = 200,
            3 => faults.capacity = Some(used_bytes + self.random.u64(..5000)),
            _ => faults.changes_until_kill = Some(self.random.u32(..20)),
        }
    }

    fn change_routes(&mut self) {
        let mut names = ROUTES.to_vec();
        names.retain(|_| self.random.u8(..3) > 0);
        // The order decides the ids, so an id that a crash loses is assigned to another name.
        self.random.shuffle(&mut names);
        let routes = build_routes(&names);
        if ignore_injected_fault(self.spool.set_routes(&routes)).is_some() {
            self.options.routes = routes;
        }
        let mut active_names: Vec<_> = self.list_active_routes();
        let mut expected_names: Vec<_> = self.options.routes.iter().map(|(name, _)| name.as_str()).collect();
        active_names.sort_unstable();
        expected_names.sort_unstable();
        assert_eq!(active_names, expected_names);
    }

    fn list_active_routes(&self) -> Vec<&'static str> {
        let is_active =
            |name: &&str| self.spool.route(name).is_some_and(|route| route.state() != RouteState::Removed);
        ROUTES.into_iter().filter(is_active).collect()
    }

    fn prepare_transaction(&mut self) {
        let mut batch = WriteBatch::default();
        self.spool.begin_batch(&mut batch);
        let mut numbers = Vec::new();
        for _ in 0..self.random.usize(1..4) {
            if self.random.u8(..150) == 0 {
                self.change_routes();
            }
            let mut routes = self.list_active_routes();
            routes.retain(|name| self.random.u8(..6) < if name.len() > 1 { 4 } else { 1 });
            let number = self.model.events.len() as u64;
            batch.add(&build_event(number), routes.iter().map(|name| get_route(&self.spool, name).id));
            numbers.push(number);
            self.model.events.push(ExpectedEvent {
                routes,
                outcome: Outcome::Aborted,
                begin_step: self.step,
                end_step: usize::MAX,
                is_required: false,
                is_synced: false,
                may_be_in_doubt: false,
            });
        }
        let unstored_before = self.count_unstored_events();
        let Ok(Some(id)) = self.spool.prepare(&mut batch) else {
            // A process that is killed during the write may leave a complete record.
            for &number in &numbers {
                self.model.events[number as usize].may_be_in_doubt = self.disk.is_process_killed();
            }
            return;
        };
        // A route that was removed in mid-batch cannot reject it, so its events may be counted instead.
        let is_fully_stored = self.count_unstored_events() == unstored_before;
        for &number in &numbers {
            let expected = &mut self.model.events[number as usize];
            expected.outcome = Outcome::Open;
            expected.is_required = is_fully_stored;
            expected.may_be_in_doubt = true;
        }
        self.open_transactions.push(OpenTransaction { id, numbers });
    }

    fn count_unstored_events(&self) -> u64 {
        self.spool.routes().iter().map(|route| route.drop_stats().write_failed.events).sum()
    }

    fn finish_transaction(&mut self) {
        if self.open_transactions.is_empty() {
            return;
        }
        let transaction =
            self.open_transactions.swap_remove(self.random.usize(..self.open_transactions.len()));
        let outcome = match self.random.u8(..10) {
            0..2 => Outcome::Aborted,
            2 => Outcome::InDoubt,
            _ => Outcome::Committed,
        };
        match outcome {
            Outcome::Committed => self.spool.commit(transaction.id),
            Outcome::InDoubt => self.spool.mark_in_doubt(transaction.id),
            Outcome::Aborted | Outcome::Open => self.spool.rollback(transaction.id),
        }
        // Only a failing write may keep a rollback marker from the disk, and never a full volume.
        let may_write_fail = self.disk.lock().faults.write_rate > 0 || self.disk.is_process_killed();
        for number in transaction.numbers {
            let expected = &mut self.model.events[number as usize];
            expected.outcome = outcome;
            expected.end_step = self.step;
            expected.is_required &= outcome != Outcome::Aborted;
            expected.is_synced = false;
            expected.may_be_in_doubt = outcome != Outcome::Aborted || may_write_fail;
        }
    }

    fn sync(&mut self) {
        self.has_sync_failed = ignore_injected_fault(self.spool.sync()).is_none();
        if !self.has_sync_failed {
            for expected in &mut self.model.events {
                expected.is_synced = true;
            }
        }
    }

    fn deliver_from_main_queue(&mut self, route: &'static str, max_count: usize) {
        let Some(store) = self.spool.route(route) else { return };
        let reader = self.readers.entry(route).or_insert_with(|| store.queue.reader());
        for _ in 0..max_count {
            let Some(Some(entry)) = ignore_injected_fault(reader.next_before(u64::MAX)) else { break };
            self.model.record_arrival(route, entry);
        }
        store.queue.advance(reader.position());
    }

    /// Advances the main cursor past events that exist only in a spill queue or as dead letters.
    fn spill_events(&mut self) {
        self.readers.remove(SPILLING_ROUTE);
        let store = get_route(&self.spool, SPILLING_ROUTE);
        let mut reader = store.queue.reader();
        let is_dead_letter = self.random.u8(..3) == 0;
        let mut block = Block::default();
        for _ in 0..10 {
            let Some(entry) = ignore_injected_fault(reader.next_before(u64::MAX)) else { return };
            let Some(entry) = entry else { break };
            if !is_dead_letter {
                block.push(entry);
            } else if ignore_injected_fault(store.dead_letters.append([entry])).is_none() {
                return;
            }
        }
        if self.spill_queue.is_none() {
            self.spill_queue = ignore_injected_fault(store.create_spill_queue("partition".into()));
        }
        if let Some(queue) = &self.spill_queue
            && ignore_injected_fault(queue.append(&block)).is_some()
        {
            store.queue.advance(reader.position());
        }
    }

    fn deliver_spilled_events(&mut self) {
        self.spill_queue = None;
        let store = get_route(&self.spool, SPILLING_ROUTE);
        for queue in store.spill_queues() {
            queue.advance(self.deliver_stored_events(&queue));
            if queue.is_drained() {
                queue.retire();
            }
        }
        store.dead_letters.remove(self.deliver_stored_events(&store.dead_letters.queue), []);
    }

    /// Returns the position reached.
    fn deliver_stored_events(&mut self, queue: &Arc<Queue>) -> u64 {
        let mut reader = queue.stored_reader();
        while let Some(Some(entry)) = ignore_injected_fault(reader.next_before(u64::MAX)) {
            self.model.record_arrival(SPILLING_ROUTE, entry);
        }
        reader.position()
    }

    fn restart(&mut self) {
        let loses_power = self.random.u8(..3) == 0;
        if loses_power {
            self.disk.cut_power();
        }
        // What a failed fsync has dropped is at risk until it is rewritten.
        if loses_power || self.has_sync_failed {
            for expected in self.model.events.iter_mut().filter(|expected| !expected.is_synced) {
                expected.is_required = false;
                expected.may_be_in_doubt = true;
            }
        }
        self.disk.lock().faults.changes_until_kill = None;
        // Recovery counts an unreadable page as corrupt, which `disk_faults` tests.
        self.disk.lock().faults.read_rate = 0;
        // Recovery writes a marker for each open transaction, which is as new as any other.
        for transaction in self.open_transactions.drain(..) {
            for number in transaction.numbers {
                self.model.events[number as usize].is_synced = false;
            }
        }
        self.readers.clear();
        self.spill_queue = None;
        self.spool = open_spool(&self.disk, &self.options);
    }

    fn finish(mut self) {
        self.disk.clear_faults();
        self.step += 1;
        while !self.open_transactions.is_empty() {
            self.finish_transaction();
        }
        self.spool.flush();
        self.deliver_spilled_events();
        for route in ROUTES {
            self.deliver_from_main_queue(route, usize::MAX);
            self.model.assert_delivered(route);
        }
        for _ in 0..3 {
            run_maintenance(&self.spool);
        }
        assert!(self.spool.used_bytes() < 1000, "delivered events remain: {} bytes", self.spool.used_bytes());
        assert_eq!(self.spool.corrupt_segments(), 0);
        assert_eq!(open_spool(&self.disk, &self.options).corrupt_segments(), 0);
    }
}

#[test]
fn no_event_is_lost_invented_or_reordered() {
    let seed_count = std::env::var("MODEL_SEEDS").map_or(DEFAULT_SEED_COUNT, |count| count.parse().unwrap());
    for seed in 0..seed_count {
        let run_seed = || {
            fastrand::seed(seed);
            let mut simulation = Simulation::new(seed);
            for _ in 0..STEPS_PER_SEED {
                simulation.run_step();
            }
            simulation.finish();
        };
        assert!(std::panic::catch_unwind(run_seed).is_ok(), "seed {seed}");
    }
}
