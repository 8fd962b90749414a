package io.keypulse.e2e;

import static io.keypulse.testbed.Events.assertDelivered;
import static io.keypulse.testbed.Events.assertDeliveredOnce;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import io.keypulse.testbed.Destination;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Kafka;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.RabbitMq;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.Event;

/** The delivery guarantees, tested on every kind of destination. */
@ParameterizedClass
@ValueSource(strings = {"pulsar", "kafka", "rabbitmq", "webhook"})
class BehaviourTest {
  private final Destination destination;
  private final String realm = Testbed.createUniqueName("shop");

  BehaviourTest(String kind) {
    destination =
        switch (kind) {
          case "pulsar" -> new Destination.PulsarDestination(Pulsar.sharedSecured());
          case "kafka" -> new Destination.KafkaDestination(Kafka.shared());
          case "rabbitmq" -> new Destination.RabbitMqDestination(RabbitMq.shared());
          default -> new Destination.WebhookDestination();
        };
    destination.createTarget(realm);
  }

  @AfterEach
  void close() {
    destination.close();
  }

  private Node startNode(String extraSettings) {
    return new Node(
        destination.getSettings() + "password=" + destination.getPassword() + "\n" + extraSettings);
  }

  private void assertNoDeadLetter(Node node) {
    assertEquals(0, node.getRouteStatus("default").get("deadLettered").asInt());
  }

  private static void waitForState(Node node, String route, String state) {
    Testbed.waitUntil(
        "route " + route + " to be " + state,
        () -> node.getRouteStatus(route).get("state").asText().equals(state));
  }

  @Test
  void deliversInOrderPerKeyBesideUnreachableRoute() {
    String unreachableRoute =
        destination
            .getSettings()
            .replaceFirst(":\\d+", ":" + Testbed.findFreePort())
            .lines()
            .map(line -> "route-unreachable-" + line + "\n")
            .collect(Collectors.joining());
    List<Event> events = Events.createLogins(realm, 3000, 40);
    try (Node node = startNode("routes=unreachable\n" + unreachableRoute)) {
      node.commitEach(events);
      assertDeliveredOnce(events, destination.readEvents(realm, events.size()));
      waitForState(node, "unreachable", "failing");
    }
  }

  @Test
  void serverRestartLosesNothing() {
    List<Event> events = Events.createLogins(realm, 4000, 40);
    try (Node node = startNode("")) {
      CompletableFuture<Void> stopped = new CompletableFuture<>();
      CompletableFuture<Void> sending =
          CompletableFuture.runAsync(() -> {
            for (int i = 0; i < events.size(); i++) {
              node.commit(events.get(i));
              // Paced, so that the server stops while events are in flight.
              Testbed.sleepMillis(stopped.isDone() ? 0 : 1);
              if (i == events.size() - 100) {
                stopped.join();
              }
            }
          });
      node.awaitDelivered(100);
      destination.stop();
      stopped.complete(null);
      try {
        sending.join();
        waitForState(node, "default", "failing");
      } finally {
        destination.start();
      }
      node.awaitDelivered(events.size());
      waitForState(node, "default", "ok");
      assertNoDeadLetter(node);
    }
    assertDelivered(events, destination.readEvents(realm, events.size()));
  }

  @Test
  void unresponsiveServerLosesNothing() {
    List<Event> events = Events.createLogins(realm, 600, 20);
    try (Node node = startNode(String.join("=2\n", destination.getTimeoutOptions()) + "=2")) {
      node.commitEach(events.subList(0, 100));
      node.awaitDelivered(100);
      destination.setFrozen(true);
      try {
        node.commitEach(events.subList(100, 600));
        // No default timeout is under ten seconds, so this shows that the options apply.
        Testbed.waitUntil(
            "a timeout",
            Duration.ofSeconds(9),
            () -> node.getRouteStatus("default").at("/lastError/kind").asText().equals("timeout"));
      } finally {
        destination.setFrozen(false);
      }
      node.awaitDelivered(600);
    }
    assertDelivered(events, destination.readEvents(realm, 600));
  }

  @Test
  void recoversWhenPasswordFileIsCorrected() throws Exception {
    Path password = Testbed.createFile("password", "marker-wrong\n");
    List<Event> events = Events.createLogins(realm, 50, 5);
    try (Node node = new Node(destination.getSettings() + "password-file=" + password)) {
      node.commitEach(events);
      node.waitForError("default", "unauthenticated");
      Files.writeString(password, destination.getPassword() + "\n");
      assertDeliveredOnce(events, destination.readEvents(realm, 50));
      assertNoDeadLetter(node);
      assertFalse(node.getLog().contains("marker"));
    }
  }

  @Test
  void oversizedEventBecomesDeadLetterAndBlocksNothing() {
    List<Event> smallEvents =
        Stream.generate(() -> Events.createLogin(realm, "u")).limit(40).toList();
    List<Event> all = new ArrayList<>(smallEvents);
    all.add(20, Events.createLargeLogin(realm, "u", 8 << 20));
    try (Node node = startNode("")) {
      node.commit(all.toArray());
      node.awaitCounter("default", "deadLettered", 1);
      node.awaitDelivered(40);
      assertEquals(1, node.getRouteStatus("default").get("deadLettered").asInt());
    }
    assertDelivered(smallEvents, destination.readEvents(realm, 40));
  }

  @Test
  void failingTopicStallsOnlyItself() {
    String missingRealm = Testbed.createUniqueName("missing");
    List<Event> blockedEvents = Events.createLogins(missingRealm, 1500, 5);
    try (Node node = startNode("")) {
      node.commitEach(blockedEvents);
      node.commitEach(Events.createLogins(realm, 500, 5));
      assertEquals(500, destination.readEvents(realm, 500).size());
      waitForState(node, "default", "failing");
      destination.createTarget(missingRealm);
      node.awaitDelivered(2000);
      assertNoDeadLetter(node);
    }
    assertDelivered(blockedEvents, destination.readEvents(missingRealm, blockedEvents.size()));
  }
}
