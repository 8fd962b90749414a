package io.keypulse.e2e;

import static io.keypulse.testbed.Events.getTypes;
import static io.keypulse.testbed.Events.parseBody;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;

import io.keypulse.testbed.Events;
import io.keypulse.testbed.Kafka;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.RabbitMq;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.pulsar.client.api.Message;
import org.junit.jupiter.api.Test;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;
import org.keycloak.events.admin.AdminEvent;
import org.keycloak.events.admin.OperationType;
import org.keycloak.events.admin.ResourceType;

/** Runs the manual's examples unchanged, each on the same four events. */
class RecipesTest {
  private final Event login = Events.createLogin("Shop.eu", "ada-id");

  /** Runs the first example under {@code heading}. */
  private void runExample(String page, String heading) throws Exception {
    String text = Files.readString(Path.of("docs", page));
    String settings = text.substring(text.indexOf("## " + heading)).split("```(properties)?\n")[1];
    settings =
        settings.replace(
            "/run/secrets/pseudonyms",
            Testbed.createFile("key", "a key that is long enough").toString());
    if (settings.contains("kafka://")) {
      settings = settings.replace("localhost:9092", Kafka.shared().plain);
    } else if (settings.contains("amqp://")) {
      settings = settings.replace("amqp://localhost:5672", RabbitMq.shared().url);
    } else {
      settings = settings.replace("pulsar://localhost:6650", Pulsar.shared().url);
    }
    AdminEvent scriptedChange =
        Events.createAdminEvent(
            "master", ResourceType.REALM, OperationType.UPDATE, "events/config", "{}");
    // Without a Keycloak, the client's id stands in for its name.
    scriptedChange.getAuthDetails().setClientId("admin-cli");
    Node node = new Node(settings);
    List.of(
            login,
            Events.createEvent(EventType.LOGIN_ERROR, "master", "admin-id"),
            Events.createUserCreation("Shop.eu", "ada-id"),
            scriptedChange)
        .forEach(node::commit);
    Testbed.waitUntil(
        "the deliveries",
        () -> {
          var status = node.factory.getEngine().getStatus(true);
          return status.findValues("delivered").stream().anyMatch(count -> count.asInt() > 0)
              && status.findValues("backlog").stream()
                  .allMatch(backlog -> backlog.get("events").asInt() == 0);
        });
    node.close();
  }

  @Test
  void siemStreamHasSecurityEvents() throws Exception {
    runExample("recipes.md", "A SIEM stream");
    assertEquals(
        List.of("keycloak.user.login_error.v1"),
        Pulsar.shared().readMessages("siem", 1).stream()
            .map(message -> parseBody(message).get("type").asText())
            .toList());
  }

  @Test
  void analyticsHasNoPersonalData() throws Exception {
    runExample("recipes.md", "Analytics");
    List<Message<byte[]>> messages = Pulsar.shared().readMessages("analytics", 1);
    assertEquals(List.of("LOGIN"), getTypes(messages));
    String bodyAndKey = new String(messages.get(0).getData(), UTF_8) + messages.get(0).getKey();
    for (String personalValue :
        List.of("ada-id", login.getSessionId(), login.getDetails().get("username"))) {
      assertFalse(bodyAndKey.contains(personalValue), bodyAndKey);
    }
    assertEquals(
        login.getIpAddress().replaceAll("\\d+$", "0"),
        parseBody(messages.get(0)).get("ipAddress").asText());
    assertEquals(parseBody(messages.get(0)).get("userId").asText(), messages.get(0).getKey());
  }

  @Test
  void auditStreamExcludesScriptedChanges() throws Exception {
    runExample("recipes.md", "An audit stream");
    assertEquals(List.of("USER_CREATE"), getTypes(Pulsar.shared().readMessages("audit", 1)));
  }

  @Test
  void topicPerTenant() throws Exception {
    runExample("recipes.md", "A topic per tenant");
    assertEquals(
        List.of("LOGIN", "USER_CREATE"),
        getTypes(Pulsar.shared().readMessages("tenant-shop.eu", 2)));
    assertEquals(List.of(), Pulsar.shared().readMessages("tenant-master", 0));
  }

  @Test
  void topicPerKind() throws Exception {
    Map<String, String> kinds =
        Map.of("keycloak-event", "EVENT", "keycloak-admin-event", "ADMIN_EVENT");
    kinds.keySet().forEach(Kafka.shared()::createTopic);
    runExample("recipes.md", "A topic per kind");
    kinds.forEach((topic, kind) ->
        assertEquals(
            List.of(kind, kind),
            Kafka.shared().readRecords(topic, 2).stream()
                .map(record -> KafkaTest.readHeaders(record).get("eventkind"))
                .toList()));
  }

  @Test
  void numaflowKeyIsInHeaders() throws Exception {
    Kafka.shared().createTopic("numaflow", 1, Map.of());
    runExample("recipes.md", "Keys for Numaflow");
    var record = Kafka.shared().readRecords("numaflow", 4).get(0);
    assertNull(record.key());
    assertEquals(
        "1 ada-id",
        KafkaTest.readHeaders(record).get("__key_len")
            + " "
            + KafkaTest.readHeaders(record).get("__key_0"));
  }

  @Test
  void kkEventRoutingKeys() throws Exception {
    String queue = RabbitMq.shared().bindQueue("kk", "KK.EVENT.*.Shopeu.#");
    runExample("recipes.md", "The `KK.EVENT`");
    assertEquals(
        Set.of(
            "KK.EVENT.CLIENT.Shopeu.SUCCESS." + login.getClientId() + ".LOGIN",
            "KK.EVENT.ADMIN.Shopeu.SUCCESS.USER.CREATE"),
        RabbitMq.shared().takeMessages(queue, 2).stream()
            .map(message -> message.getEnvelope().getRoutingKey())
            .collect(Collectors.toSet()));
  }

  @Test
  void migrationExamplesChangeOnlyTheKey() throws Exception {
    runExample("migration.md", "KETE's settings");
    runExample("migration.md", "Moving to per-user keys");
    List<Message<byte[]>> messages = Pulsar.shared().readMessages("kete-shop.eu", 2);
    assertEquals(List.of("LOGIN", "ada-id"), messages.stream().map(Message::getKey).toList());
    assertEquals(parseBody(messages.get(0)), parseBody(messages.get(1)));
    assertEquals(List.of(), Pulsar.shared().readMessages("kete-master", 0));
  }
}
