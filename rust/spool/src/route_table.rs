//! Changes the set of active routes while request threads write.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::context::SpoolContext;
use crate::journal::batch::RouteId;
use crate::layout::RETENTION_ROUTE;
use crate::options::WhenFull;
use crate::route::store::{RouteState, RouteStore};

pub(crate) fn set_routes(context: &SpoolContext, active_routes: &[(String, WhenFull)]) -> io::Result<()> {
    let names: Vec<_> = active_routes.iter().map(|(name, _)| name.as_str()).collect();
    if names.contains(&RETENTION_ROUTE) {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            format!("route name {RETENTION_ROUTE:?} is reserved"),
        ));
    }
    let _state_guard = context.state_files.lock();
    let routes = context.all_routes();
    if names.iter().any(|&name| routes.iter().all(|route| route.name != name)) {
        add_routes(context, &names)?;
    }
    apply_route_states(&context.all_routes(), active_routes);
    Ok(())
}

pub(crate) fn apply_route_states(routes: &[Arc<RouteStore>], active_routes: &[(String, WhenFull)]) {
    for route in routes {
        let state = match active_routes.iter().find(|(name, _)| *name == route.name) {
            Some(&(_, when_full)) => RouteState::Active(when_full),
            None => RouteState::Removed,
        };
        route.set_state(state);
    }
}

/// A store is published only once its id is durable, so no event can name the id earlier.
fn add_routes(context: &SpoolContext, names: &[&str]) -> io::Result<()> {
    context.journal.register_routes(names)?;
    let mut routes = context.all_routes().to_vec();
    for (index, name) in context.journal.identity().routes.iter().enumerate().skip(routes.len()) {
        let route = RouteStore::open(&context.journal, RouteId(index), name, None)?;
        route.queue.restore_progress(context.journal.log.end(), 0);
        tracing::debug!(route = %name, id = index, "Added a route to the spool");
        routes.push(Arc::new(route));
    }
    context.routes.store(Arc::new(routes));
    Ok(())
}
