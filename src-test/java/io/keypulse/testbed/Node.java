package io.keypulse.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.bridge.EngineInput;
import io.keypulse.listener.KeypulseFactory;
import java.nio.file.Path;
import java.text.MessageFormat;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Consumer;
import java.util.logging.Handler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.stream.Collectors;
import org.keycloak.events.Event;
import org.keycloak.events.EventListenerProvider;
import org.keycloak.events.admin.AdminEvent;

/** The real provider in this JVM, with no Keycloak around it. */
public final class Node implements AutoCloseable {
  private static final Logger LOGGER = Logger.getLogger("io.keypulse");

  public final Path home;
  public final KeypulseFactory factory = new KeypulseFactory();

  private final Queue<String> lines = new ConcurrentLinkedQueue<>();
  private final Handler handler =
      new Handler() {
        @Override
        public void publish(LogRecord line) {
          Object[] values = line.getParameters();
          lines.add(
              line.getLevel()
                  + " "
                  + (values == null
                      ? line.getMessage()
                      : MessageFormat.format(line.getMessage(), values)));
        }

        @Override
        public void flush() {}

        @Override
        public void close() {}
      };

  /**
   * Settings are lines of {@code key=value}. KETE's go into the environment, and ours are Keycloak
   * options.
   */
  public Node(String settings) {
    this(Testbed.createDirectory("node"), settings);
  }

  public Node(Path home, String settings) {
    this.home = home;
    Map<Boolean, List<String[]>> isKete =
        settings
            .lines()
            .filter(line -> line.contains("=") && !line.startsWith("#"))
            .map(line -> line.replace("spi-events-listener--keypulse--", "").split("=", 2))
            .collect(Collectors.partitioningBy(pair -> pair[0].startsWith("kete.")));
    List<EngineInput.Option> options =
        isKete.get(false).stream()
            .map(pair ->
                new EngineInput.Option("kc.spi-events-listener--keypulse--" + pair[0], pair[1]))
            .toList();
    Map<String, String> environment =
        isKete.get(true).stream()
            .collect(
                Collectors.toMap(
                    pair -> pair[0], pair -> pair[1].replace("\\n", "\n"), (old, later) -> later));
    LOGGER.setUseParentHandlers(false);
    LOGGER.addHandler(handler);
    try {
      factory.init(EngineInput.of(home, options, environment), false);
    } catch (RuntimeException rejection) {
      LOGGER.removeHandler(handler);
      throw rejection;
    }
  }

  /** One transaction. */
  public void commit(Object... events) {
    runRequest(listener -> List.of(events).forEach(event -> sendEvent(listener, event)));
  }

  /** A transaction for each. */
  public void commitEach(List<?> events) {
    events.forEach(this::commit);
  }

  public void runRequest(Consumer<EventListenerProvider> work) {
    FakeTransactionManager request = new FakeTransactionManager();
    // Keycloak calls every listener of a realm.
    work.accept(factory.create(request.session));
    work.accept(factory.createListener("keypulse-global", request.session));
    request.closeSession();
  }

  public static void sendEvent(EventListenerProvider listener, Object event) {
    if (event instanceof AdminEvent admin) {
      listener.onEvent(admin, true);
    } else {
      listener.onEvent((Event) event);
    }
  }

  public JsonNode getRouteStatus(String name) {
    for (JsonNode route : factory.getEngine().getStatus(false).get("routes")) {
      if (route.get("name").asText().equals(name)) {
        return route;
      }
    }
    throw new AssertionError("No route " + name);
  }

  public long getUsedBytes() {
    return factory.getEngine().getStatus(false).get("usedBytes").asLong();
  }

  public long getDeliveredCount() {
    return getRouteStatus("default").get("delivered").asLong();
  }

  public void awaitDelivered(long count) {
    awaitCounter("default", "delivered", count);
  }

  public void awaitCounter(String route, String counter, long count) {
    try {
      Testbed.waitUntil(counter, () -> getRouteStatus(route).get(counter).asLong() >= count);
    } catch (AssertionError e) {
      throw new AssertionError(
          counter + " stays under " + count + ": " + getRouteStatus(route) + "\n" + getLog(), e);
    }
  }

  /** Waits until the route is failing with an error of this kind, and returns the error's cause. */
  public String waitForError(String route, String kind) {
    try {
      Testbed.waitUntil(
          kind, () -> getRouteStatus(route).at("/lastError/kind").asText().equals(kind));
    } catch (AssertionError e) {
      throw new AssertionError(
          "No error of kind " + kind + ": " + getRouteStatus(route) + "\n" + getLog(), e);
    }
    return getRouteStatus(route).at("/lastError/cause").asText();
  }

  public String getLog() {
    return String.join("\n", lines);
  }

  public void awaitLog(String text) {
    awaitLog(text, Testbed.TIMEOUT);
  }

  /** For a timeout that is set below its default, which is no less than ten seconds. */
  public void awaitTimeout(String text) {
    awaitLog(text, Duration.ofSeconds(9));
  }

  private void awaitLog(String text, Duration timeout) {
    try {
      Testbed.waitUntil(text, timeout, () -> getLog().contains(text));
    } catch (AssertionError e) {
      throw new AssertionError("The log lacks \"" + text + "\":\n" + getLog(), e);
    }
  }

  public Path getSpoolDirectory() {
    return home.resolve("data/keypulse");
  }

  /** Ends at once, as a killed process would, but for what the last sync has not saved. */
  public void simulateCrash() {
    factory.getEngine().release();
    LOGGER.removeHandler(handler);
  }

  @Override
  public void close() {
    factory.close();
    simulateCrash();
  }
}
