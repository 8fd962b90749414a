package io.keypulse.unit;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.bridge.Native;
import io.keypulse.bridge.SnapshotWriter;
import io.keypulse.listener.AliasListenerFactory;
import io.keypulse.listener.KeypulseFactory;
import io.keypulse.testbed.EventSink;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.FakeTransactionManager;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Testbed;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.keycloak.events.Event;
import org.keycloak.events.EventListenerProvider;
import org.keycloak.events.EventType;
import org.keycloak.events.admin.AdminEvent;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakSessionFactory;

/** Edge cases of the listener that are hard to produce in a real Keycloak. */
class ListenerTest {
  private static final List<String> PIECES =
      List.of("a", "\0", "\"", "\\", "/", "\n", "\u007f", "é", "名", "😀", "\u2028", " ");

  private final EventSink sink = new EventSink();

  @AfterEach
  void closeSink() {
    sink.close();
  }

  private Node createNode(String settings) {
    return new Node(sink.getSettings() + settings);
  }

  private List<JsonNode> awaitBodies(int count) {
    return sink.awaitCalls(count).stream().map(call -> Testbed.parseJson(call.body())).toList();
  }

  private List<String> awaitUserIds(int count) {
    return awaitBodies(count).stream().map(body -> body.get("userId").asText()).toList();
  }

  private static Event createLogin(String user) {
    return Events.createLogin("shop", user);
  }

  private static String createRandomText(Random random) {
    return random.nextInt(5) == 0
        ? null
        : random
            .ints(random.nextInt(40), 0, PIECES.size())
            .mapToObj(PIECES::get)
            .collect(Collectors.joining());
  }

  @Test
  void bodyEqualsJacksonOutput() throws Exception {
    Random random = new Random(1);
    List<Object> events = new ArrayList<>();
    for (int i = 0; i < 500; i++) {
      Map<String, String> details = random.nextInt(4) == 0 ? null : new HashMap<>();
      for (int more = random.nextInt(4); details != null && more > 0; more--) {
        details.put("name" + createRandomText(random), createRandomText(random));
      }
      Event event = Events.createLogin(createRandomText(random), createRandomText(random));
      event.setClientId(createRandomText(random));
      event.setIpAddress(createRandomText(random));
      event.setDetails(details);
      AdminEvent admin = Events.createUserCreation(createRandomText(random), "u");
      admin.setResourcePath(createRandomText(random));
      admin.setRepresentation(
          random.nextBoolean() ? null : Testbed.JSON.writeValueAsString(details));
      admin.setResourceTypeAsString(random.nextBoolean() ? "USER" : "OF_AN_EXTENSION");
      admin.setAuthDetails(random.nextBoolean() ? null : admin.getAuthDetails());
      admin.setDetails(details);
      events.addAll(List.of(event, admin));
    }
    try (Node node = createNode("")) {
      node.commit(events.toArray());
      var messages = sink.awaitCalls(events.size());
      for (int i = 0; i < events.size(); i += 2) {
        assertEquals(
            new String(Testbed.JSON.writeValueAsBytes(events.get(i)), UTF_8),
            new String(messages.get(i).body(), UTF_8));
        // Jackson finds an admin event's last two fields by reflection, in either order.
        assertEquals(
            Testbed.JSON.valueToTree(events.get(i + 1)),
            Testbed.parseJson(messages.get(i + 1).body()));
      }
    }
  }

  @Test
  void loneSurrogatesArriveAsValidJson() {
    try (Node node = createNode("")) {
      node.commit(createLogin("a\ud83db\ude00😀"));
      assertEquals(List.of("a?b?😀"), awaitUserIds(1));
    }
  }

  @Test
  void reusedEventObjectAndSeveralListenersKeepTheirOrder() {
    try (Node node = createNode("")) {
      FakeTransactionManager request = new FakeTransactionManager();
      Event event = createLogin("first");
      node.factory.create(request.session).onEvent(event);
      event.setUserId("second");
      node.factory.create(request.session).onEvent(event);
      request.closeSession();
      assertEquals(List.of("first", "second"), awaitUserIds(2));
    }
  }

  @Test
  void rollbackDiscardsAllButErrorEvents() {
    try (Node node = createNode("")) {
      FakeTransactionManager request = new FakeTransactionManager();
      EventListenerProvider listener = node.factory.create(request.session);
      listener.onEvent(createLogin("undone"));
      Event withBlankError = createLogin("undone, though it has an error's field");
      withBlankError.setError(" ");
      listener.onEvent(withBlankError);
      listener.onEvent(Events.createEvent(EventType.LOGIN_ERROR, "shop", "error"));
      request.runDuringCommit(() -> {
        listener.onEvent(createLogin("undone too"));
        throw new IllegalStateException("constraint violation");
      });
      assertThrows(IllegalStateException.class, request::commit);
      node.commit(createLogin("later"));
      assertEquals(List.of("error", "later"), awaitUserIds(2));
    }
  }

  @Test
  void publishesEventsDuringAndAfterCommit() {
    try (Node node = createNode("")) {
      FakeTransactionManager request = new FakeTransactionManager();
      EventListenerProvider listener = node.factory.create(request.session);
      listener.onEvent(createLogin("before"));
      request.runDuringCommit(() -> listener.onEvent(createLogin("during")));
      request.closeSession();
      listener.onEvent(createLogin("after"));
      request.begin();
      request.runDuringCommit(() -> listener.onEvent(createLogin("first, and during")));
      request.closeSession();
      assertEquals(List.of("before", "during", "after", "first, and during"), awaitUserIds(4));
    }
  }

  @Test
  void javaErrorAffectsOnlyItsOwnEvent() {
    Event broken =
        new Event() {
          @Override
          public String getIpAddress() {
            throw new NoSuchMethodError("of another Keycloak");
          }
        };
    try (Node node = createNode("")) {
      node.commit(createLogin("before"), broken, createLogin("after"));
      assertEquals(List.of("before", "after"), awaitUserIds(2));
    }
  }

  @Test
  void panicInAnyExportBecomesAnException() {
    createNode("").close();
    SnapshotWriter event = new SnapshotWriter().beginEvent(0, 0).endEvent();
    int invalidHandle = Integer.MAX_VALUE;
    for (Executable call :
        List.<Executable>of(
            () -> Native.getInfo(invalidHandle),
            () -> Native.start(invalidHandle),
            () -> Native.matchRoutes(invalidHandle, event.getBytes(), event.getLength()),
            () -> Native.prepare(invalidHandle, event.getBytes(), event.getLength(), false),
            () -> Native.markInDoubt(invalidHandle, 1),
            () -> Native.getGeneration(invalidHandle),
            () -> Native.commit(invalidHandle, 1),
            () -> Native.rollback(invalidHandle, 1),
            () -> Native.publish(invalidHandle, event.getBytes(), event.getLength()),
            () -> Native.getStatus(invalidHandle, false),
            () -> Native.stop(invalidHandle))) {
      assertEquals(RuntimeException.class, assertThrows(RuntimeException.class, call).getClass());
    }
  }

  @Test
  void unmatchedEventsAreNotCopiedOrStored() {
    AtomicInteger reads = new AtomicInteger();
    Event watched =
        new Event() {
          @Override
          public String getId() {
            return "read " + reads.incrementAndGet();
          }
        };
    watched.setRealmName("shop");
    try (Node node = createNode("events=LOGIN\nclients=nobody")) {
      watched.setType(EventType.LOGOUT);
      node.commit(watched);
      assertEquals(0, reads.get());
      watched.setType(EventType.LOGIN);
      node.commit(watched);
      assertEquals(2, reads.get());
      node.commitEach(Events.createLogins("shop", 1000, 10));
      assertTrue(
          Testbed.getDirectorySize(node.getSpoolDirectory().resolve("slot-0/journal")) < 1000);
    }
  }

  @Test
  void failedLookupOmitsTheFieldAndNeverTheEvent() {
    try (Node node = createNode("include=username,roles")) {
      node.commit(createLogin("u"));
      assertTrue(awaitBodies(1).get(0).path("user").isMissingNode());
    }
  }

  @Test
  void concurrentRequestsKeepEachKeysOrder() {
    List<List<Event>> byThread =
        IntStream.range(0, 16)
            .mapToObj(i -> IntStream.range(0, 1000).mapToObj(n -> createLogin("user" + i)).toList())
            .toList();
    try (Node node = createNode("key={userId}")) {
      byThread.forEach(events -> new Thread(() -> node.commitEach(events)).start());
      Events.assertDeliveredOnce(
          byThread.stream().flatMap(List::stream).toList(), awaitBodies(16_000));
    }
  }

  @Test
  void aliasesAreInactiveWhileProviderIsDisabled() {
    ClassLoader loader = getClass().getClassLoader();
    Object noFactories =
        Proxy.newProxyInstance(
            loader,
            new Class<?>[] {KeycloakSessionFactory.class},
            (proxy, method, arguments) -> null);
    Object session =
        Proxy.newProxyInstance(
            loader,
            new Class<?>[] {KeycloakSession.class},
            (proxy, method, arguments) -> noFactories);
    assertDoesNotThrow(() ->
        new AliasListenerFactory.Global()
            .create((KeycloakSession) session)
            .onEvent(createLogin("u")));
  }

  @Test
  void optionsAreDeclaredToKeycloak() {
    var options =
        new KeypulseFactory()
            .getConfigMetadata().stream()
                .collect(Collectors.toMap(option -> option.getName(), option -> option));
    assertEquals("keycloak-events", options.get("topic").getDefaultValue());
    assertTrue(options.get("token").isSecret());
  }
}
