//! A route's configuration together with its clients and metrics.

use std::sync::Arc;

use keypulse_destination::{Destination, Target};
use keypulse_route::RouteConfig;

use super::rate_limiter::RateLimiter;
use crate::metrics::RouteMetrics;

pub(crate) struct Route {
    pub config: RouteConfig,
    pub target: Arc<ActiveTarget>,
    pub dead_letter_target: Option<Arc<ActiveTarget>>,
    pub metrics: Arc<RouteMetrics>,
}

pub(crate) struct ActiveTarget {
    pub config: Target,
    pub destination: Arc<dyn Destination>,
    pub rate_limiter: RateLimiter,
}

impl Route {
    /// Does no I/O.
    pub fn new(config: RouteConfig, metrics: Arc<RouteMetrics>) -> Self {
        let activate = |target: &Target| {
            let rate_limiter = RateLimiter::new(config.max_rate);
            Arc::new(ActiveTarget {
                config: target.clone(),
                destination: target.destination.build(),
                rate_limiter,
            })
        };
        let target = activate(&config.targets.events);
        let dead_letter_target = config.targets.dead_letters.as_ref().map(activate);
        Self { config, target, dead_letter_target, metrics }
    }

    /// An unchanged route of `previous` is reused with its connections. A changed one keeps only its metrics.
    pub fn build_all(configs: &[RouteConfig], previous: &[Arc<Self>]) -> Vec<Arc<Self>> {
        let build =
            |config: &RouteConfig| match previous.iter().find(|route| route.config.name == config.name) {
                Some(route) if route.config == *config => route.clone(),
                Some(route) => Arc::new(Self::new(config.clone(), route.metrics.clone())),
                None => Arc::new(Self::new(config.clone(), Arc::default())),
            };
        configs.iter().map(build).collect()
    }
}
