package io.keypulse.listener;

import io.keypulse.bridge.EngineInfo;
import org.keycloak.models.KeycloakSession;

/**
 * Which events a listener handles. Keycloak may call up to three of our listener ids for an event,
 * and exactly one must handle it.
 *
 * <p>A session has one <em>primary</em> id: {@code keypulse-global} if some route applies in all
 * realms, and otherwise {@code keypulse}. That choice holds for the whole session, so a reload
 * between two {@code create} or {@code onEvent} calls neither duplicates nor loses an event.
 */
enum ListenerMode {
  /** {@code keypulse} as the primary id. Keycloak calls it only in realms that list it. */
  LISTED_REALM,
  /** {@code keypulse-global} as the primary id. */
  ALL_REALMS,
  /**
   * Another id while {@code keypulse} is primary, for the realms that do not list {@code keypulse}:
   * {@code kete} on Keycloak 26.0, or {@code keypulse-global} after a reload.
   */
  UNLISTED_REALM,
  INACTIVE;

  static final String MAIN_ID = "keypulse";
  static final String GLOBAL_ID = "keypulse-global";
  static final String KETE_ID = "kete";

  private static final String ATTRIBUTE = ListenerMode.class.getName();

  static ListenerMode select(String listenerId, ListenerContext context, KeycloakSession session) {
    EngineInfo info = context.engine.getCachedInfo();
    if (context.hasGlobalListeners && isGlobalPrimary(info, session)) {
      return listenerId.equals(GLOBAL_ID) ? ALL_REALMS : INACTIVE;
    } else if (listenerId.equals(MAIN_ID)) {
      return LISTED_REALM;
    }
    String fallbackId = context.hasGlobalListeners ? GLOBAL_ID : KETE_ID;
    boolean mayNeedFallback = info.isReloadable() || info.hasKeteRoutes();
    return listenerId.equals(fallbackId) && mayNeedFallback ? UNLISTED_REALM : INACTIVE;
  }

  /** Whether some route applies in realms that do not list {@code keypulse}. */
  static boolean coversUnlistedRealms(EngineInfo info) {
    return info.allRealms() || info.hasKeteRoutes();
  }

  private static boolean isGlobalPrimary(EngineInfo info, KeycloakSession session) {
    if (!info.isReloadable()) {
      return coversUnlistedRealms(info);
    } else if (session.getAttribute(ATTRIBUTE) instanceof Boolean selected) {
      return selected;
    }
    boolean isGlobal = coversUnlistedRealms(info);
    session.setAttribute(ATTRIBUTE, isGlobal);
    return isGlobal;
  }
}
