//! The whole engine on real threads: reloading and adoption.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use keypulse_config::{ConfigError, ConfigErrorKind};
use keypulse_event::{Event, Field};
use keypulse_route::{ConfigSource, EngineConfig, RouteConfig};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::admin::{
    AdminError, ReloadReport, Reply, Request, RouteChanges, RouteState, Status, execute_request,
};
use crate::engine::Engine;
use crate::testing::{MockServer, create_engine_config, create_route_config, wait_until};

/// `None` is an invalid configuration.
struct MockSource(Mutex<Option<EngineConfig>>);

impl ConfigSource for MockSource {
    fn load(&self) -> Result<EngineConfig, ConfigError> {
        self.0.lock().clone().ok_or(ConfigError { key: "url".into(), kind: ConfigErrorKind::Missing })
    }

    fn digest_options(&self) -> Result<BTreeMap<String, String>, ConfigError> {
        Ok(BTreeMap::new())
    }
}

struct Node {
    engine: Engine,
    source: Arc<MockSource>,
    event_count: AtomicU64,
}

impl Node {
    fn start(config: EngineConfig) -> Self {
        let source = Arc::new(MockSource(Mutex::new(Some(config))));
        let engine = Engine::new(source.clone()).unwrap();
        engine.start().unwrap();
        Self { engine, source, event_count: AtomicU64::new(0) }
    }

    fn commit_event(&self) {
        let sequence = self.event_count.load(Relaxed);
        let user_id = format!("user-{}", sequence % 5);
        let mut event = Event::default().with(Field::Type, "LOGIN").with(Field::UserId, &user_id);
        event.time = sequence as i64;
        let snapshot = event.to_snapshot();
        let buffer = [&(snapshot.len() as u32).to_le_bytes()[..], &snapshot].concat();
        if let Some(transaction) = self.engine.prepare(&buffer, false).unwrap() {
            self.engine.commit(transaction);
        }
        self.event_count.store(sequence + 1, Relaxed);
    }

    fn status(&self) -> Status {
        self.engine.collect_status(true).unwrap()
    }

    fn set_routes(&self, routes: &[&RouteConfig]) {
        let routes = routes.iter().copied().cloned().collect();
        *self.source.0.lock() = Some(EngineConfig { routes, ..EngineConfig::clone(&self.engine.config()) });
    }

    fn reload(&self) -> Result<ReloadReport, AdminError> {
        let mut report = None;
        let mut handle_reply = |reply| {
            if let Reply::Reloaded(reloaded) = reply {
                report = Some(reloaded);
            }
            Ok(())
        };
        let runtime = Runtime::new().unwrap();
        execute_request(
            &self.status().slot,
            &self.engine.config(),
            &Request::Reload,
            runtime.handle(),
            &mut handle_reply,
        )?;
        Ok(report.unwrap())
    }
}

fn start_node(directory: &Path, routes: &[&RouteConfig]) -> Node {
    Node::start(create_engine_config(directory, routes.iter().copied().cloned().collect()))
}

fn create_fast_server() -> Arc<MockServer> {
    let server = MockServer::pipelined(0);
    server.limits.lock().max_batch_records = 1000;
    server.limits.lock().max_pending_records = 10_000;
    server
}

#[test]
fn reloads_under_load_lose_repeat_and_reorder_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let [steady_server, changed_server, added_server] = [(); 3].map(|()| create_fast_server());
    let steady = create_route_config("steady", &steady_server, "topic");
    let create_changed =
        |version| create_route_config("changed", &changed_server, &format!("topic-{version}"));
    let added = create_route_config("added", &added_server, "topic");
    let node = start_node(directory.path(), &[&steady, &create_changed(0)]);

    let is_done = AtomicBool::new(false);
    let first_event_after_last_reload = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                node.commit_event();
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        let _stop_load = run_on_drop(|| is_done.store(true, Relaxed));
        for version in 1..=8 {
            node.set_routes(&[&steady, &create_changed(version), &added]);
            let added_names = if version == 1 { vec!["added".into()] } else { Vec::new() };
            let expected =
                RouteChanges { added: added_names, changed: vec!["changed".into()], removed: Vec::new() };
            assert_eq!(node.reload().unwrap().routes, expected);
        }
        let next_sequence = node.event_count.load(Relaxed) + 1;
        wait_until(|| node.event_count.load(Relaxed) > next_sequence + 10);
        next_sequence
    });

    let event_count = node.event_count.load(Relaxed);
    node.engine.stop();
    assert_eq!(node.engine.generation(), 8);
    assert_eq!(steady_server.list_sequences(), Vec::from_iter(0..event_count));
    assert_eq!(changed_server.list_sequences(), Vec::from_iter(0..event_count));
    let added_sequences = added_server.list_sequences();
    assert_eq!(added_sequences, Vec::from_iter(added_sequences[0]..event_count));
    let stored = changed_server.stored.lock();
    let late_records = stored.iter().filter(|record| record.sequence >= first_event_after_last_reload);
    assert_eq!(BTreeSet::from_iter(late_records.map(|record| record.partition.as_str())), ["topic-8"].into());
}

/// Runs `action` also when an assertion fails, so that the scope's threads end.
fn run_on_drop(action: impl FnMut()) -> impl Drop {
    struct Guard<F: FnMut()>(F);
    impl<F: FnMut()> Drop for Guard<F> {
        fn drop(&mut self) {
            self.0();
        }
    }
    Guard(action)
}

#[test]
fn removed_route_keeps_its_backlog_until_it_is_added_again() {
    let directory = tempfile::tempdir().unwrap();
    let server = create_fast_server();
    server.faults.lock().is_down = true;
    let route = create_route_config("route", &server, "topic");
    let node = start_node(directory.path(), &[&route]);
    node.commit_event();

    node.set_routes(&[]);
    assert_eq!(node.reload().unwrap().routes.removed, ["route"]);
    node.commit_event();
    let status = node.status();
    assert_eq!((status.routes[0].state, status.routes[0].backlog.events), (RouteState::Removed, 1));

    server.clear_faults();
    node.set_routes(&[&route]);
    node.reload().unwrap();
    node.commit_event();
    wait_until(|| server.stored_count() == 2);
    assert_eq!(server.list_sequences(), [0, 2]);
}

#[test]
fn invalid_configuration_leaves_the_old_routes_running() {
    let directory = tempfile::tempdir().unwrap();
    let server = create_fast_server();
    let route = create_route_config("route", &server, "topic");
    let node = start_node(directory.path(), &[&route]);
    *node.source.0.lock() = None;
    assert!(node.reload().is_err());
    assert!(node.status().config_error.unwrap().starts_with("url: "));
    node.commit_event();
    wait_until(|| server.stored_count() == 1);

    node.set_routes(&[&route]);
    node.source.0.lock().as_mut().unwrap().spool.max_size *= 2;
    assert_eq!(node.reload().unwrap().routes, RouteChanges::default());
    let status = node.status();
    assert_eq!(status.config_error, None);
    assert_eq!(status.restart_required, ["spool-max-size"]);
    assert_eq!(node.engine.generation(), 0);
}

#[test]
fn slot_of_a_stopped_node_is_adopted() {
    let directory = tempfile::tempdir().unwrap();
    let unreachable_server = create_fast_server();
    unreachable_server.faults.lock().is_down = true;
    let lost_node =
        start_node(directory.path(), &[&create_route_config("route", &unreachable_server, "topic")]);
    lost_node.commit_event();
    wait_until(|| lost_node.status().end == 1);

    let server = create_fast_server();
    let mut config =
        create_engine_config(directory.path(), vec![create_route_config("route", &server, "topic")]);
    config.spool.owner = "other node".into();
    config.spool.adopt_after = Duration::from_millis(100);
    let _node = Node::start(config);
    drop(lost_node);
    wait_until(|| server.list_sequences() == [0]);
}
