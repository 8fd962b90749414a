//! The spool and the routes of one slot, as the admin operations see them.

use std::sync::Arc;

use keypulse_event::Event;
use keypulse_event::include::Include;
use keypulse_formats::{Encoder, EncoderInput, JsonEncoder};
use keypulse_spool::{RouteStore, Spool};

use super::error::AdminError;
use crate::delivery::WorkerContext;
use crate::route::{RecordError, ResolveBuffers, RoutedEvent};
use crate::topology::Topology;

pub(super) struct SlotView {
    pub spool: Arc<Spool>,
    pub topology: Arc<Topology>,
}

impl SlotView {
    /// The route may be one that is no longer configured.
    pub fn find_store(&self, name: &str) -> Result<Arc<RouteStore>, AdminError> {
        self.spool.route(name).ok_or_else(|| {
            AdminError::unknown_route(name, self.spool.routes().iter().map(|store| &store.name))
        })
    }

    pub fn find_configured_route(&self, name: &str) -> Result<Arc<WorkerContext>, AdminError> {
        self.find_store(name)?;
        self.topology.find_context(name).ok_or_else(|| AdminError::RemovedRoute { name: name.into() })
    }
}

/// In Keycloak's own JSON form, with no more personal data than the route would send if it is configured.
pub(super) fn format_event(context: Option<&WorkerContext>, snapshot: &[u8]) -> Result<String, RecordError> {
    let mut json = Vec::new();
    match context {
        Some(WorkerContext { route, target, .. }) => {
            let mut buffers = ResolveBuffers::default();
            RoutedEvent::resolve(&route.config, target, snapshot, &mut buffers)?
                .encode_body(&JsonEncoder, &mut json)?;
        }
        None => {
            let input =
                EncoderInput { event: &Event::parse(snapshot)?, realm: None, include: &Include::default() };
            JsonEncoder.encode(&input, &mut json)?;
        }
    }
    Ok(String::from_utf8_lossy(&json).into_owned())
}
