//! Configurations with default options.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use keypulse_destination::{Destination, DestinationConfig, Target, Targets};
use keypulse_event::template::Template;
use keypulse_formats::JsonEncoder;
use keypulse_route::{Conventions, EngineConfig, KeyConfig, RouteConfig, SpoolConfig};
use keypulse_spool::WhenFull;

use super::mock_server::MockServer;

struct MockConfig(Arc<MockServer>);

impl PartialEq for MockConfig {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl DestinationConfig for MockConfig {
    fn build(&self) -> Arc<dyn Destination> {
        self.0.clone()
    }
}

pub fn create_route_config(name: &str, server: &Arc<MockServer>, topic: &str) -> RouteConfig {
    let target = Target {
        destination: Arc::new(MockConfig(server.clone())),
        address: Template::parse(topic).unwrap(),
        routing_key: None,
        summary: String::new(),
    };
    RouteConfig {
        name: name.into(),
        conventions: Conventions::NATIVE,
        filter: Default::default(),
        targets: Targets { events: target, dead_letters: None },
        key: KeyConfig::Default,
        headers: Vec::new(),
        encoder: Arc::new(JsonEncoder),
        include: Default::default(),
        privacy: Default::default(),
        when_full: WhenFull::Reject,
        max_rate: None,
        max_attempts: None,
    }
}

pub fn create_engine_config(spool_directory: &Path, routes: Vec<RouteConfig>) -> EngineConfig {
    let spool = SpoolConfig {
        directory: spool_directory.into(),
        max_size: 64 << 20,
        sync_interval: Duration::from_millis(100),
        adopt_after: Duration::from_secs(60),
        retention: None,
        owner: "node".into(),
    };
    EngineConfig {
        routes,
        all_realms: false,
        redactor: Default::default(),
        spool,
        config_file: None,
        is_server: true,
        requirements: Default::default(),
        warnings: Vec::new(),
    }
}
