package io.keypulse.e2e;

import static io.keypulse.testbed.Events.assertDeliveredOnce;
import static io.keypulse.testbed.Events.parseBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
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
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Message;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;

/** The commands that inspect and repair a spool, with and without a running node. */
class SpoolCommandsTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final String topic = Testbed.createUniqueName("topic");
  private final String reachable = "url=" + pulsar.url + "\ntopic=" + topic + "\n";
  private final String unreachable = "url=pulsar://127.0.0.1:" + Testbed.findFreePort() + "\n";

  /** Longer than the maximum path of a Unix socket. */
  private final Path home = Testbed.createDirectory("node").resolve("long-".repeat(25));

  @Test
  void statusShowsSameBacklogRunningAndStoppedAndWritesNothing() {
    String options =
        unreachable
            + "realms=shop\nspool-max-size=8MiB\nroutes=healthy\n"
            + reachable.replaceAll("(?m)^", "route-healthy-");
    Command command = Command.createIn(home, options);
    command.run("status").assertFailure("Has Keycloak started?");
    assertFalse(Files.exists(home.resolve("data")));
    List<Event> events = Events.createLogins("shop", 3000, 40);
    events.get(0).setTime(System.currentTimeMillis() - 7_200_000);
    try (Node node = new Node(home, options)) {
      node.commitEach(events);
      command.awaitRouteValue("default", "/state", "failing");
      Testbed.waitUntil(
          "a rate",
          () -> {
            node.commit(Events.createLogin("other", "u"));
            return command.getRouteStatus("healthy").get("eventsPerSecond").asDouble() > 0;
          });
      command.awaitRouteValue("healthy", "/backlog/events", 0);
      String output = command.run("status").assertSuccess().out();
      assertTrue(
          output.matches("(?s).*running.*% full.*default +failing +3,000 .* 2h.*healthy +ok +0 .*"),
          output);
      assertTrue(
          output.contains("default: last error") && output.contains("cannot connect"), output);
      assertEquals(
          "rw-------",
          PosixFilePermissions.toString(
              Testbed.callUnchecked(() ->
                  Files.getPosixFilePermissions(
                      node.getSpoolDirectory().resolve("slot-0/control")))));

      Command.Running watch = command.start("status --watch --json");
      Testbed.waitUntil("two status lines", () -> watch.getOutput().lines().count() >= 2);
      watch.program().stop();
    }
    Map<Path, Long> before = getModificationTimes();
    JsonNode stopped = command.getRouteStatus("default");
    assertEquals("stopped", stopped.get("state").asText());
    assertEquals(3000, stopped.at("/backlog/events").asInt());
    assertEquals(events.get(0).getTime(), stopped.at("/backlog/since").asLong());
    assertTrue(stopped.at("/backlog/bytes").asLong() > 3000 * 50);
    assertTrue(stopped.at("/lastError/cause").asText().contains("cannot connect"));
    assertEquals(before, getModificationTimes());

    Command.Result withInvalidConfig =
        Command.createIn(home, unreachable + "token=${NOT_SET_HERE}").run("status").assertSuccess();
    assertTrue(
        withInvalidConfig.errors().contains("in this shell")
            && withInvalidConfig.out().contains("3,000"));
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void skipFreesFullSpool(boolean isRunning) throws Exception {
    try (Relay relay = pulsar.createRelay()) {
      String options =
          pulsar.getRelaySettings("")
              + "topic="
              + topic
              + "\nspool-max-size=4MiB\npersonal-data=drop";
      Command command = Command.createIn(home, options);
      Node node = new Node(home, options);
      List<String> acceptedIds = fillSpool(node);
      assertTrue(command.getRouteStatus("default").get("refused").asInt() > 0);
      if (!isRunning) {
        node.close();
      }
      command.run("skip --route defualt --yes").assertFailure("Did you mean \"default\"?");
      command.run("skip --route default").assertFailure("nothing was changed");
      command
          .run("skip --route default --yes --export conf/keycloak.conf")
          .assertFailure("nothing was skipped");
      assertEquals(
          acceptedIds.size(), command.getRouteStatus("default").at("/backlog/events").asInt());

      command.run("skip --route default --export backlog.json", "yes\n").assertSuccess();
      List<JsonNode> exported =
          Files.readAllLines(home.resolve("backlog.json")).stream()
              .map(Testbed::parseJson)
              .toList();
      assertEquals(acceptedIds, exported.stream().map(event -> event.get("id").asText()).toList());
      assertFalse(exported.get(0).get("details").has("username"), "the route's privacy applies");
      assertEquals(acceptedIds.size(), command.getRouteStatus("default").get("skipped").asInt());

      try (Node runningNode = isRunning ? node : new Node(home, options)) {
        Event next = Events.createLogin();
        assertNull(Subprocess.getRejection(() -> runningNode.commit(next)));
        command.awaitRouteValue("default", "/backlog/events", 1);
        relay.open();
        assertDeliveredOnce(List.of(next), parseBodies(pulsar.readMessages(topic, 1)));
      }
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void deadLettersAreListedShownRetriedAndDropped(boolean isRunning) {
    List<Event> events = Events.createLogins("shop\u001b[2J\u009b", 6, 1);
    List<String> ids = events.stream().map(Event::getId).toList();
    Set<String> rejectedIds = ConcurrentHashMap.newKeySet();
    rejectedIds.addAll(ids);
    try (HttpMock endpoint =
        new HttpMock(call ->
            HttpMock.Reply.of(rejectedIds.contains(call.getHeader("X-EventId")) ? 422 : 204))) {
      String options = "url=" + endpoint.url;
      Command command = Command.createIn(home, options);
      Node node = new Node(home, options);
      node.commitEach(events);
      command.awaitRouteValue("default", "/deadLetters", 6);
      if (!isRunning) {
        node.close();
      }
      String table = command.run("dead-letters list").assertSuccess().out();
      assertTrue(
          table.contains(ids.get(5))
              && table.contains("422")
              && table.contains("shop\\u001b[2J\\u009b"),
          table);
      assertEquals(
          events.get(1).getRealmName(),
          command
              .runJson("dead-letters show " + ids.get(1))
              .get(0)
              .at("/event/realmName")
              .asText());
      command
          .run("dead-letters drop " + ids.get(0) + " nothing")
          .assertFailure("no dead letter has the id");
      command.run("dead-letters drop " + ids.get(2)).assertSuccess();

      rejectedIds.removeAll(List.of(ids.get(1), ids.get(3)));
      assertEquals(
          1, command.runJson("dead-letters retry " + ids.get(3)).get(0).get("events").asInt());
      if (isRunning) {
        node.close();
        node = new Node(home, options);
      }
      assertEquals(
          List.of(ids.get(0), ids.get(1), ids.get(4), ids.get(5)), listDeadLetterIds(command));

      command.run("dead-letters retry --all").assertFailure("rejected 3 events");
      assertEquals(List.of(ids.get(0), ids.get(4), ids.get(5)), listDeadLetterIds(command));
      assertEquals(6 + 1 + 4, endpoint.getCalls().size());

      endpoint.handler = call -> HttpMock.Reply.of(503);
      command.run("dead-letters retry --all --timeout 3s").assertFailure("503");
      command.run("dead-letters drop --all", "no\n").assertFailure("nothing was changed");
      assertEquals(3, listDeadLetterIds(command).size());
      command.run("dead-letters drop --all --yes").assertSuccess();
      assertEquals(List.of(), listDeadLetterIds(command));
      assertTrue(
          Testbed.listFiles(home).stream()
              .noneMatch(file -> file.toString().contains("dead-letters")));
      if (isRunning) {
        node.close();
      }
    }
  }

  @Test
  void drainDeliversUnlockedSlotOnly() {
    List<Event> events = Events.createLogins("shop", 5000, 40);
    Node node =
        new Node(
            home,
            unreachable
                + "routes=removed\nroute-removed-"
                + unreachable
                + "route-removed-realms=other");
    node.commitEach(events);
    node.commit(Events.createLogin("other", "u"));
    Command otherHome = Command.create(reachable);
    String drain = "drain --spool-dir " + node.getSpoolDirectory();
    Command.createIn(home, unreachable).awaitRouteValue("removed", "/backlog/events", 1);
    otherHome.run(drain).assertFailure("every slot is in use");
    otherHome.run(drain + "/slot-0").assertFailure("is not a spool directory");
    node.simulateCrash();

    Command.create(unreachable).run(drain + " --timeout 3s").assertFailure("cannot connect");
    otherHome
        .run(drain)
        .assertFailure("route \"removed\" has 1 events, and is not in the configuration");
    assertDeliveredOnce(
        events,
        parseBodies(pulsar.readMessages(topic, 5001)).stream()
            .filter(body -> body.get("realmName").asText().equals("shop"))
            .toList());
    new Command(home).run("skip --route removed --yes").assertSuccess();
    otherHome.run(drain).assertSuccess();
    assertEquals(0, Testbed.getDirectorySize(node.getSpoolDirectory()));
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void replaySendsRetainedEventsOfTimeRangeWithSameIds(boolean isRunning) {
    String options =
        reachable
            + "events=LOGIN\nretention=1d\nroutes=all\nroute-all-url="
            + pulsar.url
            + "\nroute-all-topic=all-"
            + topic;
    Command command = Command.createIn(home, options);
    List<Event> events = Events.createLogins("shop", 900, 40);
    long start = System.currentTimeMillis() - 3_600_000;
    for (int i = 0; i < events.size(); i++) {
      events.get(i).setTime(start + i * 1000L);
    }
    Event expired = Events.createLogin();
    expired.setTime(start - 86_400_000);
    Event logout = Events.createEvent(EventType.LOGOUT, "shop", "u");
    logout.setTime(start + 150_000);
    Node node = new Node(home, options);
    node.commit(expired, logout);
    node.commitEach(events);
    node.awaitDelivered(901);
    Testbed.waitUntil(
        "the oldest to expire",
        () -> command.runJson("status").get(0).at("/slots/0/kept/events").asInt() == 901);
    if (!isRunning) {
      node.close();
    }
    String times =
        " --since %s --until %s"
            .formatted(
                Instant.ofEpochMilli(start + 100_000), Instant.ofEpochMilli(start + 300_000));
    assertEquals(
        200, command.runJson("replay --route default" + times).get(0).get("events").asInt());
    List<Message<byte[]>> messages = pulsar.readMessages(topic, 1101);
    assertEquals(
        901, messages.stream().filter(message -> !message.hasProperty("replayed")).count());
    assertDeliveredOnce(
        events.subList(100, 300),
        parseBodies(
            messages.stream()
                .filter(message -> "true".equals(message.getProperty("replayed")))
                .toList()));
    assertEquals(
        901, command.runJson("replay --route all --since 30d").get(0).get("events").asInt());
    if (isRunning) {
      node.close();
    }
    try (Node withoutRetention = new Node(home, reachable)) {
      withoutRetention.commit(Events.createLogin());
      Testbed.waitUntil(
          "the retained events to be deleted",
          () ->
              command
                  .run("replay --route default --since 2h")
                  .errors()
                  .contains("no events are retained"));
    }
  }

  @Test
  void stalledRetryDuplicatesNothingAndDropDeletesOnlyConfirmedDeadLetters() throws Exception {
    List<Event> events =
        List.of(
            Events.createLogin("shop", "a"),
            Events.createLogin("shop", "b"),
            Events.createLogin("shop", "c"));
    try (HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(422));
        Node node = new Node(home, "url=" + endpoint.url)) {
      Command command = Command.createIn(home, "url=" + endpoint.url);
      for (Event event : events) {
        node.commit(event);
        command.awaitRouteValue("default", "/deadLetters", events.indexOf(event) + 1);
      }
      Map<String, Integer> statusCodes =
          Map.of(events.get(0).getId(), 500, events.get(1).getId(), 204);
      endpoint.handler =
          call -> HttpMock.Reply.of(statusCodes.getOrDefault(call.getHeader("X-EventId"), 422));
      command.run("dead-letters retry --all --timeout 3s").assertFailure("500");
      assertEquals(
          List.of(events.get(0).getId(), events.get(2).getId()), listDeadLetterIds(command));

      Command.Running drop = command.start("dead-letters drop --all");
      drop.program().awaitLog("Delete 2 dead letters");
      Event late = Events.createLogin();
      node.commit(late);
      command.awaitRouteValue("default", "/deadLetters", 3);
      drop.finishWithInput("y\n").assertSuccess();
      assertEquals(List.of(late.getId()), listDeadLetterIds(command));
    }
  }

  @Test
  void drainWithLowerLimitsDropsNothing() {
    Node node = new Node(home, unreachable + "retention=1d");
    IntStream.range(0, 600)
        .forEach(i -> node.commit(Events.createLargeLogin("shop", "u", 10_000 + i)));
    node.simulateCrash();
    Command command =
        Command.createIn(home, unreachable + "spool-max-size=4MiB\nwhen-full=drop-oldest");
    command.run("drain --timeout 3s").assertFailure("cannot connect");
    assertEquals(600, command.getRouteStatus("default").at("/backlog/events").asInt());
    assertEquals(600, command.runJson("status").get(0).at("/slots/0/kept/events").asInt());
  }

  @Test
  void unreadableSlotIsAnError() throws Exception {
    Node node = new Node(home, unreachable);
    node.simulateCrash();
    Path slot = node.getSpoolDirectory().resolve("slot-0");
    Files.setPosixFilePermissions(slot, Set.of());
    List<String> withoutPrivileges = List.of("unshare", "--map-user=1000", Command.PATH, "status");
    Program status = new Program(home, Map.of(), withoutPrivileges);
    assertEquals(1, status.awaitExit());
    assertTrue(status.getLog().contains("Run the command as Keycloak's user"), status.getLog());
    Files.setPosixFilePermissions(slot, PosixFilePermissions.fromString("rwx------"));
  }

  @Test
  void commandsIgnoreSlotCopiesAndUnrelatedFiles() throws Exception {
    List<Event> events = Events.createLogins("shop", 10, 2);
    Path spool = createStoppedSpool(events);
    Program.run(spool, "cp", "-R", "slot-0", "slot-0.bak");
    Files.writeString(spool.resolve("slot-0.tar.gz"), "archive");
    Files.writeString(spool.resolve("slot-0/notes.txt"), "notes");
    Map<Path, Long> before = getModificationTimes();
    before
        .keySet()
        .removeIf(file -> file.startsWith(spool.resolve("slot-0")) && !file.endsWith("notes.txt"));

    Command command = Command.createIn(home, reachable);
    assertEquals(1, command.runJson("status").get(0).get("slots").size());
    assertEquals(10, command.runJson("drain").get(0).get("events").asInt());
    assertDeliveredOnce(events, parseBodies(pulsar.readMessages(topic, 10)));
    Map<Path, Long> after = getModificationTimes();
    after.keySet().retainAll(before.keySet());
    assertEquals(before, after);
  }

  @Test
  void skipDuringDrainReportsSkippedEvents() {
    createStoppedSpool(Events.createLogins("shop", 100, 5));
    try (HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(503))) {
      Command command = Command.createIn(home, "url=" + endpoint.url);
      Command.Running drain = command.start("drain --timeout 2m");
      endpoint.awaitCalls(1);
      assertEquals(
          "Skipped 100 events.\n", command.run("skip --route default --yes").assertSuccess().out());
      assertEquals("Delivered 0 events.\n", drain.awaitResult().out());
      assertEquals(0, command.runJson("status").get(0).get("slots").size(), "the slot is cleared");
    }
  }

  /** The export writes the first slot, and then blocks on the second slot's control socket. */
  @ParameterizedTest
  @ValueSource(strings = {"INT", "TERM", "KILL"})
  @Timeout(120)
  void interruptedExportLeavesNoFileAndSkipsNothing(String signal) throws Exception {
    Path spool = Testbed.createDirectory("spool");
    String options = unreachable + "spool-dir=" + spool;
    try (Node first = new Node(options);
        Node second = new Node(options)) {
      first.commitEach(Events.createLogins("shop", 1000, 5));
      second.commit(Events.createLogin());
    }
    Command command = Command.create(options);
    Path exportDirectory = Testbed.createDirectory("export");
    Command.Running skip =
        command.start("skip --route default --export " + exportDirectory.resolve("backlog.json"));
    skip.program().awaitLog("[y/N]");
    try (ServerSocketChannel server = ServerSocketChannel.open(StandardProtocolFamily.UNIX)) {
      server.bind(UnixDomainSocketAddress.of(spool.resolve("slot-1/control")));
      skip.writeInput("y\n");
      try (SocketChannel _ = server.accept()) {
        skip.program().sendSignal(signal);
        assertNotEquals(0, skip.awaitResult().status());
      }
    }
    assertEquals(List.of(), Testbed.listFiles(exportDirectory));
    assertEquals(1000, command.getRouteStatus("default").at("/backlog/events").asInt());
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void retryAllContinuesPastRemovedRoute(boolean isRunning) {
    try (HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(422))) {
      String routeUrl = "route-current-url=" + endpoint.url;
      try (Node node =
          new Node(
              home, "routes=former,current\nroute-former-url=" + endpoint.url + "\n" + routeUrl)) {
        node.commit(Events.createLogin());
        node.awaitCounter("former", "deadLetters", 1);
        node.awaitCounter("current", "deadLetters", 1);
      }
      endpoint.handler = call -> HttpMock.Reply.of(204);
      String options = "routes=current\n" + routeUrl;
      Command command = Command.createIn(home, options);
      try (Node _ = isRunning ? new Node(home, options) : null) {
        Command.Result retry = command.run("dead-letters retry --all").assertFailure("former");
        assertEquals("Delivered 1 dead letter.\n", retry.out());
        assertEquals(0, command.getRouteStatus("current").get("deadLetters").asInt());
        assertEquals(1, command.getRouteStatus("former").get("deadLetters").asInt());
      }
    }
  }

  /** Returns the spool directory, in which the default route has the events as its backlog. */
  private Path createStoppedSpool(List<Event> events) {
    Node node = new Node(home, unreachable);
    node.commitEach(events);
    node.simulateCrash();
    return node.getSpoolDirectory();
  }

  /** Returns the ids of the accepted events. */
  private static List<String> fillSpool(Node node) {
    List<String> acceptedIds = new ArrayList<>();
    for (int rejectionCount = 0; rejectionCount < 10; ) {
      Event event = Events.createLargeLogin("shop", "u", 10_000 + acceptedIds.size());
      if (Subprocess.getRejection(() -> node.commit(event)) == null) {
        acceptedIds.add(event.getId());
        rejectionCount = 0;
      } else {
        rejectionCount++;
        Testbed.sleepMillis(100);
      }
    }
    return acceptedIds;
  }

  private static List<String> listDeadLetterIds(Command command) {
    return command.runJson("dead-letters list").stream()
        .map(deadLetter -> deadLetter.get("id").asText())
        .toList();
  }

  private Map<Path, Long> getModificationTimes() {
    return Testbed.listFiles(home).stream()
        .collect(Collectors.toMap(file -> file, file -> file.toFile().lastModified()));
  }
}
