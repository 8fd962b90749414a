package io.keypulse.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.keypulse.bridge.StartupException;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Kafka;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Testbed;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.utils.Utils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.Event;

/** Kafka-specific behavior, verified with Kafka's Java client. */
class KafkaTest {
  private final Kafka kafka = Kafka.shared();
  private final String topic = kafka.createTopic(Testbed.createUniqueName("topic"));

  private Node createNode(String options) {
    return new Node("url=kafka://" + kafka.plain + "\ntopic=" + topic + "\n" + options);
  }

  private ConsumerRecord<String, byte[]> sendAndRead(Node node, Object event) {
    try (node) {
      node.commit(event);
      node.awaitCounter(
          node.factory.getEngine().getInfo().routes().keySet().iterator().next(), "delivered", 1);
      return kafka.readRecords(topic, 1).get(0);
    }
  }

  static Map<String, String> readHeaders(ConsumerRecord<?, ?> record) {
    Map<String, String> headers = new LinkedHashMap<>();
    record
        .headers()
        .forEach(header -> headers.put(header.key(), new String(header.value(), UTF_8)));
    return headers;
  }

  @Test
  void recordsHaveJavaPartitioningEventTimeAndHeaders() {
    List<Event> events = Events.createLogins("shop", 300, 300);
    events.forEach(event -> event.setTime(event.getTime() - 60_000));
    try (Node node =
        createNode("url=kafka://127.0.0.1:" + Testbed.findFreePort() + "," + kafka.plain)) {
      node.commit(events.toArray());
      for (ConsumerRecord<String, byte[]> record : kafka.readRecords(topic, 300)) {
        var body = Testbed.parseJson(record.value());
        assertEquals(body.get("userId").asText(), record.key());
        assertEquals(
            Utils.toPositive(Utils.murmur2(record.key().getBytes(UTF_8))) % 3, record.partition());
        assertEquals(body.get("time").asLong(), record.timestamp());
        assertEquals(
            Map.of(
                "eventkind",
                "EVENT",
                "eventtype",
                "LOGIN",
                "contenttype",
                "application/json",
                "eventid",
                body.get("id").asText()),
            readHeaders(record));
      }
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"plain", "SCRAM-SHA-256", "SCRAM-SHA-512"})
  void authenticatesWithPassword(String mechanism) {
    String options = "url=kafka://%s\nsasl-mechanism=%s\nusername=%s\npassword-file=%s";
    assertEquals(
        "u",
        sendAndRead(
                createNode(
                    options.formatted(
                        kafka.sasl,
                        mechanism,
                        Kafka.USER,
                        Testbed.createFile("password", Kafka.getPassword(mechanism)))),
                Events.createLogin())
            .key());
  }

  /** The broker's default validator accepts unsigned tokens. */
  private static String createToken() {
    Base64.Encoder base64 = Base64.getUrlEncoder().withoutPadding();
    String claims =
        "{\"sub\":\"sender\",\"exp\":%d}".formatted(Instant.now().getEpochSecond() + 600);
    return base64.encodeToString("{\"alg\":\"none\"}".getBytes(UTF_8))
        + "."
        + base64.encodeToString(claims.getBytes(UTF_8))
        + ".";
  }

  private static HttpMock startIssuer() {
    return new HttpMock(call ->
        new HttpMock.Reply(
            200, "{\"access_token\":\"" + createToken() + "\",\"expires_in\":\"600\"}", Map.of()));
  }

  @Test
  void replacesRejectedOauthToken() {
    try (HttpMock issuer = startIssuer()) {
      String options =
          "url=kafka://%s\n"
              + "sasl-mechanism=OAUTH\n"
              + "oauth-token-url=%s\n"
              + "oauth-client-id=a\n"
              + "oauth-client-secret=b";
      var validHandler = issuer.handler;
      var invalidReply = new HttpMock.Reply(200, "{\"access_token\":\"a.b.\"}", Map.of());
      issuer.handler =
          call -> issuer.getCalls().size() == 1 ? invalidReply : validHandler.apply(call);
      Node node =
          createNode(options.formatted(kafka.sasl, issuer.url) + "\nconnection-timeout-seconds=2");
      assertEquals("u", sendAndRead(node, Events.createLogin()).key());
      assertEquals(2, issuer.getCalls().size());
    }
  }

  @Test
  void authenticatesWithTokenFile() {
    String options =
        "url=kafka://" + kafka.sasl + "\ntoken-file=" + Testbed.createFile("token", createToken());
    assertEquals("u", sendAndRead(createNode(options), Events.createLogin()).key());
  }

  @ParameterizedTest
  @CsvSource({"hostname, localhost, ca.pem", "certificate, 127.0.0.1, other-ca.pem"})
  void eachTlsVerificationCanBeDisabled(String check, String host, String trustStore) {
    String options =
        "url=kafka+ssl://%s:%d\ntls-verify-%s=false\ntls-trust-store=%s\ntls-key-store=%s";
    Node node =
        createNode(
            options.formatted(
                host, kafka.tlsPort, check, Pki.getPath(trustStore), Pki.getPath("client.pem")));
    // The warning is what is asserted here.
    node.awaitLog("tls-verify-" + check + " is false");
    assertEquals("u", sendAndRead(node, Events.createLogin()).key());
  }

  @Test
  void unresponsiveBrokerTimesOut() {
    try (Relay relay = new Relay(Testbed.findFreePort(), kafka.tlsPort).open()) {
      relay.setFrozen(true);
      Node node =
          createNode("url=kafka://127.0.0.1:" + relay.port + "\nconnection-timeout-seconds=1");
      node.commit(Events.createLogin());
      long startNanos = System.nanoTime();
      String cause = node.waitForError("default", "timeout");
      assertTrue(cause.contains("no broker has answered in time"), cause);
      assertTrue(System.nanoTime() - startNanos < 9e9, "the default timeout of 10 s was used");
      node.simulateCrash();
    }
  }

  @Test
  void mutualTlsVerifiesIssuerAndHostname() {
    String identity =
        "connection-timeout-seconds=1\ntls-key-store="
            + Pki.getPath("client.jks")
            + "\ntls-key-store-password=store-pass\ntls-key-password=key-pass\n";
    String trust = "tls-trust-store=" + Pki.getPath("ca.pem") + "\n";
    for (String untrustedOptions :
        List.of(
            "url=kafka+ssl://127.0.0.1:" + kafka.tlsPort,
            trust + "url=kafka+ssl://localhost:" + kafka.tlsPort)) {
      Node node = createNode(identity + untrustedOptions);
      node.commit(Events.createLogin());
      // librdkafka reports an unknown CA and a wrong host name alike.
      String cause = node.waitForError("default", "tlsUnknownIssuer");
      assertTrue(cause.contains("certificate verify failed"), cause);
      node.simulateCrash();
    }
    assertEquals(
        "u",
        sendAndRead(
                createNode(identity + trust + "url=kafka+ssl://127.0.0.1:" + kafka.tlsPort),
                Events.createLogin())
            .key());
  }

  @Test
  void appliesPropertiesAndOmitsKey() {
    try (Node node =
        createNode("key=none\nkafka-message-max-bytes=2000\nkafka-compression.codec=zstd")) {
      node.commit(Events.createLargeLogin("shop", "u", 3000), Events.createLogin());
      node.awaitCounter("default", "deadLettered", 1);
      assertNull(kafka.readRecords(topic, 1).get(0).key());
    }
  }

  @ParameterizedTest
  @CsvSource({
    "kafka-acks=0, kafka-acks: this value of acks is not allowed",
    "kafka-topic-partitioner=random, could lose or reorder events",
    "kafka-enable-idempotence=false, could lose or reorder events",
    "kafka-message.timeout.ms=5000, could lose or reorder events",
    "kafka-test-mock-num-brokers=1, could lose or reorder events",
    "kafka-enable-gapless-guarantee=false, could lose or reorder events",
    "kafka-lingr-ms=5, No such configuration property: \"lingr.ms\"",
    "sasl-mechanism=SCRAM-SHA-256, sasl-mechanism: this mechanism requires a username"
  })
  void invalidOptionStopsStartup(String option, String message) {
    String error = assertThrows(StartupException.class, () -> createNode(option)).getMessage();
    assertTrue(error.contains(message), error);
  }

  @Test
  void topicSizeLimitRejectsOnlyOversizedEvent() {
    String limitedTopic = createLimitedTopic(1, 5_000);
    List<Event> small = Events.createLogins("shop", 100, 5);
    List<Event> all = new ArrayList<>(small);
    all.add(50, Events.createLargeLogin("shop", "u", 50_000));
    try (Node node = createNode("topic=" + limitedTopic + "\ndead-letter-topic=" + topic)) {
      node.commit(all.toArray());
      assertEquals(
          all.get(50).getId(),
          Testbed.parseJson(kafka.readRecords(topic, 1).get(0).value()).get("id").asText());
      assertStoredOnceInOrder(limitedTopic, small);
    }
  }

  /** The broker checks no sequence number in the first request that it gets from a producer. */
  @ParameterizedTest
  @CsvSource({"1, 5", "3, 5", "1, 1"})
  void rejectedFirstRequestOfProducerIsNotOvertaken(int partitionCount, int maxInFlight) {
    String limitedTopic = createLimitedTopic(partitionCount, 20_000);
    List<Event> small = Events.createLogins("shop", 20, 1);
    List<Event> all = new ArrayList<>(small);
    all.add(1, Events.createLargeLogin("shop", small.get(0).getUserId(), 50_000));
    String options = "topic=%s\nkafka-batch-num-messages=2\nkafka-max-in-flight=%d";
    try (Node node = createNode(options.formatted(limitedTopic, maxInFlight))) {
      node.commit(all.toArray());
      node.awaitDelivered(small.size());
    }
    assertStoredOnceInOrder(limitedTopic, small);
  }

  @Test
  void eventNearSizeLimitReachesTopicThatAllowsIt() {
    String largeTopic = createLimitedTopic(1, 40 << 20);
    Event event = Events.createLargeLogin("shop", "u", 31 << 20);
    try (Node node = createNode("topic=" + largeTopic)) {
      node.commit(event);
      Testbed.waitUntil(
          "a final status",
          () ->
              node.getDeliveredCount() + node.getRouteStatus("default").get("deadLettered").asInt()
                  > 0);
      assertEquals(1, node.getDeliveredCount());
    }
    // Jackson does not parse a string of this length.
    String body = new String(kafka.readRecords(largeTopic, 1).get(0).value(), UTF_8);
    assertTrue(body.contains("\"padding\":\"" + event.getDetails().get("padding") + "\""));
  }

  @Test
  void defaultTopicAcceptsFullBatchesAndDeadLetterHasBrokerReason() throws Exception {
    String defaultTopic = kafka.createTopic(Testbed.createUniqueName("default"), 1, Map.of());
    List<Event> events = new ArrayList<>();
    for (int index = 0; index < 1000; index++) {
      events.add(Events.createLargeLogin("shop", "u", 4000));
    }
    String options =
        "topic=%s\ndead-letter-topic=%s\nkafka-compression-type=none\nkafka-linger-ms=200";
    try (Node node = createNode(options.formatted(defaultTopic, topic))) {
      node.commit(events.toArray());
      node.awaitDelivered(events.size());
      node.commit(Events.createLargeLogin("shop", "u", 2 << 20));
      String deadLetter = new String(kafka.readRecords(topic, 1).get(0).value(), UTF_8);
      assertTrue(deadLetter.contains("Broker: Message size too large"), deadLetter);
    }
    assertStoredOnceInOrder(defaultTopic, events);
    assertTrue(
        kafka.countBatches(defaultTopic) < 50, "records of a rejected request were sent alone");
  }

  private String createLimitedTopic(int partitionCount, int maxMessageBytes) {
    return kafka.createTopic(
        Testbed.createUniqueName("limited"),
        partitionCount,
        Map.of("max.message.bytes", String.valueOf(maxMessageBytes)));
  }

  private void assertStoredOnceInOrder(String topic, List<Event> events) {
    Events.assertDeliveredOnce(
        events,
        kafka.readRecords(topic, events.size()).stream()
            .map(record -> Testbed.parseJson(record.value()))
            .toList());
  }

  @Test
  void rejectedRequestKeepsOrderAndDoesNotFailOtherTopics() {
    String limitedTopic = createLimitedTopic(1, 20_000);
    List<Event> small = Events.createLogins(limitedTopic, 300, 5);
    List<Event> otherEvents = Events.createLogins(topic, 1500, 5);
    List<Event> all = new ArrayList<>(small);
    all.add(35, Events.createLargeLogin(limitedTopic, "u", 50_000));
    all.add(155, Events.createLargeLogin(limitedTopic, "u", 50_000));
    all.addAll(otherEvents);
    try (Node node = createNode("topic={realm}\nkafka-batch-num-messages=10\nkafka-linger-ms=50")) {
      node.commit(all.toArray());
      node.awaitCounter("default", "deadLettered", 2);
      node.awaitDelivered(small.size() + otherEvents.size());
      assertFalse(node.getLog().contains("failing"), node.getLog());
    }
    assertStoredOnceInOrder(limitedTopic, small);
    assertStoredOnceInOrder(topic, otherEvents);
  }

  /** With two records per request, a later request is in flight when the rejection arrives. */
  @Test
  void requestAfterRejectedOneIsPurgedWithoutTimeout() {
    String limitedTopic = createLimitedTopic(1, 20_000);
    List<Event> small = Events.createLogins("shop", 41, 1);
    List<Event> all = new ArrayList<>(small.subList(1, 41));
    all.add(11, Events.createLargeLogin("shop", "u", 50_000));
    try (Node node = createNode("topic=" + limitedTopic + "\nkafka-batch-num-messages=2")) {
      node.commit(small.get(0));
      node.awaitDelivered(1);
      node.commit(all.toArray());
      node.awaitDelivered(41);
      assertFalse(node.getLog().contains("failing"), node.getLog());
    }
    assertStoredOnceInOrder(limitedTopic, small);
  }

  @Test
  void requestsShrinkToTopicSizeLimit() throws Exception {
    String limitedTopic = createLimitedTopic(1, 20_000);
    List<Event> events = Events.createLogins("shop", 1000, 5);
    try (Node node = createNode("topic=" + limitedTopic)) {
      node.commit(events.subList(0, 200).toArray());
      node.awaitDelivered(200);
      node.commit(events.subList(200, 1000).toArray());
      node.awaitDelivered(1000);
    }
    assertStoredOnceInOrder(limitedTopic, events);
    assertTrue(kafka.countBatches(limitedTopic) < 600, "only the rejected records are sent alone");
  }

  @Test
  void temporarilyDeniedTopicKeepsOrder() {
    String deniedTopic = kafka.createTopic(Testbed.createUniqueName("denied"));
    List<Event> deniedEvents = Events.createLogins(deniedTopic, 300, 5);
    List<Event> otherEvents = Events.createLogins(topic, 300, 5);
    try (Node node = createNode("topic={realm}")) {
      node.commitEach(deniedEvents.subList(0, 100));
      node.awaitDelivered(100);
      kafka.setWriteDenied(deniedTopic, true);
      for (int i = 0; i < otherEvents.size(); i++) {
        node.commit(otherEvents.get(i));
        node.commitEach(deniedEvents.subList(Math.min(100 + i, 300), Math.min(101 + i, 300)));
      }
      node.waitForError("default", "permissionDenied");
      node.awaitDelivered(400);
      kafka.setWriteDenied(deniedTopic, false);
      node.awaitDelivered(600);
    }
    assertStoredOnceInOrder(deniedTopic, deniedEvents);
    assertStoredOnceInOrder(topic, otherEvents);
  }

  @Test
  void keteVerifiesTokenEndpointWithoutBrokerHostnameVerification() throws Exception {
    try (HttpMock issuer = new HttpMock(call -> HttpMock.Reply.of(500), true)) {
      String lines =
          """
          kind=Kafka
          topic=t
          bootstrap.servers=127.0.0.1:%d
          security.protocol=SASL_SSL
          ssl.endpoint.identification.algorithm=
          ssl.truststore.location=%s
          ssl.keystore.location=%s
          sasl.mechanism=OAUTHBEARER
          sasl.jaas.config=a.Module required clientId="a" clientSecret="b";
          sasl.oauthbearer.token.endpoint.url=https://localhost:%d
          """
              .formatted(
                  kafka.tlsPort, Pki.getPath("ca.pem"), Pki.getPath("client.pem"), issuer.port);
      Node node = new Node(KeteTest.buildDestination("r", lines));
      node.commit(Events.createLogin());
      String cause = node.waitForError("r", "tokenRequest");
      assertTrue(cause.contains("wrong host name"), cause);
      node.simulateCrash();
      assertEquals(List.of(), issuer.getCalls());
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"scram", "oauth", "java-stores", "kete-stores"})
  void keteRouteDelivers(String authentication) throws Exception {
    try (HttpMock issuer = startIssuer()) {
      String sasl = "bootstrap.servers=" + kafka.sasl + "\nsecurity.protocol=SASL_PLAINTEXT\n";
      String ssl = "bootstrap.servers=127.0.0.1:" + kafka.tlsPort + "\nsecurity.protocol=SSL\n";
      String lines =
          switch (authentication) {
            case "scram" ->
                sasl
                    + "sasl.mechanism=SCRAM-SHA-512\n"
                    + "sasl.jaas.config=a.ScramLoginModule required username=\"sender\" password='"
                    + Kafka.getPassword("SCRAM-SHA-512")
                    + "';";
            case "oauth" ->
                sasl
                    + "sasl.mechanism=OAUTHBEARER\n"
                    + "sasl.jaas.config=a.Module required clientId=\"a\" clientSecret=\"b\";\n"
                    + "sasl.oauthbearer.token.endpoint.url="
                    + issuer.url;
            case "java-stores" ->
                ssl
                    + "ssl.truststore.location=%s\nssl.truststore.type=JKS\nssl.keystore.location=%s\nssl.keystore.password=store-pass\nssl.key.password=key-pass"
                        .formatted(Pki.getPath("ca.jks"), Pki.getPath("client.jks"));
            default ->
                ssl
                    + "tls.enabled=true\n"
                    + KeteTest.buildStore("trust-store", "der-file-path", "ca.der")
                    + KeteTest.buildStore("key-store", "pkcs12-file-path", "client.p12");
          };
      String common =
          "kind=kafka\n"
              + "topic=${resourceTypeLowerCase:-topic}-${realmLowerCase}\n"
              + "headers.team=iam\n"
              + "acks=1\n"
              + "linger.ms=2\n"
              + "max.request.size=900000\n"
              + "buffer.memory=1\n";
      Event event = Events.createLogin(topic.substring("topic-".length()), "u");
      event.setTime(1);
      ConsumerRecord<String, byte[]> record =
          sendAndRead(new Node(KeteTest.buildDestination("r", common + lines)), event);
      assertEquals("LOGIN", record.key());
      assertEquals(
          "{team=iam, eventkind=EVENT, eventtype=LOGIN, contenttype=application/json}",
          readHeaders(record).toString());
      assertTrue(record.timestamp() > 1, "the time of sending");
    }
  }
}
