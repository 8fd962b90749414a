package io.keypulse.unit;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.keypulse.testbed.Command;
import io.keypulse.testbed.EventSink;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.FakeTransactionManager;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Testbed;
import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.keycloak.events.Event;
import org.keycloak.events.EventListenerProvider;
import org.keycloak.models.RealmModel;
import org.keycloak.models.RealmProvider;

/** The listener while the configuration changes. */
class ReloadTest {
  private final EventSink sink = new EventSink();
  private final Path home = Testbed.createDirectory("home");
  private final Path configFile = home.resolve("keypulse.properties");
  private final String options = "config-file=" + configFile;
  private final Command command = Command.createIn(home, options);

  @AfterEach
  void closeSink() {
    sink.close();
  }

  @Test
  void reloadInvalidatesCachedMatches() {
    try (Node node = startNode(sink.getSettings() + "events=LOGOUT")) {
      node.commit(Events.createLogin("shop", "before"));
      reload(sink.getSettings() + "events=LOGIN");
      node.commit(Events.createLogin("shop", "after"));
      assertEquals(List.of("after"), awaitUserIds(node));
    }
  }

  @Test
  void firstRouteCanBeAddedAtRunTime() {
    try (Node node = startNode("")) {
      assertTrue(node.factory.getEngine().isRunning());
      node.commit(Events.createLogin("shop", "before"));
      reload(sink.getSettings());
      node.commit(Events.createLogin("shop", "after"));
      assertEquals(List.of("after"), awaitUserIds(node));
      node.awaitLog("route \"default\": ");
    }
  }

  /** Keycloak creates each listener and then calls each. The reload falls into every gap. */
  @ParameterizedTest
  @CsvSource({
    "false, keypulse keypulse-global",
    "false, keypulse-global keypulse",
    "true, keypulse keypulse-global",
    "true, keypulse-global keypulse",
    "false, kete keypulse-global keypulse"
  })
  void exactlyOneListenerHandlesAnEventAcrossReload(boolean allRealmsBefore, String listenerIds) {
    List<String> ids = List.of(listenerIds.split(" "));
    List<String> expected = new ArrayList<>();
    try (Node node = startNode(buildConfig(allRealmsBefore))) {
      for (int reloadStep = 1; reloadStep < 2 * ids.size(); reloadStep++) {
        reload(buildConfig(allRealmsBefore));
        node.factory.getEngine().getInfo();
        Event event = Events.createLogin("shop", "step " + reloadStep);
        expected.add(event.getUserId());
        FakeTransactionManager request = createRequest(ids);
        List<EventListenerProvider> listeners = new ArrayList<>();
        for (int step = 0; step < 2 * ids.size(); step++) {
          if (step == reloadStep) {
            reload(buildConfig(!allRealmsBefore));
            // As a concurrent request would.
            node.factory.getEngine().getInfo();
          }
          if (step < ids.size()) {
            listeners.add(node.factory.createListener(ids.get(step), request.session));
          } else {
            listeners.get(step - ids.size()).onEvent(event);
          }
        }
        request.closeSession();
      }
      assertEquals(expected, awaitUserIds(node));
    }
  }

  @Test
  void openSessionOfUnlistedRealmFollowsAllRealms() {
    try (Node node = startNode(buildConfig(false))) {
      FakeTransactionManager request = createRequest(List.of());
      EventListenerProvider listener =
          node.factory.createListener("keypulse-global", request.session);
      listener.onEvent(Events.createLogin("shop", "before"));
      reload(buildConfig(true));
      listener.onEvent(Events.createLogin("shop", "after"));
      request.closeSession();
      assertEquals(List.of("after"), awaitUserIds(node));
    }
  }

  private String buildConfig(boolean allRealms) {
    return sink.getSettings() + "all-realms=" + allRealms;
  }

  private Node startNode(String config) {
    Testbed.callUnchecked(() -> Files.writeString(configFile, config));
    return new Node(home, options);
  }

  /** Replaces the file atomically, since the engine also watches it. */
  private void reload(String config) {
    Path newFile = Testbed.createFile("keypulse.properties", config);
    Testbed.callUnchecked(() -> Files.move(newFile, configFile, StandardCopyOption.ATOMIC_MOVE));
    command.run("reload").assertSuccess();
  }

  private List<String> awaitUserIds(Node node) {
    node.commit(Events.createLogin("shop", "last"));
    return sink.awaitLabelsBefore("last", body -> body.get("userId").asText());
  }

  private static FakeTransactionManager createRequest(List<String> listedIds) {
    Supplier<Stream<String>> getListeners = listedIds::stream;
    RealmModel realm = createStub(RealmModel.class, getListeners);
    FakeTransactionManager request = new FakeTransactionManager();
    request.realms = createStub(RealmProvider.class, () -> realm);
    return request;
  }

  /** Every method of the stub returns the result of {@code getResult}. */
  private static <T> T createStub(Class<T> type, Supplier<?> getResult) {
    return type.cast(
        Proxy.newProxyInstance(
            type.getClassLoader(),
            new Class<?>[] {type},
            (proxy, method, arguments) -> getResult.get()));
  }
}
