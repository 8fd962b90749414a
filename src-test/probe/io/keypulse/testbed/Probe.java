package io.keypulse.testbed;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Map;
import java.util.UUID;
import org.keycloak.Config;
import org.keycloak.events.Event;
import org.keycloak.events.EventListenerProvider;
import org.keycloak.events.EventListenerProviderFactory;
import org.keycloak.events.EventType;
import org.keycloak.events.admin.AdminEvent;
import org.keycloak.models.AbstractKeycloakTransaction;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakSessionFactory;
import org.keycloak.models.KeycloakTransactionManager;

/**
 * A second listener inside Keycloak. It writes each event as Jackson does, and causes a fault when
 * it sees a group or role whose name asks for one.
 */
public final class Probe implements EventListenerProviderFactory {
  public static final String JACKSON_FILE = "jackson.ndjson";

  private static final ObjectMapper JACKSON = new ObjectMapper();

  @Override
  public String getId() {
    return "probe";
  }

  @Override
  public EventListenerProvider create(KeycloakSession session) {
    return new ProbeListener(session);
  }

  @Override
  public void init(Config.Scope scope) {}

  @Override
  public void postInit(KeycloakSessionFactory sessions) {}

  @Override
  public void close() {}

  private record ProbeListener(KeycloakSession session) implements EventListenerProvider {
    @Override
    public void onEvent(Event event) {
      writeEvent(event);
    }

    @Override
    public void onEvent(AdminEvent event, boolean includeRepresentation) {
      String representation = String.valueOf(event.getRepresentation());
      KeycloakTransactionManager manager = session.getTransactionManager();
      if (representation.contains("probe-halt")) {
        // After the prepare record is written, and before its commit marker.
        manager.enlist(new Participant(() -> Runtime.getRuntime().halt(9)));
      } else if (representation.contains("probe-fail-main")) {
        manager.enlist(new Participant(Probe::throwError));
      } else if (representation.contains("probe-emit-in-prepare")) {
        manager.enlistPrepare(new Participant(createEmitter(event, "probe-emit-in-prepare")));
      } else if (representation.contains("probe-emit-in-failing-prepare")) {
        manager.enlistPrepare(
            new Participant(createEmitter(event, "probe-emit-in-failing-prepare")));
        manager.enlistPrepare(new Participant(Probe::throwError));
      } else if (representation.contains("probe-emit-after-completion")) {
        manager.enlistAfterCompletion(
            new Participant(createEmitter(event, "probe-emit-after-completion")));
      } else if (representation.contains("probe-emit-after-rollback")) {
        manager.rollback();
        createEmitter(event, "probe-emit-after-rollback").run();
      } else if (representation.contains("probe-panic")
          || representation.contains("probe-recover")) {
        toggleInvalidHandle();
      }
      // Last, because it throws if Keycloak's home directory is read-only.
      writeEvent(event);
    }

    @Override
    public void close() {}

    /** Returns a task that passes a user event to Keypulse, as an extension might. */
    private Runnable createEmitter(AdminEvent cause, String scenario) {
      Event event = new Event();
      event.setId(UUID.randomUUID().toString());
      event.setTime(cause.getTime());
      event.setType(EventType.UPDATE_PROFILE);
      event.setRealmId(cause.getRealmId());
      event.setRealmName(cause.getRealmName());
      event.setDetails(Map.of("scenario", scenario));
      return () -> session.getProvider(EventListenerProvider.class, "keypulse").onEvent(event);
    }

    /** With a handle that names no engine, each call into Rust panics. */
    private void toggleInvalidHandle() {
      try {
        Object factory =
            session
                .getKeycloakSessionFactory()
                .getProviderFactory(EventListenerProvider.class, "keypulse");
        Method getter = factory.getClass().getDeclaredMethod("getEngine");
        getter.setAccessible(true);
        Object engine = getter.invoke(factory);
        Field handle = engine.getClass().getDeclaredField("handle");
        handle.setAccessible(true);
        handle.setInt(engine, handle.getInt(engine) ^ 1 << 20);
      } catch (ReflectiveOperationException e) {
        throw new IllegalStateException(e);
      }
    }

    private static synchronized void writeEvent(Object event) {
      try {
        Path file = Path.of(System.getProperty("kc.home.dir"), JACKSON_FILE);
        Files.writeString(
            file,
            JACKSON.writeValueAsString(event) + "\n",
            StandardOpenOption.CREATE,
            StandardOpenOption.APPEND);
      } catch (IOException e) {
        throw new IllegalStateException(e);
      }
    }
  }

  private static void throwError() {
    throw new IllegalStateException("The probe fails on purpose");
  }

  private static final class Participant extends AbstractKeycloakTransaction {
    private final Runnable onCommit;

    Participant(Runnable onCommit) {
      this.onCommit = onCommit;
    }

    @Override
    protected void commitImpl() {
      onCommit.run();
    }

    @Override
    protected void rollbackImpl() {}
  }
}
