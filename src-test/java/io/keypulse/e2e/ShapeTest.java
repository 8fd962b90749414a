package io.keypulse.e2e;

import static io.keypulse.testbed.Events.getTypes;
import static io.keypulse.testbed.Events.parseBody;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.networknt.schema.InputFormat;
import com.networknt.schema.Schema;
import com.networknt.schema.SchemaRegistry;
import com.networknt.schema.SpecificationVersion;
import io.cloudevents.CloudEvent;
import io.cloudevents.jackson.JsonFormat;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.Message;
import org.junit.jupiter.api.Test;

/**
 * Formats, look-ups and filters that need a real Keycloak. The routes are in {@link
 * SharedKeycloak}.
 */
class ShapeTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final Keycloak keycloak = SharedKeycloak.get();

  @Test
  void cloudEventsHaveActorAndSubjectAndMatchSchema() throws Exception {
    String name = Testbed.createUniqueName("rich");
    Rest realm =
        keycloak.createRealm(
            name,
            "'adminEventsDetailsEnabled': true, 'groups': [{'name': 'staff'}], 'roles': {'realm':"
                + " [{'name': 'buyer'}]}");
    realm.put(
        "/users/profile",
        ((ObjectNode) realm.get("/users/profile")).put("unmanagedAttributePolicy", "ENABLED"));
    String user =
        Keycloak.buildUserJson("ada")
            .replaceFirst(
                "\\{", "{'groups': ['staff'], 'attributes': {'tier': ['gold'], 'pin': ['1234']}, ");
    String userId = realm.create("/users", user);
    realm.post("/users/" + userId + "/role-mappings/realm", "[" + realm.get("/roles/buyer") + "]");
    keycloak.logIn(name, "ada");
    keycloak.requestToken(name, "ada", "wrong");
    realm.delete("/users/" + userId);

    List<Message<byte[]>> messages = pulsar.readMessages("rich-" + name, 6);
    Schema schema =
        SchemaRegistry.withDefaultDialect(SpecificationVersion.DRAFT_2020_12)
            .getSchema(Files.readString(Path.of("docs/event-v1.schema.json")));
    for (Message<byte[]> message : messages) {
      CloudEvent event = new JsonFormat().deserialize(message.getData());
      assertEquals("/realms/" + name, event.getSource().toString());
      assertEquals(message.getEventTime(), event.getTime().toInstant().toEpochMilli());
      assertEquals("application/cloudevents+json", message.getProperty("contenttype"));
      assertEquals(List.of(), schema.validate(parseBody(message).toString(), InputFormat.JSON));
      assertTrue(message.getProperty("traceparent").matches("00-[0-9a-f]{32}-[0-9a-f]{16}-0."));
      assertEquals(message.getProperty("traceparent"), event.getExtension("traceparent"));
    }
    assertFalse(schema.validate("{\"specversion\": \"1.0\"}", InputFormat.JSON).isEmpty());

    JsonNode created = parseBody(messages.get(1));
    assertEquals("keycloak.admin.user_create.v1", created.get("type").asText());
    assertEquals(
        "master admin-cli",
        created.at("/data/actor/realm").asText()
            + " "
            + created.at("/data/actor/clientId").asText());
    assertEquals(userId, created.at("/data/subject/userId").asText());
    assertEquals("ada", created.at("/data/representation/username").asText());
    assertEquals(List.of("LOGIN", "LOGIN_ERROR", "USER_DELETE"), getTypes(messages.subList(3, 6)));
    for (Message<byte[]> message : messages.subList(3, 6)) {
      JsonNode included = parseBody(message).at("/data/subject/user");
      assertEquals(
          "ada ada@example.com First",
          included.get("username").asText()
              + " "
              + included.get("email").asText()
              + " "
              + included.get("firstName").asText());
      assertEquals(
          Testbed.parseJson("{'tier': ['gold'], 'pin': ['**********']}"),
          included.get("attributes"));
      assertEquals(Testbed.parseJson("['/staff']"), included.get("groups"));
      assertTrue(
          included.get("roles").toString().contains("\"buyer\"")
              && included.get("roles").toString().contains("account:view-profile"));
    }
    assertFalse(
        parseBody(pulsar.readMessages("kc-" + name, 6).get(3)).has("user"),
        "routes without include get no user");
  }

  @Test
  void excludeMatchesAdminClientByName() {
    String name = Testbed.createUniqueName("chosen");
    Rest realm = keycloak.createRealm(name, "");
    realm.create("/groups", "{'name': 'excluded'}");
    realm.create("/roles", "{'name': 'kept'}");
    assertEquals(List.of("REALM_ROLE_CREATE"), getTypes(pulsar.readMessages("chosen-" + name, 1)));
  }

  @Test
  void unknownClientsShareFallbackTopic() {
    String name = Testbed.createUniqueName("clients");
    keycloak.createRealm(name, "");
    for (String client : List.of("unknown-1", "unknown-2", "admin-cli")) {
      keycloak.postForm(
          name,
          "token",
          Map.of("grant_type", "password", "client_id", client, "username", "a", "password", "b"));
    }
    assertEquals(2, pulsar.readMessages(name + "-other", 2).size());
    assertEquals(1, pulsar.readMessages(name + "-admin-cli", 1).size());
  }

  @Test
  void realmCreationAndDeletionReachItsRoutesOnce() {
    Rest master = keycloak.getRealmApi("master");
    String name = Testbed.createUniqueName("chosen");
    master.put("/events/config", "{'eventsListeners': ['keypulse']}");
    try {
      keycloak.createRealm(name, "").delete("");
    } finally {
      master.put("/events/config", "{'eventsListeners': []}");
    }
    for (String topic : List.of("chosen-" + name, "kc-" + name)) {
      List<Message<byte[]>> messages = pulsar.readMessages(topic, 2);
      assertEquals(List.of("REALM_CREATE", "REALM_DELETE"), getTypes(messages));
      assertEquals("master", parseBody(messages.get(0)).get("realmName").asText());
    }
    assertFalse(getTypes(pulsar.readMessages("kc-master", 0)).contains("REALM_DELETE"));
  }
}
