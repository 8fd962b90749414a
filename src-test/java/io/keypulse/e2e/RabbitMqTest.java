package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Delivery;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.RabbitMq;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.keycloak.events.Event;

/** RabbitMQ-specific behavior, verified with RabbitMQ's Java client. */
class RabbitMqTest {
  private final RabbitMq rabbit = RabbitMq.shared();
  private final String realm = Testbed.createUniqueName("shop");
  private final String queue = rabbit.bindQueue(realm, "keycloak." + realm);

  private Node createNode(String options) {
    return new Node("url=" + rabbit.url + "/\n" + options);
  }

  private AMQP.BasicProperties sendAndReadProperties(Node node, Event event) {
    try (node) {
      node.commit(event);
      return rabbit.takeMessages(queue, 1).get(0).getProperties();
    }
  }

  private static void assertError(Node node, String kind, String expectedText) {
    String cause = node.waitForError("default", kind);
    assertTrue(cause.contains(expectedText), cause);
  }

  @Test
  void messagesArePersistentWithIdAndTime() {
    Event event = Events.createLogin(realm, "u");
    AMQP.BasicProperties properties =
        sendAndReadProperties(
            createNode("priority=7\ntime-to-live-seconds=60\nheader-team=iam"), event);
    assertEquals(
        List.of(2, 7, "60000", "application/json", event.getId(), event.getTime() / 1000 * 1000),
        List.of(
            properties.getDeliveryMode(),
            properties.getPriority(),
            properties.getExpiration(),
            properties.getContentType(),
            properties.getMessageId(),
            properties.getTimestamp().getTime()));
    assertEquals(
        Set.of("team", "eventkind", "eventtype", "contenttype", "eventid"),
        properties.getHeaders().keySet());
    assertEquals(
        1,
        sendAndReadProperties(
                createNode(
                    "delivery-mode=non-persistent\nexchange=amq.default\nrouting-key={realm}"),
                event)
            .getDeliveryMode());
  }

  @Test
  void connectsWithMutualTls() {
    String url =
        "url=amqps://guest:guest@127.0.0.1:"
            + rabbit.tlsPort
            + "\ntls-key-store="
            + Pki.getPath("client.pem")
            + "\n";
    Node withoutTrustStore = createNode(url);
    withoutTrustStore.commit(Events.createLogin(realm, "u"));
    withoutTrustStore.waitForError("default", "tlsUnknownIssuer");
    withoutTrustStore.simulateCrash();
    assertEquals(
        2,
        sendAndReadProperties(
                createNode(url + "tls-trust-store=" + Pki.getPath("ca.pem")),
                Events.createLogin(realm, "u"))
            .getDeliveryMode());
  }

  @Test
  void missingVirtualHostOrExchangeIsRetried() {
    Node withoutVirtualHost = createNode("virtual-host=nowhere");
    withoutVirtualHost.commit(Events.createLogin(realm, "u"));
    assertError(withoutVirtualHost, "notFound", "vhost nowhere not found");
    withoutVirtualHost.simulateCrash();
    try (Node node = createNode("exchange=to-{realm}")) {
      node.commit(Events.createLogin(realm, "u"));
      assertError(node, "notFound", "no exchange 'to-" + realm);
      rabbit.withChannel(channel -> channel.exchangeDeclare("to-" + realm, "fanout", true));
      rabbit.withChannel(channel -> channel.queueBind(queue, "to-" + realm, ""));
      assertEquals(1, rabbit.takeMessages(queue, 1).size());
    }
  }

  @Test
  void discardCountsUnroutableEvents() {
    try (Node node = createNode("unroutable=discard")) {
      node.commit(
          IntStream.range(0, 400)
              .mapToObj(i -> Events.createLogin(i % 4 == 0 ? realm : "unbound", "u"))
              .toArray());
      node.awaitCounter("default", "unwanted", 300);
      assertEquals(100, rabbit.takeMessages(queue, 100).size());
      assertEquals(100, node.getDeliveredCount());
    }
  }

  @Test
  void blockedConnectionLosesNothing() {
    List<Event> events = Events.createLogins(realm, 300, 10);
    try (Node node = createNode("confirm-timeout-seconds=1")) {
      rabbit.runControlCommand("set_vm_memory_high_watermark 0");
      try {
        node.commitEach(events);
        assertError(node, "throttled", "blocks publishers");
      } finally {
        rabbit.runControlCommand("set_vm_memory_high_watermark 0.6");
      }
      node.awaitDelivered(300);
    }
    Events.assertDelivered(
        events,
        rabbit.takeMessages(queue, 300).stream()
            .map(Delivery::getBody)
            .map(Testbed::parseJson)
            .toList());
  }

  @Test
  void queueSmallerThanBatchReceivesEachEventOnce() {
    String smallQueue = realm + "-small";
    Map<String, Object> limit = Map.of("x-max-length", 150, "x-overflow", "reject-publish");
    rabbit.withChannel(channel -> channel.queueDeclare(smallQueue, true, false, false, limit));
    List<Event> events = Events.createLogins(smallQueue, 400, 5);
    List<JsonNode> received = new ArrayList<>();
    try (Node node = createNode("exchange=amq.default\nrouting-key={realm}")) {
      node.commit(events.toArray());
      Testbed.waitUntil("a retry", () -> node.getRouteStatus("default").get("retried").asInt() > 0);
      rabbit.withChannel(channel -> {
        Testbed.waitUntil(
            "each event",
            () -> {
              for (long remaining = channel.messageCount(smallQueue); remaining > 0; remaining--) {
                received.add(Testbed.parseJson(channel.basicGet(smallQueue, true).getBody()));
              }
              return received.size() >= events.size();
            });
        return received;
      });
    }
    Events.assertDeliveredOnce(events, received);
  }

  @Test
  void routingKeyCountMayExceedChannelMax() {
    rabbit.bindQueue(queue, realm + ".*");
    try (Node node = createNode("routing-key={realm}.{userId}")) {
      node.commit(
          IntStream.range(0, 3000).mapToObj(i -> Events.createLogin(realm, "u" + i)).toArray());
      assertEquals(3000, rabbit.takeMessages(queue, 3000).size());
      assertFalse(node.getLog().contains("failing"), node.getLog());
    }
  }

  @Test
  void headerOverFrameMaxBecomesDeadLetter() {
    try (Node node = createNode("header-padding={details.padding}")) {
      node.commit(
          Events.createLargeLogin(realm, "u", 200_000),
          Events.createLargeLogin(realm, "u", 100_000));
      node.awaitCounter("default", "deadLettered", 1);
      assertEquals(1, rabbit.takeMessages(queue, 1).size());
    }
  }

  @Test
  void urlSetsAuthMechanismAndFrameMax() {
    Event event = Events.createLargeLogin(realm, "u", 900_000);
    try (Node node = createNode("url=" + rabbit.url + "?auth_mechanism=amqplain&frame_max=8192")) {
      node.commit(event);
      JsonNode body = Testbed.parseJson(rabbit.takeMessages(queue, 1).get(0).getBody());
      assertEquals(event.getDetails().get("padding"), body.at("/details/padding").asText());
    }
  }

  @Test
  void heartbeatsKeepIdleConnectionAndCloseDeadOne() {
    try (Relay relay = new Relay(Testbed.findFreePort(), rabbit.port).open();
        Node node =
            createNode("url=amqp://127.0.0.1:" + relay.port + "\nrequested-heartbeat-seconds=1")) {
      node.commit(Events.createLogin(realm, "u"));
      node.awaitDelivered(1);
      // Idle time is the input: without heartbeats, either side would disconnect after 2 s.
      Testbed.sleepMillis(3500);
      node.commit(Events.createLogin(realm, "u"));
      node.awaitDelivered(2);
      assertEquals(1, relay.accepted.get());
      relay.holdsReplies = true;
      node.commit(Events.createLogin(realm, "u"));
      assertError(node, "timeout", "heartbeats have stopped");
      relay.holdsReplies = false;
      node.awaitDelivered(3);
    }
  }

  @Test
  void otherProtocolIsReported() {
    Node node = createNode("url=amqp://127.0.0.1:" + rabbit.tlsPort);
    node.commit(Events.createLogin(realm, "u"));
    assertError(node, "protocol", "does not use AMQP");
    node.simulateCrash();
  }

  @Test
  void channelIdIsReusedAfterBrokerClosesChannel() {
    Event undeliverable = Events.createLogin(realm, "u");
    undeliverable.getDetails().put("exchange", "missing");
    Node node = createNode("url=" + rabbit.url + "?channel_max=1\nexchange=amq.{details.exchange}");
    node.commit(undeliverable);
    Testbed.waitUntil("retries", () -> node.getRouteStatus("default").get("retried").asInt() > 1);
    Event deliverable = Events.createLogin(realm, "u");
    deliverable.getDetails().put("exchange", "topic");
    node.commit(deliverable);
    assertEquals(1, rabbit.takeMessages(queue, 1).size());
    node.simulateCrash();
  }

  /** A token is sent in place of the password. */
  @Test
  void renewedTokenOpensNewConnection() throws Exception {
    Path token = Testbed.createFile("token", "guest");
    try (Node node = createNode("token-file=" + token)) {
      node.commit(Events.createLogin(realm, "u"));
      node.awaitDelivered(1);
      Files.writeString(token, "renewed");
      node.commit(Events.createLogin(realm, "u"));
      node.waitForError("default", "unauthenticated");
      Files.writeString(token, "guest");
      node.awaitDelivered(2);
    }
  }

  @Test
  void keteRouteUsesTlsAndAuthentication() throws Exception {
    String lines =
        "kind=amqp-0.9.1\n"
            + "host=127.0.0.1\n"
            + "exchange=amq.topic\n"
            + "routing-key=keycloak.${realmLowerCase}\n"
            + "tls.enabled=true\n"
            + "port="
            + rabbit.tlsPort
            + "\n"
            + KeteTest.buildStore("trust-store", "pem-file-path", "ca.pem")
            + KeteTest.buildStore("key-store", "pem-file-path", "client.pem");
    for (String wrongCredentials :
        List.of("username=nobody\npassword=guest", "username=guest\npassword=wrong")) {
      Node node = new Node(KeteTest.buildDestination("r", lines + wrongCredentials));
      node.commit(Events.createLogin(realm, "u"));
      node.waitForError("r", "unauthenticated");
      node.simulateCrash();
    }
    Node node = new Node(KeteTest.buildDestination("r", lines + "username=guest\npassword=guest"));
    assertEquals(2, sendAndReadProperties(node, Events.createLogin(realm, "u")).getDeliveryMode());
  }

  @Test
  void keteRouteDelivers() {
    String lines =
        "kind=amqp-0.9.1\n"
            + "host=127.0.0.1\n"
            + "port=%d\n"
            + "exchange=amq.topic\n"
            + "routing-key=keycloak.${realmLowerCase}\n"
            + "priority=3\n"
            + "headers.team=iam\n"
            + "publisher-confirms=false";
    Node node = new Node(KeteTest.buildDestination("r", lines.formatted(rabbit.port)));
    node.commit(Events.createLogin("unbound", "u"));
    node.awaitCounter("r", "unwanted", 1);
    AMQP.BasicProperties properties = sendAndReadProperties(node, Events.createLogin(realm, "u"));
    assertEquals(Set.of("team", "eventkind", "eventtype"), properties.getHeaders().keySet());
    assertEquals(
        "application/json 2 3",
        properties.getContentType()
            + " "
            + properties.getDeliveryMode()
            + " "
            + properties.getPriority());
    assertNull(properties.getMessageId());
    assertNull(properties.getTimestamp());
  }
}
