package io.keypulse.e2e;

import static io.keypulse.testbed.Events.assertDelivered;
import static io.keypulse.testbed.Events.assertDeliveredOnce;
import static io.keypulse.testbed.Events.parseBodies;
import static io.keypulse.testbed.Events.parseBody;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.bridge.StartupException;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Testbed;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.HashingScheme;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.SubscriptionType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;

/** Keys, partitions, topics and deduplication, read back with Pulsar's own client. */
class PulsarDeliveryTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final String topic = Testbed.createUniqueName("topic");

  private Node startNode(String settings) {
    return new Node("url=" + pulsar.url + "\ntopic=" + topic + "\n" + settings);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 3})
  void keySharedDeliversEachKeyToOneConsumer(int partitions) throws Exception {
    String shared = partitions == 0 ? topic : pulsar.createPartitionedTopic(partitions);
    Map<String, Set<Integer>> consumersByKey = new ConcurrentHashMap<>();
    AtomicInteger received = new AtomicInteger();
    List<Consumer<byte[]>> consumers = new ArrayList<>();
    for (int number : List.of(0, 1, 2)) {
      consumers.add(
          pulsar
              .getClient()
              .newConsumer()
              .topic(shared)
              .subscriptionName("shared")
              .consumerName("consumer-" + number)
              .subscriptionType(SubscriptionType.Key_Shared)
              .messageListener((consumer, message) -> {
                consumersByKey
                    .computeIfAbsent(message.getKey(), key -> ConcurrentHashMap.newKeySet())
                    .add(number);
                received.incrementAndGet();
                consumer.acknowledgeAsync(message);
              })
              .subscribe());
    }
    try (Node node = startNode("topic=" + shared)) {
      // First one at a time, then in batches.
      for (int user = 0; user < 100; user++) {
        node.commit(Events.createLogin("shop", Events.createUserId(user)));
        node.awaitDelivered(user + 1);
      }
      node.commit(Events.createLogins("shop", 10_000, 500).toArray());
      Testbed.waitUntil("all messages", () -> received.get() == 10_100);
    }
    consumersByKey.forEach((key, numbers) -> assertEquals(1, numbers.size(), key));
    assertEquals(3, Set.copyOf(consumersByKey.values()).size(), "each consumer receives some keys");
    for (Consumer<byte[]> consumer : consumers) {
      consumer.close();
    }
  }

  @ParameterizedTest
  @EnumSource(HashingScheme.class)
  void partitionMatchesJavaClient(HashingScheme scheme) throws Exception {
    String partitioned = pulsar.createPartitionedTopic(3);
    List<String> keys =
        new ArrayList<>(IntStream.range(0, 200).mapToObj(Events::createUserId).toList());
    keys.addAll(List.of("é", "名前", "😀 x", "a"));
    try (Node node = startNode("topic=" + partitioned + "\nhashing-scheme=" + scheme);
        Producer<byte[]> javaProducer =
            pulsar.getClient().newProducer().topic(partitioned).hashingScheme(scheme).create()) {
      node.commit(keys.stream().map(key -> Events.createLogin("shop", key)).toArray());
      keys.forEach(key -> javaProducer.newMessage().key(key).value(new byte[0]).sendAsync());
      javaProducer.flush();
      Map<String, String> partitionByKey = new HashMap<>();
      for (Message<byte[]> message : pulsar.readMessages(partitioned, 2 * keys.size())) {
        assertEquals(
            partitionByKey.computeIfAbsent(message.getKey(), key -> message.getTopicName()),
            message.getTopicName());
      }
      assertEquals(3, Set.copyOf(partitionByKey.values()).size());
    }
  }

  @Test
  void eventsWithoutKeyUseAllPartitions() {
    String partitioned = pulsar.createPartitionedTopic(3);
    try (Node node = startNode("topic=" + partitioned + "\nkey=none")) {
      for (int sent = 1; sent <= 60; sent++) {
        node.commit(Events.createLogin());
        node.awaitDelivered(sent);
      }
    }
    List<Message<byte[]>> messages = pulsar.readMessages(partitioned, 60);
    assertTrue(messages.stream().noneMatch(Message::hasKey));
    assertEquals(3, messages.stream().map(Message::getTopicName).distinct().count());
  }

  @Test
  void detectsAddedPartitions() {
    String partitioned = pulsar.createPartitionedTopic(2);
    try (Node node = startNode("topic=" + partitioned + "\npartition-check-interval-seconds=1")) {
      node.commitEach(Events.createLogins("shop", 50, 50));
      node.awaitDelivered(50);
      pulsar.admin.post(Pulsar.getTopicPath(partitioned) + "/partitions", 4);
      // The timeout is below the default interval, so the test fails if the option is ignored.
      Testbed.waitUntil(
          "a producer on the added partition",
          Duration.ofSeconds(30),
          () -> {
            long previousCount = node.getDeliveredCount();
            node.commit(Events.createLogin());
            node.awaitDelivered(previousCount + 1);
            return !pulsar.getStats(partitioned + "-partition-3").get("publishers").isEmpty();
          });
      long deliveredCount = node.getDeliveredCount();
      node.commitEach(Events.createLogins("shop", 200, 200));
      node.awaitDelivered(deliveredCount + 200);
      assertFalse(pulsar.readMessages(partitioned + "-partition-3", 1).isEmpty());
    }
  }

  @Test
  void escapesEventTextInTopicName() {
    try (Node node = startNode("topic=" + topic + "-{realm}-{kind:kebab}")) {
      node.commit(Events.createLogin("../evil/x-partition-0", "u"));
      assertEquals(1, pulsar.readMessages(topic + "-..=2Fevil=2Fx-partition=2D0-event", 1).size());
    }
  }

  @Test
  void acceptsEveryTopicNameForm() throws Exception {
    String namespace = pulsar.createNamespace("");
    String nonPersistentTopic = "non-persistent://public/default/" + topic;
    String settings =
        """
        routes=short,full,transient
        route-short-url=%1$s
        route-short-topic=%2$s/{realm}
        route-full-url=%1$s
        route-full-topic=persistent://%2$s/full
        route-transient-url=%1$s
        route-transient-topic=%3$s
        """;
    try (Consumer<byte[]> consumer =
            pulsar
                .getClient()
                .newConsumer()
                .topic(nonPersistentTopic)
                .subscriptionName("s")
                .subscribe();
        Node node = new Node(settings.formatted(pulsar.url, namespace, nonPersistentTopic))) {
      node.commit(Events.createLogin());
      pulsar.readMessages(namespace + "/shop", 1);
      pulsar.readMessages(namespace + "/full", 1);
      assertEquals("u", consumer.receive(60, TimeUnit.SECONDS).getKey());
      node.awaitCounter("transient", "delivered", 1);
    }
  }

  @Test
  void warnsAboutNonPersistentTopic() {
    String settings =
        """
        routes=durable,transient
        route-durable-url=%1$s
        route-transient-url=%1$s
        route-transient-topic=%2$s
        kete.routes.old.destination.kind=pulsar
        kete.routes.old.destination.service-url=%1$s
        kete.routes.old.destination.topic=%2$s
        """;
    try (Node node =
        new Node(settings.formatted(pulsar.url, "non-persistent://public/default/" + topic))) {
      String warning = "topic names a non-persistent topic. The broker may drop events";
      node.awaitLog("route-transient-" + warning);
      node.awaitLog("kete.routes.old.destination." + warning);
      assertFalse(node.getLog().contains("route-durable-" + warning));
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void missingTopicIsNotCreatedAndBlocksNoOther(boolean usesHttpLookup) {
    String lookup =
        usesHttpLookup ? "kind=pulsar\nurl=http://127.0.0.1:" + pulsar.webPort + "\n" : "";
    pulsar.admin.put(Pulsar.getTopicPath(topic + "-here"), null);
    List<Event> blockedEvents = Events.createLogins("missing", 3000, 20);
    try (Node node =
        startNode(
            lookup
                + "topic="
                + topic
                + "-{realm}\nvalidate-topics=true\nmax-pending-messages=500")) {
      node.commitEach(blockedEvents);
      node.commitEach(Events.createLogins("here", 1000, 20));
      node.awaitDelivered(1000);
      String cause = node.waitForError("default", "notFound");
      assertTrue(cause.contains("topic " + topic + "-missing: no such topic"), cause);
      assertFalse(
          pulsar.admin.get("/persistent/public/default").toString().contains(topic + "-missing"));

      pulsar.admin.put(Pulsar.getTopicPath(topic + "-missing"), null);
      assertDeliveredOnce(
          blockedEvents, parseBodies(pulsar.readMessages(topic + "-missing", 3000)));
      Testbed.waitUntil(
          "the route to recover",
          () -> node.getRouteStatus("default").get("state").asText().equals("ok"));
      assertEquals(0, node.getRouteStatus("default").get("deadLettered").asInt());
    }
  }

  @Test
  void topicOverQuotaBlocksNoOther() throws Exception {
    String namespace = pulsar.createNamespace("");
    pulsar.admin.post(
        "/namespaces/" + namespace + "/backlogQuota",
        "{'limitSize': 1000, 'policy': 'producer_exception'}");
    String full = namespace + "/full";
    pulsar.getClient().newConsumer().topic(full).subscriptionName("idle").subscribe().close();
    try (Producer<byte[]> filler = pulsar.getClient().newProducer().topic(full).create()) {
      filler.send(new byte[5000]);
      filler.send(new byte[5000]);
    }
    try (Node node = startNode("topic=" + namespace + "/{realm}\nmax-pending-messages=100")) {
      node.commitEach(Events.createLogins("full", 500, 5));
      node.commitEach(Events.createLogins("fine", 500, 5));
      pulsar.readMessages(namespace + "/fine", 500);
      String cause = node.waitForError("default", "policyViolation");
      assertTrue(cause.contains("over its backlog quota"), cause);
      pulsar.admin.delete("/namespaces/" + namespace + "/backlogQuota");
      node.awaitDelivered(1000);
    }
  }

  @Test
  void oversizedEventBecomesDeadLetterAndBlocksNoOther() {
    String namespace = pulsar.createNamespace("");
    String limited = namespace + "/limited";
    pulsar.admin.put(Pulsar.getTopicPath(limited), null);
    pulsar.admin.post(Pulsar.getTopicPath(limited) + "/maxMessageSize", 20_000);
    Testbed.waitUntil(
        "the policy",
        () -> pulsar.admin.get(Pulsar.getTopicPath(limited) + "/maxMessageSize").asInt() == 20_000);
    Event overTopicLimit = Events.createLargeLogin("shop", "u", 100_000);
    Event overBrokerLimit = Events.createLargeLogin("shop", "u", 8 << 20);
    List<Event> smallEvents = IntStream.range(0, 900).mapToObj(i -> Events.createLogin()).toList();
    try (Node node = startNode("topic=" + limited + "\ndead-letter-topic=" + topic)) {
      List<Event> all = new ArrayList<>(smallEvents);
      all.add(300, overTopicLimit);
      all.add(600, overBrokerLimit);
      node.commit(all.toArray());
      node.awaitCounter("default", "deadLettered", 2);
      node.awaitDelivered(900);
      assertDeliveredOnce(smallEvents, parseBodies(pulsar.readMessages(limited, 900)));

      List<JsonNode> deadLetterRecords = parseBodies(pulsar.readMessages(topic, 2));
      assertEquals(
          List.of(overTopicLimit.getId(), overBrokerLimit.getId()),
          deadLetterRecords.stream().map(record -> record.get("id").asText()).toList());
      assertEquals(
          "LOGIN shop",
          deadLetterRecords.get(0).get("type").asText()
              + " "
              + deadLetterRecords.get(0).get("realm").asText());
      assertTrue(deadLetterRecords.get(0).get("cause").asText().contains("message too large"));
      assertTrue(
          deadLetterRecords
              .get(0)
              .get("body")
              .asText()
              .contains(overTopicLimit.getDetails().get("padding")));
      assertTrue(
          deadLetterRecords.get(1).get("body").isNull(), "the body exceeds the broker's limit");
      // A wrong deletion would happen at one of the next fsyncs, and no state shows its absence.
      Testbed.sleepMillis(300);
      assertTrue(
          Testbed.getDirectorySize(node.getSpoolDirectory().resolve("slot-0/routes/0/dead-letters"))
              > 4 << 20,
          "the spool retains the dead letters");
    }
  }

  @Test
  void oneRouteServes2000TopicsAndClosesIdleProducers() {
    // A broker loads non-persistent topics much faster than persistent ones.
    String prefix = "non-persistent://public/default/" + topic;
    try (Node node = startNode("topic=" + prefix + "-{realm}\nproducer-idle-seconds=3")) {
      node.commit(
          IntStream.range(0, 2000).mapToObj(i -> Events.createLogin("r" + i, "u")).toArray());
      node.awaitDelivered(2000);
      String stats = "/non-persistent/public/default/" + topic + "-r1999/stats";
      Testbed.waitUntil(
          "a producer",
          () -> {
            node.commit(Events.createLogin("r1999", "u"));
            return pulsar.admin.get(stats).get("publishers").size() == 1;
          });
      Testbed.waitUntil(
          "the producer to close", () -> pulsar.admin.get(stats).get("publishers").isEmpty());
    }
  }

  @Test
  void disconnectsAndUnloadsKeepOrder() {
    List<Event> events = Events.createLogins("shop", 20_000, 200);
    deliverWithFaults(topic, topic, List.of(topic), events);
    assertDelivered(events, parseBodies(pulsar.readMessages(topic, events.size())));
  }

  @ParameterizedTest
  @ValueSource(strings = {"shop", "{realm}"})
  void deduplicatesAfterDisconnectsAndUnloads(String template) {
    String namespace = pulsar.createNamespace("'deduplicationEnabled': true");
    List<Event> events = Events.createLogins("shop", 20_000, 200);
    pulsar.admin.put(Pulsar.getTopicPath(namespace + "/shop") + "/partitions", 2);
    List<String> partitions =
        List.of(namespace + "/shop-partition-0", namespace + "/shop-partition-1");
    long retriedCount =
        deliverWithFaults(namespace + "/" + template, namespace + "/shop", partitions, events);
    assertTrue(retriedCount > 0);
    assertDeliveredOnce(
        events, parseBodies(pulsar.readMessages(namespace + "/shop", events.size())));
  }

  /** Returns how many events were sent again. */
  private long deliverWithFaults(
      String template, String target, List<String> partitions, List<Event> events) {
    // A partition check cannot finish while the relay holds the replies.
    String settings = "partition-check-interval-seconds=3600\ntopic=" + template;
    try (Relay relay = pulsar.createRelay().open();
        Node node = startNode(pulsar.getRelaySettings("") + settings)) {
      for (int round = 0; round < 10; round++) {
        int start = round * events.size() / 10;
        List<Event> part = events.subList(start, start + events.size() / 10);
        node.commitEach(part.subList(0, 100));
        node.awaitDelivered(start + 100);
        boolean losesAcknowledgements = round % 2 == 0;
        long storedCount = countStoredMessages(partitions);
        relay.holdsReplies = losesAcknowledgements;
        CompletableFuture<Void> sending =
            CompletableFuture.runAsync(() -> node.commitEach(part.subList(100, part.size())));
        if (losesAcknowledgements) {
          Testbed.waitUntil(
              "unacknowledged messages on the broker",
              () -> countStoredMessages(partitions) > storedCount);
          relay.closeConnections();
          relay.holdsReplies = false;
        } else {
          pulsar.admin.put(Pulsar.getTopicPath(target) + "/unload", null);
        }
        sending.join();
      }
      node.awaitDelivered(events.size());
      return node.getRouteStatus("default").get("retried").asLong();
    }
  }

  /** Since the partitions were last loaded. */
  private long countStoredMessages(List<String> partitions) {
    return partitions.stream()
        .mapToLong(partition -> pulsar.getStats(partition).get("msgInCounter").asLong())
        .sum();
  }

  @Test
  void deduplicatesAfterBrokerRestart() {
    String deduplicated = pulsar.createNamespace("'deduplicationEnabled': true") + "/events";
    List<Event> events = Events.createLogins("shop", 6000, 200);
    try (Relay relay = pulsar.createRelay().open();
        Node node = startNode(pulsar.getRelaySettings("") + "topic=" + deduplicated)) {
      node.commit(events.subList(0, 3000).toArray());
      node.awaitDelivered(3000);
      relay.holdsReplies = true;
      node.commitEach(events.subList(3000, 6000));
      Testbed.waitUntil(
          "stored messages",
          () -> pulsar.getStats(deduplicated).get("msgInCounter").asInt() > 3000);
      pulsar.program.stop();
      relay.closeConnections();
      relay.holdsReplies = false;
      pulsar.start();
      node.awaitDelivered(6000);
    }
    assertDeliveredOnce(events, parseBodies(pulsar.readMessages(deduplicated, 6000)));
  }

  @Test
  void deduplicationLosesNothingAfterRestartWipeOrClone() {
    String deduplicated = pulsar.createNamespace("'deduplicationEnabled': true") + "/events";
    String settings = "url=" + pulsar.url + "\nproducer-name=same\ntopic=" + deduplicated;
    Path home = Testbed.createDirectory("home");
    Path clone = Testbed.createDirectory("clone");
    List<Event> events = Events.createLogins("shop", 500, 500);
    for (int run = 0; run < 3; run++) {
      try (Node node = new Node(home, settings)) {
        node.commitEach(events.subList(run * 100, run * 100 + 100));
        node.awaitDelivered(100);
      }
      if (run == 1) {
        Testbed.deleteRecursively(home.resolve("data"));
      }
    }
    Program.run(home, "cp", "-pR", "data", clone.toString());
    try (Node one = new Node(home, settings);
        Node other = new Node(clone, settings)) {
      one.commitEach(events.subList(300, 400));
      one.awaitDelivered(100);
      other.commitEach(events.subList(400, 500));
      other.awaitDelivered(100);
      JsonNode publishers = pulsar.getStats(deduplicated).get("publishers");
      assertEquals(2, publishers.size(), "nodes with one configuration have distinct names");
      assertTrue(publishers.get(0).get("producerName").asText().startsWith("same-"));
    }
    assertDeliveredOnce(events, parseBodies(pulsar.readMessages(deduplicated, 500)));
  }

  @Test
  void keyAndHeadersAreTemplates() {
    Event failed = Events.createEvent(EventType.LOGIN_ERROR, "shop", null);
    failed.getDetails().put("username", "line\r\nbreak");
    try (Node node =
        startNode(
            "key={realm}/{userId}\n"
                + "header-Who={details.username|nobody}\n"
                + "header-outcome={result:lower}")) {
      node.commit(Events.createLogin());
      node.commit(failed);
      List<Message<byte[]>> messages = pulsar.readMessages(topic, 2);
      assertEquals(
          List.of("shop/u", failed.getClientId()), messages.stream().map(Message::getKey).toList());
      assertEquals("line  break", messages.get(1).getProperty("Who"));
      assertEquals("error", messages.get(1).getProperty("outcome"));
      assertEquals("line\r\nbreak", parseBody(messages.get(1)).at("/details/username").asText());
    }
    assertThrows(StartupException.class, () -> startNode("topic=public/{clientId}/events"));
  }
}
