package io.keypulse.listener;

import static io.keypulse.util.Log.LOG;

import io.keypulse.bridge.Engine;
import io.keypulse.bridge.EngineInfo;
import io.keypulse.bridge.NativeLoader;
import io.keypulse.util.Threads;
import java.time.Duration;
import org.keycloak.models.KeycloakSessionFactory;

/**
 * Does the JVM's work for a configuration, at start-up and after each reload: logs its routes and
 * warnings, supplies the secrets of internal clients, and reports realms that lack the listener.
 */
final class ConfigWatcher {
  private static final Duration POLL_INTERVAL = Duration.ofMillis(500);

  private final Engine engine;
  private final boolean hasGlobalListeners;
  private final InternalClients internalClients;
  private EngineInfo appliedInfo;

  /** Null until Keycloak's database has been migrated. */
  private KeycloakSessionFactory sessions;

  ConfigWatcher(Engine engine, boolean hasGlobalListeners) {
    this.engine = engine;
    this.hasGlobalListeners = hasGlobalListeners;
    this.internalClients = new InternalClients(engine);
    applyChanges();
  }

  void startPolling() {
    Threads.startPeriodic("keypulse-config", POLL_INTERVAL, engine::isRunning, this::applyChanges);
  }

  synchronized void onDatabaseReady(KeycloakSessionFactory sessionFactory) {
    sessions = sessionFactory;
    startDatabaseTasks();
  }

  private synchronized void applyChanges() {
    EngineInfo info = engine.getInfo();
    if (info != appliedInfo) {
      appliedInfo = info;
      logConfiguration(info);
      if (sessions != null) {
        startDatabaseTasks();
      }
    }
  }

  private void startDatabaseTasks() {
    KeycloakSessionFactory sessionFactory = sessions;
    internalClients.supplySecrets(sessionFactory);
    // With thousands of realms this is slow, and start-up must not wait for it.
    Threads.startDaemon(
        "keypulse-realms",
        () -> RealmReport.reportAllRealms(engine, sessionFactory, hasGlobalListeners));
  }

  private static void logConfiguration(EngineInfo info) {
    if (info.routes().isEmpty()) {
      LOG.warn("Keypulse has no route, and sends nothing. Set spi-events-listener--keypulse--url.");
    }
    info.routes()
        .forEach((name, summary) ->
            LOG.infof("Keypulse %s, route \"%s\": %s", NativeLoader.VERSION, name, summary));
    info.warnings().forEach(LOG::warn);
  }
}
