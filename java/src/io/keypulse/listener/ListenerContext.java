package io.keypulse.listener;

import io.keypulse.bridge.Engine;
import io.keypulse.bridge.EngineInfo;
import io.keypulse.bridge.SnapshotWriter;

/** The state that all listeners of one Keycloak process share. */
final class ListenerContext {
  /** One generation of the configuration, with the caches that are valid for it. */
  record Routing(EngineInfo info, RouteMatchCache userEvents, RouteMatchCache adminEvents) {}

  final Engine engine;
  final boolean isTracing;

  /** False on Keycloak 26.0, which calls only the listeners that a realm lists. */
  final boolean hasGlobalListeners;

  private volatile Routing routing;

  ListenerContext(Engine engine, boolean isTracing, boolean hasGlobalListeners) {
    this.engine = engine;
    this.isTracing = isTracing;
    this.hasGlobalListeners = hasGlobalListeners;
  }

  /** The result reflects every reload that has returned before this call. */
  Routing getRouting() {
    EngineInfo info = engine.getInfo();
    Routing current = routing;
    if (current == null || current.info() != info) {
      RouteMatchCache userEvents = new RouteMatchCache(engine, 0);
      RouteMatchCache adminEvents = new RouteMatchCache(engine, SnapshotWriter.ADMIN);
      current = new Routing(info, userEvents, adminEvents);
      routing = current;
    }
    return current;
  }
}
