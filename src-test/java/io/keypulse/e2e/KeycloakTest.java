package io.keypulse.e2e;

import static io.keypulse.testbed.Events.getTypes;
import static io.keypulse.testbed.Events.parseBody;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.keypulse.bridge.NativeLoader;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Probe;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Reader;
import org.junit.jupiter.api.Test;

/** Sends requests to a real Keycloak, and checks the messages in a real Pulsar. */
class KeycloakTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final Keycloak keycloak = SharedKeycloak.get();
  private final String name = Testbed.createUniqueName("shop");
  private final String topic = "kc-" + name;

  @Test
  void loginArrivesWithKeyPropertiesAndTime() {
    keycloak.createRealm(name, "");
    String userId = keycloak.createUser(name, "ada");
    assertEquals(200, keycloak.logIn(name, "ada"));

    List<Message<byte[]>> messages = pulsar.readMessages(topic, 2);
    assertEquals(List.of("USER_CREATE", "LOGIN"), getTypes(messages));
    for (Message<byte[]> message : messages) {
      assertEquals(userId, message.getKey(), "the key is the subject, not the actor");
      assertEquals(parseBody(message).get("time").asLong(), message.getEventTime());
      assertEquals(parseBody(message).get("id").asText(), message.getProperty("eventid"));
      assertEquals("application/json", message.getProperty("contenttype"));
      assertFalse(message.hasProperty("indoubt"));
    }
    assertEquals("ADMIN_EVENT", messages.get(0).getProperty("eventkind"));
    assertEquals("EVENT", messages.get(1).getProperty("eventkind"));
    assertEquals(
        "master",
        parseBody(messages.get(0)).at("/authDetails/realmName").asText(),
        "the actor is in master, but the topic is that of the changed realm");
  }

  @Test
  void bodiesMatchJackson() throws Exception {
    assertBodiesMatchJackson(keycloak, name, topic);
  }

  static void assertBodiesMatchJackson(Keycloak keycloak, String name, String topic)
      throws Exception {
    Rest realm = keycloak.createRealm(name, "'adminEventsDetailsEnabled': true");
    realm.put(
        "/events/config",
        "{'eventsListeners': ['keypulse', 'probe'], 'adminEventsDetailsEnabled': true}");
    String userId = keycloak.createUser(name, "ada");
    keycloak.logIn(name, "ada");
    keycloak.requestToken(name, "nul\0 \"quoted\" \\ é 😀 \n", "wrong");
    realm.put("/users/" + userId + "/groups/" + realm.create("/groups", "{'name': 'é 😀'}"), null);
    realm.delete("/users/" + userId);

    Map<String, JsonNode> expectedBodies = new HashMap<>();
    for (String line : Files.readAllLines(keycloak.home.resolve(Probe.JACKSON_FILE))) {
      JsonNode event = Testbed.JSON.readTree(line);
      expectedBodies.put(event.get("id").asText(), event);
    }
    List<JsonNode> bodies = Events.parseBodies(Pulsar.shared().readMessages(topic, 7));
    for (JsonNode body : bodies.subList(1, bodies.size())) {
      assertEquals(expectedBodies.get(body.get("id").asText()), body);
    }
    assertTrue(
        bodies.get(3).at("/details/username").asText().startsWith("nul\0 \"quoted\" \\ é 😀"));
  }

  @Test
  void includesRepresentationOnlyIfRealmEnablesIt() {
    Rest realm = keycloak.createRealm(name, "");
    realm.create("/groups", "{'name': 'before'}");
    realm.put(
        "/events/config", "{'eventsListeners': ['keypulse'], 'adminEventsDetailsEnabled': true}");
    realm.create("/groups", "{'name': 'after'}");

    List<JsonNode> bodies = Events.parseBodies(pulsar.readMessages(topic, 3));
    assertTrue(bodies.get(0).get("representation").isNull());
    assertTrue(bodies.get(2).get("representation").asText().contains("after"));
  }

  @Test
  void omitsChangeThatDatabaseRejects() {
    Rest realm = keycloak.createRealm(name, "");
    assertTrue(
        realm
                .tryCall(
                    "POST", "/roles", "{'name': 'long', 'description': '" + "x".repeat(400) + "'}")
                .statusCode()
            >= 400);
    realm.create("/groups", "{'name': 'later'}");
    assertEquals(List.of("GROUP_CREATE"), getTypes(pulsar.readMessages(topic, 1)));
  }

  @Test
  void skipsAndLogsRealmWithoutListener() {
    keycloak.admin.create("", "{'realm': '" + name + "', 'enabled': true}");
    keycloak.requestToken(name, "nobody", "wrong");
    String other = Testbed.createUniqueName("other");
    keycloak.createRealm(other, "").create("/groups", "{'name': 'later'}");
    pulsar.readMessages("kc-" + other, 1);
    assertEquals(List.of(), pulsar.readMessages(topic, 0));
    keycloak.program.awaitLog("do not have the listener, so none of their events go out: master.");
    keycloak.program.awaitLog("route \"default\": " + pulsar.url + ", topic kc-{realm}");
  }

  @Test
  void publishesErrorsAndLockouts() {
    Rest realm =
        keycloak.createRealm(
            name,
            "'bruteForceProtected': true, 'permanentLockout': true, 'failureFactor': 1,"
                + " 'quickLoginCheckMilliSeconds': 0");
    String userId = keycloak.createUser(name, "ada");
    Testbed.waitUntil(
        "the user to be locked out",
        () -> {
          assertNotEquals(200, keycloak.requestToken(name, "ada", "wrong").statusCode());
          return !realm.get("/users/" + userId).get("enabled").asBoolean();
        });
    for (String type : List.of("LOGIN_ERROR", "USER_DISABLED_BY_PERMANENT_LOCKOUT")) {
      assertEquals(
          userId,
          pulsar
              .findMessage(topic, message -> type.equals(message.getProperty("eventtype")))
              .getKey());
    }
  }

  @Test
  void publishesOnlyAfterCommit() throws Exception {
    Rest realm = keycloak.createRealm(name, "");
    int userCount = 40;
    try (Reader<byte[]> reader = pulsar.createReader(topic)) {
      CompletableFuture<Void> creating =
          CompletableFuture.runAsync(() ->
              IntStream.range(0, userCount).forEach(i -> keycloak.createUser(name, "user" + i)));
      for (int i = 0; i < userCount; i++) {
        String userId = reader.readNext(60, TimeUnit.SECONDS).getKey();
        assertEquals(200, realm.tryCall("GET", "/users/" + userId, null).statusCode());
      }
      creating.join();
    }
  }

  /** The route "hung" matches every event. Its port accepts connections and never responds. */
  @Test
  void unresponsiveBrokerDelaysNeitherLoginsNorOtherRoutes() {
    keycloak.createRealm(name, "");
    keycloak.createUser(name, "ada");
    for (int i = 0; i < 20; i++) {
      assertEquals(200, keycloak.logIn(name, "ada"));
    }
    assertEquals(21, pulsar.readMessages(topic, 21).size());
    assertTrue(SharedKeycloak.SILENT_PORT.accepted.get() > 0);
    JsonNode status = new Command(keycloak.home).getRouteStatus("hung");
    assertFalse(status.hasNonNull("lastError"), "its first connection is still pending: " + status);
  }

  @Test
  void rustPanicFailsNoRequest() {
    Rest realm = keycloak.createRealm(name, "");
    realm.put("/events/config", "{'eventsListeners': ['keypulse', 'probe']}");
    keycloak.createUser(name, "ada");
    realm.create("/groups", "{'name': 'probe-panic'}");
    try {
      assertEquals(200, keycloak.logIn(name, "ada"));
      assertEquals(400, keycloak.requestToken(name, "ada", "wrong").statusCode() & ~1);
      keycloak.createUser(name, "grace");
    } finally {
      realm.create("/groups", "{'name': 'probe-recover'}");
    }
    keycloak.program.awaitLog("(location=rust/bridge");
    keycloak.program.awaitLog("Internal error in Keypulse");
    assertEquals(200, keycloak.logIn(name, "grace"));
    pulsar.findMessage(
        topic, message -> parseBody(message).at("/details/username").asText().equals("grace"));
  }

  @Test
  void buildLoadsNoNativeLibraryAndSpoolIsPrivate() throws Exception {
    String libraries = Files.readString(keycloak.home.resolve("build-libraries.log"));
    assertTrue(libraries.contains("Loaded library"));
    assertFalse(libraries.contains("libkeypulse"));
    assertFalse(keycloak.program.getLog().contains("WARNING in native method"));
    Path spool = keycloak.home.resolve("data/keypulse");
    assertEquals("rwx------", PosixFilePermissions.toString(Files.getPosixFilePermissions(spool)));
    for (String file : List.of("state.1", "lock")) {
      assertEquals(
          "rw-------",
          PosixFilePermissions.toString(
              Files.getPosixFilePermissions(spool.resolve("slot-0/" + file))));
    }
  }

  @Test
  void readsOptionsFromEverySource() {
    keycloak.createRealm(name, "").create("/groups", "{'name': 'any'}");
    Map<String, String> properties = pulsar.readMessages(topic, 1).get(0).getProperties();
    for (String source : List.of("conf", "cli", "env", "old-env", "old-conf", "file")) {
      assertEquals("yes", properties.get("from-" + source), source);
    }
    assertEquals("cli", properties.get("winner"));
    assertEquals(name, properties.get("X-Realm"));
    // Quarkus lists each environment variable under several names.
    String log = keycloak.program.getLog();
    assertFalse(log.contains("misspelt") || log.contains("does not read the option"), log);
  }

  @Test
  void rejectsMisspeltOptionPrefix() {
    try (Keycloak server = SharedKeycloak.createUnstarted()) {
      server.environment.put("KC_SPI_EVENTS_LISTNER__KEYPULSE__PERSONAL_DATA", "drop");
      Program start =
          server.configureKeypulse("url=" + pulsar.url).runCommand("start", "--optimized");
      assertNotEquals(0, start.awaitExit());
      assertTrue(
          start.getLog().contains("Write it as \"" + Keycloak.PREFIX + "personal-data\""),
          start.getLog());
    }
  }

  @Test
  void consoleShowsVersionAndRoutes() {
    JsonNode info = new Rest(keycloak.url + "/admin", keycloak.admin.token()).get("/serverinfo");
    ObjectNode providerInfo =
        (ObjectNode) info.at("/providers/eventsListener/providers/keypulse/operationalInfo");
    assertEquals(NativeLoader.VERSION, providerInfo.get("version").asText());
    assertTrue(providerInfo.get("route default").asText().contains("kc-{realm}"));
  }
}
