use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use keypulse_event::template::Template;
use keypulse_event::{Event, Field};
use keypulse_route::RouteConfig;
use keypulse_spool::{RouteStore, Slot, Slots, Spool, SpoolOptions, WhenFull, WriteBatch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::delivery::context::{SharedResources, WorkerContext};
use crate::delivery::health::{EngineFault, FailureKind};
use crate::delivery::task::WorkerHandle;
use crate::route::Route;
use crate::testing::{MockServer, REJECTED_CLIENT, create_route_config};

pub const REALMS: [&str; 4] = ["r0", "r1", "r2", "r3"];

pub struct Fixture {
    pub server: Arc<MockServer>,
    pub spool: Arc<Spool>,
    pub context: Arc<WorkerContext>,
    /// The realm of each event by sequence number, or `REJECTED_CLIENT` if it must become a dead letter.
    pub emitted: Vec<&'static str>,
    /// Added to each event.
    pub padding: String,
    worker: Option<WorkerHandle>,
    random: fastrand::Rng,
    slot: Slot,
    _directory: tempfile::TempDir,
}

impl Fixture {
    pub fn new(server: Arc<MockServer>) -> Self {
        Self::with_config(0, server, |_| {})
    }

    pub fn with_config(seed: u64, server: Arc<MockServer>, configure: impl FnOnce(&mut RouteConfig)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let slot = Slots::create(directory.path().into()).unwrap().acquire("node").unwrap();
        let spool = open_spool(&slot);
        let mut config = create_route_config("default", &server, "{realm}");
        configure(&mut config);
        let mut random = fastrand::Rng::with_seed(seed);
        let context = create_context(config, &spool, random.u64(..));
        let worker = Some(WorkerHandle::spawn(context.clone(), &CancellationToken::new()));
        Self {
            server,
            spool,
            context,
            emitted: Vec::new(),
            padding: String::new(),
            worker,
            random,
            slot,
            _directory: directory,
        }
    }

    pub fn store(&self) -> &Arc<RouteStore> {
        &self.context.store
    }

    pub fn route_directory(&self) -> PathBuf {
        self.slot.path.join("routes/0")
    }

    /// As after `kill -9`: of the cursors, only what the last sync has saved is left.
    pub async fn crash(&mut self, topic: &str) {
        self.assert_no_panic();
        self.worker = None;
        // The paused clock advances only when the worker's last step has ended.
        sleep(Duration::from_millis(1)).await;
        self.spool = open_spool(&self.slot);
        self.start_worker(topic);
    }

    /// As in a reload.
    pub async fn restart(&mut self, topic: &str) {
        self.assert_no_panic();
        self.worker.take().unwrap().stop(Duration::from_secs(5)).await;
        self.start_worker(topic);
    }

    fn start_worker(&mut self, topic: &str) {
        let mut config = self.context.route.config.clone();
        config.targets.events.address = Template::parse(topic).unwrap();
        self.context = create_context(config, &self.spool, self.random.u64(..));
        self.worker = Some(WorkerHandle::spawn(self.context.clone(), &CancellationToken::new()));
    }

    pub fn emit(&mut self, realm: &'static str, count: usize) {
        for _ in 0..count {
            let user = self.random.usize(..3);
            self.emit_event(realm, user, false);
        }
    }

    pub fn emit_event(&mut self, realm: &'static str, user: usize, is_rejected: bool) {
        let user_id = format!("{realm}-u{user}");
        let mut event = Event::default()
            .with(Field::RealmName, realm)
            .with(Field::UserId, &user_id)
            .with(Field::Type, "LOGIN")
            .with(Field::SessionId, &self.padding);
        event.time = self.emitted.len() as i64;
        event.set(Field::ClientId, is_rejected.then_some(REJECTED_CLIENT.as_bytes()));
        let mut batch = WriteBatch::default();
        self.spool.begin_batch(&mut batch);
        batch.add(&event.to_snapshot(), [self.store().id]);
        self.spool.publish(&mut batch);
        self.emitted.push(if is_rejected { REJECTED_CLIENT } else { realm });
        self.context.new_events.notify_one();
    }

    pub fn has_delivered_all(&self, realm: &str) -> bool {
        let stored = HashSet::from_iter(self.server.list_sequences());
        self.list_emitted(realm).is_subset(&stored)
    }

    pub fn list_dead_letters(&self) -> HashSet<u64> {
        let mut reader = self.store().dead_letters.queue.stored_reader();
        let mut sequences = HashSet::new();
        while let Some(entry) = reader.next_before(u64::MAX).unwrap() {
            sequences.insert(Event::parse(entry.event).unwrap().time as u64);
        }
        sequences
    }

    pub fn last_error_kind(&self) -> Option<FailureKind> {
        self.context.health.last_error()?.kind
    }

    fn list_emitted(&self, realm: &str) -> HashSet<u64> {
        (0..)
            .zip(&self.emitted)
            .filter(|(_, emitted)| **emitted == realm)
            .map(|(sequence, _)| sequence)
            .collect()
    }

    /// The task restarts after a panic, which would otherwise hide it.
    fn assert_no_panic(&self) {
        assert_eq!(self.context.metrics.panics.get(), 0);
    }

    pub async fn recover_and_verify(self) {
        self.recover_and_verify_after_panics(0).await;
    }

    pub async fn recover_and_verify_after_panics(self, expected_panics: u64) {
        self.server.clear_faults();
        sleep(Duration::from_secs(120)).await;
        assert!(REALMS.iter().all(|realm| self.has_delivered_all(realm)), "an event is lost");
        assert_eq!(self.list_dead_letters(), self.list_emitted(REJECTED_CLIENT));
        self.server.assert_order_per_key();
        assert!(self.store().is_drained() && self.store().spill_queues().is_empty());
        assert!(!self.context.health.is_failing());
        assert_eq!(self.context.metrics.panics.get(), expected_panics);
    }
}

pub const SPOOL_FAULT: Option<FailureKind> = Some(FailureKind::Engine(EngineFault::Spool));

fn open_spool(slot: &Slot) -> Arc<Spool> {
    let routes = vec![("default".into(), WhenFull::Reject)];
    let options = SpoolOptions { max_size: 256 << 20, routes, retention: None, event_time: |_| 0 };
    Arc::new(Spool::open(slot, &options).unwrap())
}

fn create_context(config: RouteConfig, spool: &Spool, random_seed: u64) -> Arc<WorkerContext> {
    let route = Arc::new(Route::new(config, Arc::default()));
    // So many routes that each gets the minimum of memory.
    let shared = Arc::new(SharedResources::new(1000));
    let context = WorkerContext::for_live_delivery(route, spool.route("default").unwrap(), shared);
    Arc::new(WorkerContext { random_seed, ..context })
}
