package io.keypulse.e2e;

import static io.keypulse.testbed.Events.assertDeliveredOnce;
import static io.keypulse.testbed.Events.parseBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.keypulse.testbed.Events;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.PulsarLookupServer;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Testbed;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.shade.org.apache.pulsar.client.impl.MessageImpl;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.Event;

/** Each test fails if its option is ignored. */
class PulsarOptionsTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final String topic = Testbed.createUniqueName("topic");

  private Node startNode(String settings) {
    return new Node("url=" + pulsar.url + "\ntopic=" + topic + "\n" + settings);
  }

  /** How many messages each of the broker's entries holds. */
  private List<Long> readEntrySizes(int messageCount) {
    Map<Long, Long> sizes =
        pulsar.readMessages(topic, messageCount).stream()
            .collect(
                Collectors.groupingBy(
                    message -> ((MessageIdAdv) message.getMessageId()).getEntryId(),
                    Collectors.counting()));
    return List.copyOf(sizes.values());
  }

  @ParameterizedTest
  @ValueSource(strings = {"LZ4", "ZSTD", "ZLIB", "SNAPPY", "NONE"})
  void javaClientReadsEachCodec(String codec) {
    List<Event> events = Events.createLogins("shop", 2001, 10);
    events.get(0).getDetails().put("padding", "large enough to be compressed alone".repeat(30));
    try (Node node = startNode("compression-type=" + codec.toLowerCase(Locale.ROOT))) {
      node.commit(events.get(0));
      node.awaitDelivered(1);
      node.commit(events.subList(1, 2001).toArray());
      List<Message<byte[]>> messages = pulsar.readMessages(topic, 2001);
      assertDeliveredOnce(events, parseBodies(messages));
      for (Message<byte[]> message : List.of(messages.get(0), messages.get(2000))) {
        assertEquals(codec, ((MessageImpl<?>) message).getMessageBuilder().getCompression().name());
      }
      assertEquals(events.get(0).getTime(), messages.get(0).getEventTime());
      assertEquals(
          Events.parseBody(messages.get(2000)).get("time").asLong(),
          messages.get(2000).getEventTime());
    }
  }

  @ParameterizedTest
  @CsvSource({
    "lanes=1, 1000",
    "batching-max-messages=7, 7",
    "batching-max-messages=1, 1",
    "batching-max-bytes=2KiB, 3",
    "max-pending-messages=30, 10"
  })
  void batchesRespectLimits(String limit, long expectedMaxSize) {
    try (Node node = startNode("lanes=1\n" + limit)) {
      node.commit(Events.createLogins("shop", 1500, 1500).toArray());
      assertEquals(expectedMaxSize, Collections.max(readEntrySizes(1500)));
    }
  }

  @ParameterizedTest
  @CsvSource({"'', 64", "lanes=5, 5"})
  void lanesSetOrderingKeyCount(String setting, int lanes) {
    try (Node node = startNode(setting)) {
      node.commit(Events.createLogins("shop", 3000, 3000).toArray());
      assertEquals(lanes, readEntrySizes(3000).size());
    }
  }

  @Test
  void publishDelayAccumulatesEvents() {
    // A third of the pending messages make a full batch.
    try (Node node =
        startNode("lanes=1\nbatching-max-publish-delay-millis=60000\nmax-pending-messages=15")) {
      for (int i = 0; i < 5; i++) {
        node.commit(Events.createLogin());
        // Without the delay, each event would be sent in this gap.
        Testbed.sleepMillis(50);
      }
      assertEquals(List.of(5L), readEntrySizes(5));
    }
    try (Node node = startNode("batching-max-publish-delay-millis=500")) {
      long start = System.nanoTime();
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
      assertTrue(System.nanoTime() - start >= 500e6);
    }
  }

  @Test
  void publishDelayEndsAtPendingLimit() {
    String delayed = "batching-max-publish-delay-millis=60000\nmax-pending-messages=30\n";
    try (Node node = startNode(delayed + "topic=" + topic + "-{realm}")) {
      node.commit(
          IntStream.range(0, 300).mapToObj(i -> Events.createLogin("r" + i % 10, "u")).toArray());
      node.awaitDelivered(300);
    }
  }

  @Test
  void sendTimeoutRestartsAtEachAcknowledgement() {
    List<Event> events = Events.createLogins("shop", 4000, 4000);
    try (Relay relay = pulsar.createRelay().open();
        Node node = startNode(pulsar.getRelaySettings("") + "send-timeout-seconds=4")) {
      relay.nanosPerByte = 8000;
      long start = System.nanoTime();
      node.commit(events.toArray());
      node.awaitDelivered(events.size());
      assertTrue(System.nanoTime() - start > 5e9);
      assertEquals(0, node.getRouteStatus("default").get("retried").asInt());
    }
    assertDeliveredOnce(events, parseBodies(pulsar.readMessages(topic, events.size())));
  }

  /** Behind a load balancer one address has several brokers. */
  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void failsOverFromUnreadyBroker(boolean hasLoadBalancer) throws Exception {
    try (PulsarLookupServer lookupServer = new PulsarLookupServer(pulsar, false)) {
      lookupServer.unreadyConnectionCount.set(hasLoadBalancer ? 1 : Integer.MAX_VALUE);
      String secondHost = hasLoadBalancer ? "" : ",127.0.0.1:" + pulsar.port;
      try (Node node = startNode("url=pulsar://127.0.0.1:" + lookupServer.port + secondHost)) {
        node.commit(Events.createLogin());
        node.awaitDelivered(1);
        assertTrue(
            lookupServer.unreadyConnectionCount.get() < Integer.MAX_VALUE, "it was queried first");
      }
    }
  }

  @Test
  void pendingMessagesAreLimited() {
    try (Relay relay = pulsar.createRelay().open();
        Node node = startNode(pulsar.getRelaySettings("") + "max-pending-messages=30\nlanes=1")) {
      node.commit(Events.createLogins("shop", 300, 1).toArray());
      node.awaitDelivered(300);
      relay.holdsReplies = true;
      node.commit(Events.createLogins("shop", 300, 1).toArray());
      Testbed.waitUntil(
          "a stored batch", () -> pulsar.getStats(topic).get("msgInCounter").asInt() > 300);
      // No state shows that nothing more will be sent, so this gives a violation time to appear.
      Testbed.sleepMillis(300);
      assertTrue(pulsar.getStats(topic).get("msgInCounter").asInt() <= 330);
      relay.holdsReplies = false;
    }
  }

  /** All other timeouts are long or disabled, so only the one under test can expire. */
  @ParameterizedTest
  @ValueSource(
      strings = {
        "connection-timeout-seconds",
        "operation-timeout-seconds",
        "send-timeout-seconds",
        "keep-alive-interval-seconds"
      })
  void eachTimeoutDetectsUnresponsiveBroker(String option) {
    String longTimeouts =
        """
        connection-timeout-seconds=3600
        operation-timeout-seconds=3600
        send-timeout-seconds=0
        keep-alive-interval-seconds=3600
        """;
    try (Relay relay = pulsar.createRelay().open();
        Node node =
            startNode(
                pulsar.getRelaySettings("")
                    + "topic="
                    + topic
                    + "-{realm}\n"
                    + longTimeouts
                    + option
                    + "=2")) {
      int initialCount = option.startsWith("connection") ? 0 : 1;
      node.commit(Events.createLogins("first", initialCount, 1).toArray());
      node.awaitDelivered(initialCount);
      relay.setFrozen(true);
      node.commit(Events.createLogin(option.startsWith("operation") ? "second" : "first", "u"));
      // Every default is at least 10 seconds.
      Testbed.waitUntil(
          "an error that names " + option,
          Duration.ofSeconds(9),
          () -> node.getRouteStatus("default").at("/lastError/cause").asText().contains(option));
      assertEquals("timeout", node.getRouteStatus("default").at("/lastError/kind").asText());
      relay.setFrozen(false);
      node.awaitDelivered(initialCount + 1);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void usesListenerNameAndSkipsUnreachableHost(boolean usesHttpLookup) {
    String hosts =
        "127.0.0.1:"
            + Testbed.findFreePort()
            + ",127.0.0.1:"
            + (usesHttpLookup ? pulsar.webPort : pulsar.port);
    String settings =
        "kind=pulsar\nurl="
            + (usesHttpLookup ? "http://" : "pulsar://")
            + hosts
            + "\nlistener-name=";
    try (Relay relay = pulsar.createRelay().open();
        Node node = startNode(settings + "relay")) {
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
      assertEquals(
          usesHttpLookup ? 1 : 0,
          relay.accepted.get(),
          "a standalone broker names the listener's address only in an HTTP lookup");
      assertFalse(node.getRouteStatus("default").hasNonNull("lastError"));
    }
    Node misconfiguredNode = startNode(settings + "nowhere");
    misconfiguredNode.commit(Events.createLogin());
    String cause = misconfiguredNode.waitForError("default", "unavailable");
    assertTrue(cause.contains("'nowhere' listener"), cause);
    misconfiguredNode.simulateCrash();
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void lookupsFollowRedirectsAndProxies(boolean isProxy) throws Exception {
    try (PulsarLookupServer lookupServer = new PulsarLookupServer(pulsar, isProxy);
        Node node = startNode("url=pulsar://127.0.0.1:" + lookupServer.port)) {
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
      pulsar.readMessages(topic, 1);
      assertEquals(
          isProxy ? List.of(PulsarLookupServer.UNRESOLVABLE_BROKER) : List.of(),
          lookupServer.proxiedBrokers);
    }
  }

  @Test
  void registersSchemaOnEnforcingTopic() throws Exception {
    String namespace = pulsar.createNamespace("'schema_validation_enforced': true");
    String settings = "topic=" + namespace + "/events\n";
    try (Node node = startNode(settings + "schema=json")) {
      node.commit(Events.createLogin(), Events.createUserCreation("shop", "u"));
      node.awaitDelivered(2);
    }
    try (Reader<GenericRecord> reader =
        pulsar
            .getClient()
            .newReader(Schema.AUTO_CONSUME())
            .topic(namespace + "/events")
            .startMessageId(MessageId.earliest)
            .create()) {
      assertEquals("LOGIN", reader.readNext(60, TimeUnit.SECONDS).getValue().getField("type"));
      assertEquals(
          "users/u", reader.readNext(60, TimeUnit.SECONDS).getValue().getField("resourcePath"));
    }
    Node schemalessNode = startNode(settings);
    schemalessNode.commit(Events.createLogin());
    String cause = schemalessNode.waitForError("default", "policyViolation");
    assertTrue(cause.contains("requires a different schema"), cause);
    schemalessNode.simulateCrash();
    String record =
        "{\"type\":\"record\",\"name\":\"Mine\",\"fields\":[{\"name\":\"id\",\"type\":\"string\"}]}";
    try (Node node =
        startNode(
            "schema=json\nformat=cloudevents\nschema-file="
                + Testbed.createFile("mine.avsc", record))) {
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
      assertTrue(
          pulsar
              .admin
              .get("/schemas/public/default/" + topic + "/schema")
              .get("data")
              .asText()
              .contains("Mine"));
    }
  }
}
