package io.keypulse.e2e;

import static io.keypulse.testbed.Events.assertDelivered;
import static io.keypulse.testbed.Events.assertDeliveredOnce;
import static io.keypulse.testbed.Events.parseBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Subprocess;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Random;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Message;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;

/** Outages, restarts, full spools and shared directories, on a real disk and a real broker. */
class DurabilityTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final String topic = Testbed.createUniqueName("topic");
  private final Path home = Testbed.createDirectory("home");
  private final String reachable = "url=" + pulsar.url + "\ntopic=" + topic + "\n";
  private final String relayed = reachable + "url=" + pulsar.relayUrl + "\n";
  private final String unreachable =
      reachable + "url=pulsar://127.0.0.1:" + Testbed.findFreePort() + "\n";

  private List<JsonNode> readBodies(int count) {
    return parseBodies(pulsar.readMessages(topic, count));
  }

  private String getHealthyRouteOptions() {
    return "routes=healthy\nroute-healthy-url="
        + pulsar.url
        + "\nroute-healthy-topic="
        + topic
        + "-healthy\n";
  }

  @Test
  void stalledRouteStoresOnlyItsCompressedBacklogAndRecovers() throws Exception {
    List<Event> events = Events.createLogins("shop", 50_000, 10_000);
    long jsonSize = Testbed.JSON.writeValueAsBytes(events).length;
    try (Relay relay = pulsar.createRelay();
        Node node = new Node(relayed + getHealthyRouteOptions() + "spool-max-size=128MiB")) {
      node.commitEach(events);
      node.awaitCounter("healthy", "delivered", events.size());
      Path slot = node.getSpoolDirectory().resolve("slot-0");
      Testbed.waitUntil(
          "the journal to shrink", () -> Testbed.listFiles(slot.resolve("journal")).size() <= 1);
      assertTrue(
          Testbed.getDirectorySize(slot.resolve("routes")) < jsonSize * 0.4,
          Testbed.getDirectorySize(slot.resolve("routes")) + " of " + jsonSize);

      relay.open();
      assertDeliveredOnce(events, readBodies(events.size()));
      Testbed.waitUntil(
          "the route to recover",
          () -> node.getRouteStatus("default").get("state").asText().equals("ok"));
      awaitLogLine(node, "recovered", "route=default");
      assertEquals(
          1, findLogLines(node, "route=default", "error=cannot connect to").size(), node.getLog());
      Testbed.waitUntil(
          "the backlog to be deleted",
          () -> Testbed.getDirectorySize(slot.resolve("routes/0/backlog")) == 0);
    }
  }

  @Test
  void backlogFollowsChangedDestinationAndNewRouteStartsEmpty() {
    List<Event> events = Events.createLogins("shop", 2001, 50);
    Node before = new Node(home, unreachable + "topic=elsewhere");
    before.commitEach(events.subList(0, 2000));
    before.simulateCrash();
    try (Node node = new Node(home, reachable + getHealthyRouteOptions())) {
      node.commit(events.get(2000));
      assertDeliveredOnce(events, readBodies(2001));
      assertEquals(1, pulsar.readMessages(topic + "-healthy", 1).size());
    }
  }

  @Test
  void backlogOfRemovedRouteIsPreservedAndReported() {
    List<Event> events = Events.createLogins("shop", 100, 5);
    Node before = new Node(home, unreachable);
    before.commitEach(events);
    before.simulateCrash();
    try (Node withoutRoute = new Node(home, getHealthyRouteOptions())) {
      assertEquals("removed", withoutRoute.getRouteStatus("default").get("state").asText());
      awaitLogLine(withoutRoute, "WARN", "route=default", "events=100", "since=20");
    }
    try (Node withRoute = new Node(home, reachable)) {
      withRoute.awaitDelivered(100);
    }
    assertDeliveredOnce(events, readBodies(100));
  }

  @Test
  void startupReportsDeadLettersOfRemovedRoute() {
    try (HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(422));
        Node node = new Node(home, "url=" + endpoint.url)) {
      node.commit(Events.createLogin());
      node.awaitCounter("default", "deadLetters", 1);
    }
    try (Node node = new Node(home, getHealthyRouteOptions())) {
      assertEquals(1, node.getRouteStatus("default").get("deadLetters").asInt());
      awaitLogLine(node, "WARN", "route=default", "dead_letters=1");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"zeroed", "truncated", "deleted"})
  void drainFailsWhenSegmentIsLost(String fault) throws Exception {
    Node node = new Node(home, unreachable);
    node.commitEach(Events.createLogins("shop", 1000, 20));
    node.close();
    Path segment =
        Testbed.listFiles(node.getSpoolDirectory()).stream()
            .filter(file -> file.toString().endsWith(".log"))
            .max(Comparator.comparingLong(file -> file.toFile().length()))
            .orElseThrow();
    byte[] content = Files.readAllBytes(segment);
    switch (fault) {
      case "zeroed" -> Files.write(segment, new byte[content.length]);
      case "truncated" -> Files.write(segment, Arrays.copyOf(content, 1000));
      default -> Files.delete(segment);
    }
    Command command = Command.createIn(home, reachable);
    command.run("drain").assertFailure("corrupt or missing");
    assertEquals(1, command.runJson("status").get(0).at("/slots/0/damagedSegments").asInt());
  }

  @Test
  void closeDrainsAndStoresLaterEvents() {
    List<Event> events = Events.createLogins("shop", 5010, 50);
    Node node = new Node(home, reachable);
    node.commit(events.get(0));
    node.awaitDelivered(1);
    node.commitEach(events.subList(1, 5000));
    node.factory.close();
    assertEquals(5000, node.getDeliveredCount());
    node.commitEach(events.subList(5000, 5010));
    node.simulateCrash();
    try (Node next = new Node(home, reachable)) {
      next.awaitDelivered(10);
    }
    List<Message<byte[]>> messages = pulsar.readMessages(topic, 5010);
    assertDeliveredOnce(events, parseBodies(messages));
    assertTrue(messages.stream().noneMatch(message -> message.hasProperty("indoubt")));
  }

  @Test
  void fullSpoolRejectsOnlyTransactionsOfStalledRouteAndResumes() {
    try (Relay relay = pulsar.createRelay();
        Node node =
            new Node(relayed + getHealthyRouteOptions() + "realms=shop\nspool-max-size=16MiB")) {
      List<Event> accepted = new ArrayList<>();
      String rejection = null;
      for (int rejectionCount = 0; rejectionCount < 10; ) {
        Event event =
            Events.createLargeLogin("shop", Events.createUserId(accepted.size() % 20), 2000);
        event
            .getDetails()
            .put("padding", Events.createRandomText(new Random(accepted.size()), 2000));
        rejection = Subprocess.getRejection(() -> node.commit(event));
        rejectionCount = rejection == null ? 0 : rejectionCount + 1;
        if (rejection == null) {
          accepted.add(event);
        }
        // Maintenance frees space every 100 ms, so the spool is full only when rejections outlast
        // it.
        if (rejection != null || accepted.size() % 400 == 0) {
          Testbed.sleepMillis(150);
        }
        // Only the highest threshold that was passed since the last check is logged. Moving events
        // to
        // the backlog can take a small spool past 80% and 90% at once.
        if (accepted.size() % 50 == 0) {
          Testbed.waitUntil(
              "the warning at 50%",
              () ->
                  node.getUsedBytes() < (16 << 20) / 100 * 52
                      || node.getLog().contains("50% full"));
        }
      }
      assertTrue(
          rejection.contains("route \"default\": the spool is full (spool-max-size is 16.0 MiB)"),
          rejection);
      assertTrue(Testbed.getDirectorySize(node.getSpoolDirectory()) <= 16 << 20);
      awaitLogLine(node, "50% full", "largest_route=default");
      awaitLogLine(node, "is full", "largest_route=default");

      assertNull(Subprocess.getRejection(() -> node.commit(Events.createLogin("other", "u"))));
      for (EventType exemptType :
          List.of(EventType.LOGOUT, EventType.REVOKE_GRANT, EventType.LOGIN_ERROR)) {
        accepted.add(Events.createEvent(exemptType, "shop", "u"));
        node.commit(accepted.get(accepted.size() - 1));
      }
      relay.open();
      Event later = Events.createLogin();
      Testbed.waitUntil(
          "service to resume", () -> Subprocess.getRejection(() -> node.commit(later)) == null);
      accepted.add(later);
      assertDeliveredOnce(accepted, readBodies(accepted.size()));
      assertEquals(
          accepted.size() + 1,
          pulsar.readMessages(topic + "-healthy", accepted.size() + 1).size(),
          "no route has an event of a rejected transaction");
    }
  }

  @Test
  void dropOldestAcceptsAllTransactionsAndCountsLosses() {
    int count = 40_000;
    List<Event> events = IntStream.range(0, count).mapToObj(i -> Events.createLogin()).toList();
    try (Relay relay = pulsar.createRelay();
        Node node = new Node(home, relayed + "when-full=drop-oldest\nspool-max-size=4MiB")) {
      for (int i = 0; i < count; i += 1000) {
        node.commitEach(events.subList(i, Math.min(i + 1000, count - 1)));
        Testbed.waitUntil("free space", () -> node.getUsedBytes() <= (4 << 20) / 100 * 85);
      }
      node.commit(events.get(count - 1));
      relay.open();
      pulsar.findMessage(
          topic, message -> events.get(count - 1).getId().equals(message.getProperty("eventid")));
    }
    List<JsonNode> delivered = readBodies(1);
    try (Node node = new Node(home, reachable + "when-full=drop-oldest")) {
      JsonNode status = node.getRouteStatus("default");
      assertTrue(status.get("dropped").asLong() > 0, status.toString());
      assertEquals(
          count,
          delivered.size() + status.get("dropped").asLong() + status.get("unwritten").asLong());
      Pattern losses = Pattern.compile("route=default, events=(\\d+), from=20");
      Testbed.waitUntil(
          "the log to account for each event",
          () -> {
            var counts = losses.matcher(node.getLog()).results();
            return delivered.size()
                    + counts.mapToLong(match -> Long.parseLong(match.group(1))).sum()
                == count;
          });
    }
  }

  @Test
  void oversizedEventIsCountedAndLogged() {
    try (Node node = new Node(reachable + "when-full=drop-oldest")) {
      Event huge = Events.createLogin();
      huge.getDetails().put("padding", "x".repeat(33 << 20));
      node.commit(huge);
      node.awaitCounter("default", "unwritten", 1);
      awaitLogLine(node, "route=default", "events=1", "limit of 32 MiB");
    }
  }

  @Test
  void fullVolumeRejectsAndResumes() throws Exception {
    String mount =
        "mount -t tmpfs -o size=48m none %s && exec \"$@\""
            .formatted(Files.createDirectory(home.resolve("data")));
    String output =
        Subprocess.run(
            List.of("unshare", "-rm", "bash", "-c", mount, "bash"),
            List.of(),
            "fill",
            home,
            reachable);
    assertTrue(
        output.contains("No space left")
            && output.contains("Keypulse rejected the transaction")
            && output.contains("lost 0"),
        output);
  }

  /**
   * The heap holds the transaction's 256 MiB, and could not hold the 5 GB that the test submits.
   */
  @Test
  void sizeLimitsApplyWithSmallHeap() {
    String output =
        Subprocess.run(
            List.of(),
            List.of("-Xmx450m", "-XX:+UseSerialGC", "-XX:NewRatio=5"),
            "limits",
            home,
            reachable);
    assertTrue(
        output.contains("an event is past the limit of 32 MiB")
            && output.contains("events are past the limit of 256 MiB"),
        output);
    assertTrue(output.contains("delivered 100002"), output);
  }

  @Test
  void nodeAdoptsSlotOfCrashedNode() {
    String sharedSpool = "spool-dir=" + home + "\n";
    List<Event> events = Events.createLogins("shop", 1000, 20);
    Node crashed = new Node(unreachable + sharedSpool);
    try (Node survivor = new Node(reachable + sharedSpool + "spool-adopt-after=1s")) {
      crashed.commitEach(events);
      // The adoption of a third slot proves that spool-adopt-after has elapsed for slot-0 too.
      Node third = new Node(unreachable + sharedSpool);
      Event marker = Events.createLogin();
      third.commit(marker);
      third.simulateCrash();
      awaitSlotCleared("slot-2");
      assertEquals(1, survivor.getDeliveredCount(), "only the marker is delivered");
      assertEquals(1, readBodies(1).size(), "a locked slot is not adopted");

      crashed.simulateCrash();
      awaitSlotCleared("slot-0");
      assertDelivered(events, readBodies(1001).stream().skip(1).toList());
      awaitLogLine(survivor, "free again", "slot-0");
      assertFalse(Files.exists(home.resolve("slot-0/journal")));
    }
  }

  /** The timeout is below the default of {@code spool-adopt-after}. */
  private void awaitSlotCleared(String slot) {
    Testbed.waitUntil(
        slot + " to be cleared",
        Duration.ofSeconds(45),
        () -> !Files.exists(home.resolve(slot).resolve("format")));
  }

  @Test
  void cursorsAreSavedAtSyncInterval() {
    try (Node longInterval = new Node(reachable + "spool-sync-interval=10s");
        Node defaultInterval = new Node(reachable)) {
      String initialState = readStateFiles(longInterval);
      longInterval.commit(Events.createLogin());
      longInterval.awaitDelivered(1);
      for (int i = 0; i < 5; i++) {
        String previousState = readStateFiles(defaultInterval);
        defaultInterval.commit(Events.createLogin());
        defaultInterval.awaitDelivered(i + 1);
        Testbed.waitUntil("an fsync", () -> !readStateFiles(defaultInterval).equals(previousState));
      }
      assertEquals(initialState, readStateFiles(longInterval));
    }
  }

  private static String readStateFiles(Node node) {
    return Testbed.listFiles(node.getSpoolDirectory()).stream()
        .filter(file -> file.getFileName().toString().startsWith("state."))
        .map(file -> Arrays.toString(Testbed.callUnchecked(() -> Files.readAllBytes(file))))
        .toList()
        .toString();
  }

  @Test
  void encodingErrorMakesDeadLetterAndDeliveryContinues() {
    Path template = Testbed.createFile("body.j2", "{{ 10 // (userId|length) }}");
    try (Node node =
        new Node(
            reachable
                + "format=template\ntemplate-file="
                + template
                + "\ndead-letter-topic="
                + topic
                + "-dead")) {
      node.commit(Events.createLogin("shop", ""), Events.createLogin("shop", "ab"));
      assertEquals(5, readBodies(1).get(0).asInt());
      JsonNode deadLetter = Events.parseBody(pulsar.readMessages(topic + "-dead", 1).get(0));
      assertTrue(
          deadLetter.get("cause").asText().startsWith("it cannot be encoded")
              && deadLetter.get("body").isNull(),
          deadLetter.toString());
    }
  }

  @Test
  void newerSlotIsUntouchedAndNewSlotIsUsed() throws Exception {
    Files.createDirectories(home.resolve("data/keypulse/slot-0"));
    Files.writeString(home.resolve("data/keypulse/slot-0/format"), "2\n");
    try (Node node = new Node(home, reachable)) {
      awaitLogLine(node, "newer Keypulse", "slot-0");
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
    }
    assertEquals(1, Testbed.listFiles(home.resolve("data/keypulse/slot-0")).size());
  }

  /**
   * The fixture has cursors, a backlog, a spill queue, a dead letter, a rollback and a prepare
   * record without a commit marker.
   */
  @Test
  void opensFormatOneFixtureCompletely() {
    Program.run(Path.of("."), "cp", "-R", "src-test/spool-format-1/slot-0", home.toString());
    String options =
        """
        spool-dir=%1$s
        url=%2$s
        topic=%3$s
        key=one
        dead-letter-topic=%3$s-dead
        routes=behind
        route-behind-url=%2$s
        route-behind-topic=%3$s-behind
        route-behind-key=one
        """;
    try (Node node = new Node(options.formatted(home, pulsar.url, topic))) {
      List<String> spilled = IntStream.range(0, 10).mapToObj(i -> "parked-" + i).toList();
      List<String> all =
          new ArrayList<>(IntStream.range(0, 10).mapToObj(i -> "delivered-" + i).toList());
      all.add("poison");
      all.addAll(spilled);
      all.addAll(List.of("administrator", "in-doubt"));
      assertEquals(all, getUserIds(pulsar.readMessages(topic + "-behind", all.size())));
      List<Message<byte[]>> remaining = pulsar.readMessages(topic, 12);
      assertEquals(all.subList(11, all.size()), getUserIds(remaining));
      assertEquals(
          "ada",
          Testbed.parseJson(Events.parseBody(remaining.get(10)).get("representation").asText())
              .get("username")
              .asText());
      assertEquals("true", remaining.get(11).getProperty("indoubt"));
      JsonNode deadLetter = Events.parseBody(pulsar.readMessages(topic + "-dead", 1).get(0));
      assertTrue(
          deadLetter.get("body").asText().contains("poison")
              && deadLetter.get("cause").asText().contains("cannot be rendered"));
      assertFalse(node.getLog().toLowerCase(Locale.ROOT).contains("corrupt"));
      assertEquals(0, node.factory.getEngine().getStatus(false).get("damagedSegments").asInt());
    }
  }

  /** For tests in which the log line is itself the requirement. */
  private static void awaitLogLine(Node node, String... fragments) {
    try {
      Testbed.waitUntil("a log line", () -> !findLogLines(node, fragments).isEmpty());
    } catch (AssertionError timeout) {
      throw new AssertionError(
          "No line has " + List.of(fragments) + ":\n" + node.getLog(), timeout);
    }
  }

  private static List<String> findLogLines(Node node, String... fragments) {
    return node.getLog()
        .lines()
        .filter(line -> Arrays.stream(fragments).allMatch(line::contains))
        .toList();
  }

  private static List<String> getUserIds(List<Message<byte[]>> messages) {
    return parseBodies(messages).stream().map(body -> body.findValue("userId").asText()).toList();
  }
}
