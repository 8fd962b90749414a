package io.keypulse.listener;

import io.keypulse.bridge.Engine;
import io.keypulse.bridge.SnapshotWriter;
import io.keypulse.bridge.SnapshotWriter.Field;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Caches the route match for each realm and event type. The bits are those of {@code intake.rs}.
 */
final class RouteMatchCache {
  static final int NEEDS_CLIENT = 1 << 1;
  static final int NEEDS_USER = 1 << 2;

  /** A KETE route matches. It applies in every realm, and needs the representation. */
  static final int MATCHES_KETE_ROUTE = 1 << 3;

  private static final int MAX_REALMS = 10_000;

  private final Engine engine;
  private final int flags;

  /** The match for every event if no route has a filter, and otherwise 0. */
  private final int unfilteredMatch;

  private final Map<String, Map<String, Integer>> byRealm = new ConcurrentHashMap<>();

  /** {@code flags} is {@link SnapshotWriter#ADMIN} for admin events, and otherwise 0. */
  RouteMatchCache(Engine engine, int flags) {
    this.engine = engine;
    this.flags = flags;
    unfilteredMatch = engine.getInfo().hasFilters() ? 0 : queryEngine(null, null);
  }

  /** Returns 0 if no route matches. */
  int getMatch(String realm, String type) {
    if (unfilteredMatch != 0) {
      return unfilteredMatch;
    } else if (realm == null || type == null) {
      return queryEngine(realm, type);
    }
    Map<String, Integer> byType = byRealm.get(realm);
    if (byType == null) {
      if (byRealm.size() >= MAX_REALMS) {
        byRealm.clear();
      }
      byType = byRealm.computeIfAbsent(realm, unknown -> new ConcurrentHashMap<>());
    }
    Integer known = byType.get(type);
    return known != null
        ? known
        : byType.computeIfAbsent(type, unknown -> queryEngine(realm, type));
  }

  private int queryEngine(String realm, String type) {
    return engine.matchRoutes(
        new SnapshotWriter()
            .beginEvent(flags, 0)
            .writeText(Field.REALM_NAME, realm)
            .writeText(Field.TYPE, type)
            .endEvent());
  }
}
