package io.keypulse.listener;

import static io.keypulse.util.Log.LOG;

import io.keypulse.bridge.Engine;
import io.keypulse.bridge.EngineInfo;
import java.util.List;
import java.util.function.Predicate;
import org.keycloak.models.KeycloakSessionFactory;
import org.keycloak.models.RealmModel;
import org.keycloak.models.utils.KeycloakModelUtils;

/** Logs the realms that match a route but do not list the listener. */
final class RealmReport {
  private static final int NAMES_PER_LINE = 100;

  private RealmReport() {}

  static void reportAllRealms(
      Engine engine, KeycloakSessionFactory sessions, boolean hasGlobalListeners) {
    EngineInfo info = engine.getInfo();
    boolean checksOwnRoutes = info.hasOwnRoutes() && !info.allRealms();
    boolean checksKeteRoutes = info.hasKeteRoutes() && !hasGlobalListeners;
    if (!checksOwnRoutes && !checksKeteRoutes) {
      return;
    }
    KeycloakModelUtils.runJobInTransaction(
        sessions,
        session -> {
          List<RealmModel> realms = session.realms().getRealmsStream().toList();
          if (checksOwnRoutes) {
            logMissingListener(
                realms,
                realm -> engine.hasOwnRouteFor(realm.getName()),
                ", or set all-realms=true");
          }
          if (checksKeteRoutes) {
            reportKeteRoutes(engine, realms);
          }
        });
  }

  /** Only Keycloak 26.0 needs this: it has no listeners for all realms. */
  static void reportKeteRoutes(Engine engine, List<RealmModel> realms) {
    logMissingListener(
        realms,
        realm ->
            engine.hasKeteRouteFor(realm.getName())
                && !Lookups.hasListener(realm, ListenerMode.KETE_ID),
        "");
  }

  private static void logMissingListener(
      List<RealmModel> realms, Predicate<RealmModel> matchesRoute, String alternative) {
    List<String> names =
        realms.stream()
            .filter(realm ->
                !Lookups.hasListener(realm, ListenerMode.MAIN_ID) && matchesRoute.test(realm))
            .map(realm -> realm.getName().replaceAll("\\p{Cc}", " "))
            .sorted()
            .toList();
    for (int first = 0; first < names.size(); first += NAMES_PER_LINE) {
      LOG.warnf(
          "These realms do not have the listener, so none of their events go out: %s."
              + " Add \"keypulse\" under Realm settings > Events > Event listeners%s.",
          String.join(", ", names.subList(first, Math.min(names.size(), first + NAMES_PER_LINE))),
          alternative);
    }
  }
}
