package io.keypulse.listener;

import static io.keypulse.util.Log.LOG;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.bridge.Engine;
import io.keypulse.bridge.EngineInfo;
import io.keypulse.bridge.EngineInput;
import io.keypulse.bridge.EventTypes;
import io.keypulse.bridge.NativeLoader;
import io.keypulse.bridge.StartupException;
import io.keypulse.listener.ListenerContext.Routing;
import io.keypulse.metrics.MetricsPublisher;
import io.keypulse.util.Log;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.eclipse.microprofile.config.Config;
import org.eclipse.microprofile.config.ConfigProvider;
import org.keycloak.Config.Scope;
import org.keycloak.events.EventListenerProvider;
import org.keycloak.events.EventListenerProviderFactory;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakSessionFactory;
import org.keycloak.models.RealmModel;
import org.keycloak.models.UserModel;
import org.keycloak.models.utils.PostMigrationEvent;
import org.keycloak.provider.InvalidationHandler;
import org.keycloak.provider.ProviderConfigProperty;
import org.keycloak.provider.ProviderEvent;
import org.keycloak.provider.ServerInfoAwareProviderFactory;

/**
 * The provider {@code keypulse}. No native code is loaded before {@code init}, which {@code kc.sh
 * build} does not call.
 */
public final class KeypulseFactory
    implements EventListenerProviderFactory, ServerInfoAwareProviderFactory, InvalidationHandler {
  private volatile ListenerContext context;

  /** Null in a command such as {@code kc.sh export}. */
  private ConfigWatcher configWatcher;

  @Override
  public String getId() {
    return ListenerMode.MAIN_ID;
  }

  /** The filters can be validated only when all event types are known. */
  @Override
  public void init(Scope scope) {
    if (!EventTypes.isExtensible()) {
      initOnce();
    }
  }

  @Override
  public void postInit(KeycloakSessionFactory sessions) {
    initOnce();
    sessions.register(event -> onProviderEvent(event, sessions));
  }

  /** Configures the engine, and in a server starts it. */
  public void init(EngineInput input, boolean isTracing) {
    try {
      Engine engine = new Engine(input);
      // A command such as "export" opens no spool unless it has an event.
      if (input.isServer()) {
        configWatcher = new ConfigWatcher(engine, input.hasGlobalListeners());
        EngineInfo info = engine.getInfo();
        if (!info.routes().isEmpty() || info.hasSpool() || info.isReloadable()) {
          engine.start();
        }
        if (info.isReloadable()) {
          configWatcher.startPolling();
        }
      }
      context = new ListenerContext(engine, isTracing, input.hasGlobalListeners());
    } catch (StartupException error) {
      throw new StartupException("Keypulse cannot start: " + error.getMessage());
    }
  }

  @Override
  public EventListenerProvider create(KeycloakSession session) {
    return createListener(ListenerMode.MAIN_ID, session);
  }

  public EventListenerProvider createListener(String listenerId, KeycloakSession session) {
    if (context == null) {
      // Another provider emits an event from its postInit, which has run before ours.
      initOnce();
    }
    ListenerMode mode = ListenerMode.select(listenerId, context, session);
    return mode == ListenerMode.INACTIVE
        ? KeypulseListener.INACTIVE
        : new KeypulseListener(context, session, mode);
  }

  @Override
  public void invalidate(KeycloakSession session, InvalidableObjectType type, Object... ids) {
    RollbackGuard.handleInvalidation(session, type, ids);
  }

  @Override
  public void close() {
    try {
      if (context != null) {
        getEngine().stop();
      }
    } catch (Throwable error) {
      LOG.error("Keypulse did not stop cleanly; undelivered events remain in the spool", error);
    }
  }

  @Override
  public Map<String, String> getOperationalInfo() {
    Map<String, String> info = new LinkedHashMap<>(Map.of("version", NativeLoader.VERSION));
    getEngine().getInfo().routes().forEach((name, summary) -> info.put("route " + name, summary));
    return info;
  }

  @Override
  public List<ProviderConfigProperty> getConfigMetadata() {
    List<ProviderConfigProperty> properties = new ArrayList<>();
    for (JsonNode option : Engine.getOptionMetadata()) {
      String key = option.get("key").asText();
      properties.add(
          new ProviderConfigProperty(
              key,
              key,
              option.get("help").asText(),
              ProviderConfigProperty.STRING_TYPE,
              option.get("default").asText(),
              option.get("secret").asBoolean()));
    }
    return properties;
  }

  public Engine getEngine() {
    return context.engine;
  }

  private synchronized void initOnce() {
    if (context != null) {
      return;
    }
    Config config = ConfigProvider.getConfig();
    EngineInput input =
        EngineInput.of(
            EngineInput.getKeycloakHome(), EngineInput.readOptions(config), System.getenv());
    init(input, isEnabled(config, "kc.tracing-enabled"));
    if (isEnabled(config, "kc.metrics-enabled") && getEngine().isRunning()) {
      MetricsPublisher.start(getEngine());
    }
  }

  private static boolean isEnabled(Config config, String key) {
    return config.getOptionalValue(key, Boolean.class).orElse(false);
  }

  private void onProviderEvent(ProviderEvent event, KeycloakSessionFactory sessions) {
    try {
      if (event instanceof UserModel.UserPreRemovedEvent removal) {
        onUserRemoval(removal);
      } else if (event instanceof RealmModel.RealmPostCreateEvent creation
          && !context.hasGlobalListeners) {
        RealmReport.reportKeteRoutes(getEngine(), List.of(creation.getCreatedRealm()));
      } else if (event instanceof PostMigrationEvent && configWatcher != null) {
        configWatcher.onDatabaseReady(sessions);
      }
    } catch (Throwable error) {
      Log.reportInternalError("cannot handle " + event.getClass().getName(), error);
    }
  }

  private void onUserRemoval(UserModel.UserPreRemovedEvent removal) {
    Routing routing = context.getRouting();
    String realm = removal.getRealm().getName();
    int match =
        routing.adminEvents().getMatch(realm, "USER_DELETE")
            | routing.userEvents().getMatch(realm, "DELETE_ACCOUNT");
    if ((match & RouteMatchCache.NEEDS_USER) != 0) {
      Lookups lookups = new Lookups(removal.getKeycloakSession(), true);
      lookups.cacheRemovedUser(removal.getUser(), routing.info().userFields());
    }
  }
}
