//! The configuration that request threads see. A reload replaces it as a whole.

use std::sync::Arc;

use keypulse_event::filter::PrefilterResult;
use keypulse_event::template::Variable;
use keypulse_event::{Event, TypeNaming};
use keypulse_route::{EngineConfig, RouteConfig};
use keypulse_spool::{RouteId, Spool};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::metrics::{EventCounts, SeriesIndex};
use crate::route::Route;

/// Realms are created and deleted, so the cache is cleared at this size.
const MAX_CACHE_ENTRIES: usize = 16_384;

bitflags::bitflags! {
    /// What the routes need of an event. `RouteMatchCache.java` has the same bits.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RouteNeeds: u8 {
        const EVENT = 1;
        const CLIENT_LOOKUP = 1 << 1;
        const USER_LOOKUP = 1 << 2;
        /// Also from a realm that does not list the listener, and with its representation.
        const IN_EVERY_REALM = 1 << 3;
    }
}

pub(crate) struct RoutingTable {
    /// Increases with each reload, so that Java can drop its caches.
    pub generation: u64,
    pub config: Arc<EngineConfig>,
    pub routes: Vec<Arc<Route>>,
    /// By event type, kind and realm.
    cache: RwLock<FxHashMap<Box<[u8]>, CacheEntry>>,
}

struct CacheEntry {
    candidates: Vec<Candidate>,
    series: SeriesIndex,
}

/// A route that may take events of one realm and type.
struct Candidate {
    route: Arc<Route>,
    id: RouteId,
    prefilter_result: PrefilterResult,
}

/// The result of matching one event. It is reused from one event to the next.
#[derive(Default)]
pub(super) struct RouteMatch {
    pub route_ids: Vec<RouteId>,
    cache_key: Vec<u8>,
}

impl RoutingTable {
    pub fn new(config: EngineConfig, previous: Option<&Self>) -> Self {
        Self {
            generation: previous.map_or(0, |table| table.generation + 1),
            routes: Route::build_all(&config.routes, previous.map_or(&[], |table| &table.routes)),
            config: Arc::new(config),
            cache: RwLock::default(),
        }
    }

    /// What the routes that may take events of this realm, kind and type need Java to do.
    pub fn compute_needs(&self, event: &Event) -> RouteNeeds {
        let routes = self
            .config
            .routes
            .iter()
            .filter(|route| route.filter.prefilter(event) != PrefilterResult::NoMatch);
        routes.map(compute_route_needs).collect()
    }

    /// Fills `result` with the routes that take the event, and returns the event's series in `counts`.
    pub(super) fn match_event(
        &self,
        event: &Event,
        spool: &Spool,
        counts: &EventCounts,
        result: &mut RouteMatch,
    ) -> SeriesIndex {
        // The stored type decides the candidates, and the corrected one the series.
        let mut corrected_event = event.clone();
        TypeNaming::Corrected.apply(&mut corrected_event);
        let RouteMatch { route_ids, cache_key } = result;
        cache_key.clear();
        for part in [event.event_type(), corrected_event.event_type()] {
            cache_key.extend_from_slice(part);
            cache_key.push(event.is_admin().into());
        }
        cache_key.extend_from_slice(event.realm().unwrap_or_default());

        if let Some(entry) = self.cache.read().get(&cache_key[..]) {
            entry.select_routes(event, route_ids);
            return entry.series;
        }
        let series = counts.find_series(&corrected_event);
        let entry = CacheEntry { candidates: self.find_candidates(event, spool), series };
        entry.select_routes(event, route_ids);
        let mut cache = self.cache.write();
        if cache.len() >= MAX_CACHE_ENTRIES {
            cache.clear();
        }
        cache.insert(cache_key[..].into(), entry);
        series
    }

    fn find_candidates(&self, event: &Event, spool: &Spool) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for route in &self.routes {
            let prefilter_result = route.config.filter.prefilter(event);
            if prefilter_result != PrefilterResult::NoMatch {
                let store =
                    spool.route(&route.config.name).expect("the spool has a route before ingest sees it");
                candidates.push(Candidate { route: route.clone(), id: store.id, prefilter_result });
            }
        }
        candidates
    }
}

impl CacheEntry {
    fn select_routes(&self, event: &Event, route_ids: &mut Vec<RouteId>) {
        route_ids.clear();
        for Candidate { route, id, prefilter_result } in &self.candidates {
            let matches_filter =
                *prefilter_result == PrefilterResult::Match || route.config.filter.matches(event);
            if matches_filter && route.config.listens_to(event) {
                route_ids.push(*id);
            }
        }
    }
}

fn compute_route_needs(route: &RouteConfig) -> RouteNeeds {
    let templates = route.list_templates();
    let has_client_variable = templates
        .iter()
        .flat_map(|template| template.variables())
        .any(|variable| *variable == Variable::ClientId);
    let mut needs = RouteNeeds::EVENT;
    needs.set(
        RouteNeeds::CLIENT_LOOKUP,
        has_client_variable || route.filter.uses_client() || route.encoder.needs_client_name(),
    );
    needs.set(RouteNeeds::USER_LOOKUP, !route.include.is_empty());
    needs.set(RouteNeeds::IN_EVERY_REALM, route.conventions.listens_in_every_realm);
    needs
}
