package io.keypulse.listener;

import org.keycloak.Config;
import org.keycloak.events.EventListenerProvider;
import org.keycloak.events.EventListenerProviderFactory;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakSessionFactory;

/** Another listener id for the engine of {@link KeypulseFactory}. */
public abstract class AliasListenerFactory implements EventListenerProviderFactory {
  /** KETE has written this id into its realms. */
  public static final class Kete extends AliasListenerFactory {
    @Override
    public String getId() {
      return ListenerMode.KETE_ID;
    }
  }

  /**
   * Listens in every realm. No realm may list a global listener, so {@code keypulse} cannot be one
   * itself.
   */
  public static final class Global extends AliasListenerFactory {

    @Override
    public String getId() {
      return ListenerMode.GLOBAL_ID;
    }

    @Override
    public boolean isGlobal() {
      return true;
    }
  }

  AliasListenerFactory() {}

  @Override
  public EventListenerProvider create(KeycloakSession session) {
    var mainFactory =
        session
            .getKeycloakSessionFactory()
            .getProviderFactory(EventListenerProvider.class, ListenerMode.MAIN_ID);
    // Operators can disable a provider, and an exception here would fail every login.
    return mainFactory instanceof KeypulseFactory factory
        ? factory.createListener(getId(), session)
        : KeypulseListener.INACTIVE;
  }

  @Override
  public void init(Config.Scope scope) {}

  @Override
  public void postInit(KeycloakSessionFactory sessions) {}

  @Override
  public void close() {}
}
