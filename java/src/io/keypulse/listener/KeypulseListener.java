package io.keypulse.listener;

import io.keypulse.bridge.EngineInfo;
import io.keypulse.bridge.SnapshotWriter;
import io.keypulse.listener.ListenerContext.Routing;
import org.keycloak.events.Event;
import org.keycloak.events.EventListenerProvider;
import org.keycloak.events.EventType;
import org.keycloak.events.admin.AdminEvent;
import org.keycloak.models.KeycloakSession;

/** Matches an event against the routes, captures it, and passes it to its transaction. */
final class KeypulseListener implements EventListenerProvider {
  static final KeypulseListener INACTIVE = new KeypulseListener(null, null, ListenerMode.INACTIVE);

  private static final String TOKEN_REQUEST_HEADER = "X-Keypulse-Token-Request";

  private final ListenerContext context;
  private final KeycloakSession session;
  private final ListenerMode mode;

  KeypulseListener(ListenerContext context, KeycloakSession session, ListenerMode mode) {
    this.context = context;
    this.session = session;
    this.mode = mode;
  }

  @Override
  public void onEvent(Event event) {
    if (mode == ListenerMode.INACTIVE) {
      return;
    }
    try {
      handleUserEvent(event);
    } catch (Throwable error) {
      reportLoss(error);
    }
  }

  @Override
  public void onEvent(AdminEvent event, boolean includeRepresentation) {
    if (mode == ListenerMode.INACTIVE) {
      return;
    }
    try {
      handleAdminEvent(event, includeRepresentation);
    } catch (Throwable error) {
      reportLoss(error);
    }
  }

  @Override
  public void close() {}

  private void handleUserEvent(Event event) {
    Routing routing = context.getRouting();
    EngineInfo info = routing.info();
    if (isIdleFallback(info)) {
      return;
    }
    String realm = getRealmKey(event.getRealmName(), event.getRealmId());
    int match = routing.userEvents().getMatch(realm, CapturedEvent.getTypeName(event));
    if (match == 0 || isOwnTokenRequest(event, info)) {
      return;
    }
    CapturedEvent capture = new CapturedEvent(event);
    boolean hasFailed = isFailure(event.getError());
    Lookups lookups = new Lookups(session, !hasFailed);
    if (!applyRealmScope(capture, match, event.getRealmId(), info, lookups)) {
      return;
    }
    if ((match & RouteMatchCache.NEEDS_CLIENT) != 0 && hasFailed && lookups.clientExists(event)) {
      capture.flags |= SnapshotWriter.CLIENT_EXISTS;
    }
    UserReferences.resolve(event, capture, lookups);
    if ((match & RouteMatchCache.NEEDS_USER) != 0) {
      String userId = UserReferences.getSubjectUserId(event, capture);
      capture.user = lookups.findUserFields(event.getRealmId(), userId, info.userFields());
    }
    submitEvent(capture, hasFailed);
  }

  private void handleAdminEvent(AdminEvent event, boolean includeRepresentation) {
    Routing routing = context.getRouting();
    EngineInfo info = routing.info();
    if (isIdleFallback(info)) {
      return;
    }
    String realm = getRealmKey(event.getRealmName(), event.getRealmId());
    int match = routing.adminEvents().getMatch(realm, CapturedEvent.getTypeName(event));
    if (match == 0) {
      return;
    }
    boolean matchesKeteRoute = (match & RouteMatchCache.MATCHES_KETE_ROUTE) != 0;
    CapturedEvent capture = new CapturedEvent(event, includeRepresentation || matchesKeteRoute);
    boolean hasFailed = isFailure(event.getError());
    Lookups lookups = new Lookups(session, !hasFailed);
    if (!applyRealmScope(capture, match, event.getRealmId(), info, lookups)) {
      return;
    }
    if (includeRepresentation) {
      capture.flags |= SnapshotWriter.INCLUDE_REPRESENTATION;
    }
    if ((match & RouteMatchCache.NEEDS_CLIENT) != 0) {
      capture.clientName = lookups.findClientName(event.getAuthDetails());
    }
    UserReferences.resolve(event, capture, lookups);
    if ((match & RouteMatchCache.NEEDS_USER) != 0) {
      String userId = UserReferences.getSubjectUserId(event, capture);
      capture.user = lookups.findUserFields(event.getRealmId(), userId, info.userFields());
    }
    submitEvent(capture, hasFailed);
  }

  private boolean isIdleFallback(EngineInfo info) {
    return mode == ListenerMode.UNLISTED_REALM && !ListenerMode.coversUnlistedRealms(info);
  }

  /**
   * Returns whether this listener handles the event. If only KETE routes apply in the realm, sets
   * the flag that says so.
   */
  private boolean applyRealmScope(
      CapturedEvent capture, int match, String realmId, EngineInfo info, Lookups lookups) {
    boolean ownRoutesApply =
        switch (mode) {
          case ALL_REALMS ->
              info.allRealms()
                  || info.hasKeteRoutes() && !info.hasOwnRoutes()
                  || lookups.listsMainListener(realmId);
          case UNLISTED_REALM -> info.allRealms() && context.hasGlobalListeners;
          default -> true;
        };
    if (mode == ListenerMode.UNLISTED_REALM && lookups.listsMainListener(realmId)) {
      return false;
    } else if (ownRoutesApply) {
      return true;
    }
    capture.flags |= SnapshotWriter.REALM_NOT_ENABLED;
    return (match & RouteMatchCache.MATCHES_KETE_ROUTE) != 0;
  }

  private void submitEvent(CapturedEvent capture, boolean hasFailed) {
    if (context.isTracing) {
      capture.traceParent = Tracing.getTraceParent();
    }
    if (hasFailed) {
      PendingEvents.publish(context.engine, capture);
    } else {
      PendingEvents.add(context.engine, session, capture);
    }
  }

  /** An idle fallback sees events that the primary listener counts. */
  private void reportLoss(Throwable error) {
    context.engine.reportLostEvents(isIdleFallback(context.engine.getCachedInfo()) ? 0 : 1, error);
  }

  /**
   * Otherwise a route whose authentication fails would emit an event with each delivery attempt.
   */
  private boolean isOwnTokenRequest(Event event, EngineInfo info) {
    EventType type = event.getType();
    return (type == EventType.CLIENT_LOGIN || type == EventType.CLIENT_LOGIN_ERROR)
        && info.oauthClients().contains(event.getClientId())
        && info.oauthMarker()
            .equals(new Lookups(session, false).getRequestHeader(TOKEN_REQUEST_HEADER));
  }

  /** The Rust event model has the same definition. */
  private static boolean isFailure(String error) {
    return error != null && !error.isBlank();
  }

  private static String getRealmKey(String name, String id) {
    return name != null ? name : id;
  }
}
