package io.keypulse.e2e;

import static io.keypulse.testbed.Events.getTypes;
import static io.keypulse.testbed.Events.parseBody;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.pulsar.client.api.Message;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Real Keycloaks that start, stop, crash and fill their spool. */
class LifecycleTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final String topic = Testbed.createUniqueName("topic");

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "spi-events-listener-keypulse-topik=a | topik: there is no such option. Did you mean"
            + " \"topic\"?",
        "spi-events-listener--keypulse--topic=kc-${realmLowerCase} | topic: Keycloak has blanked"
            + " this value"
      })
  void invalidOptionStopsStartUp(String line, String message) {
    try (Keycloak keycloak =
        SharedKeycloak.createUnstarted().configureKeypulse("url=" + pulsar.url).configure(line)) {
      Program start = keycloak.runCommand("start", "--optimized");
      assertNotEquals(0, start.awaitExit());
      assertTrue(start.getLog().contains("Keypulse cannot start: " + message), start.getLog());
    }
  }

  @Test
  void eventsSurviveAnOutageARestartAndACrashInMidCommit() throws Exception {
    Pulsar secured = Pulsar.sharedSecured();
    try (Relay relay = pulsar.createRelay();
        Keycloak keycloak = SharedKeycloak.createUnstarted()) {
      keycloak.configure("truststore-paths=" + Pki.getPath("ca.pem"));
      keycloak.configureKeypulse(
          """
          all-realms=true
          url=%1$s
          topic=%2$s-{realm}
          routes=tls, distrusting
          route-distrusting-url=%3$s
          route-distrusting-tls-trust-store=%5$s
          route-tls-url=%3$s
          route-tls-topic=%2$s
          route-tls-token=%4$s
          """
              .formatted(
                  pulsar.relayUrl,
                  topic,
                  secured.tlsUrl,
                  Pulsar.createToken("admin", 3600),
                  Pki.getPath("other-ca.pem")));
      keycloak.start();
      // Listed, and covered by all-realms too.
      keycloak
          .createRealm("shop", "")
          .put("/events/config", "{'eventsListeners': ['keypulse', 'probe']}");
      keycloak.createUser("shop", "ada");
      assertEquals(200, keycloak.logIn("shop", "ada"));
      assertFalse(secured.readMessages(topic, 1).isEmpty(), "Keycloak's own trust anchors apply");
      // A route's own store replaces them.
      keycloak.program.awaitLog("unknown CA");
      keycloak.program.stop();
      assertTrue(
          keycloak.program.getLog().matches("(?s).*has events left[^\n]*route=default.*"),
          keycloak.program.getLog());

      keycloak.start();
      assertEquals(200, keycloak.logIn("shop", "ada"));
      assertThrows(
          IllegalStateException.class,
          () -> keycloak.getRealmApi("shop").create("/groups", "{'name': 'probe-halt'}"));
      assertEquals(9, keycloak.program.awaitExit());

      relay.open();
      keycloak.start().requestToken("shop", "ada", "wrong");
      List<Message<byte[]>> messages = pulsar.readMessages(topic + "-shop", 7);
      assertEquals(
          List.of(
              "REALM_CREATE",
              "REALM_UPDATE",
              "USER_CREATE",
              "LOGIN",
              "LOGIN",
              "GROUP_CREATE",
              "LOGIN_ERROR"),
          getTypes(messages));
      assertEquals(
          List.of("GROUP_CREATE"),
          getTypes(messages.stream().filter(message -> message.hasProperty("indoubt")).toList()));
      assertEquals(
          "master", parseBody(messages.get(0)).get("realmName").asText(), "the body is unchanged");
      assertEquals(
          "LOGIN",
          getTypes(pulsar.readMessages(topic + "-master", 1)).get(0),
          "master does not list the listener");
    }
  }

  @Test
  void fullSpoolRejectsChangesButNotLogoutOrExport() throws Exception {
    try (Relay relay = pulsar.createRelay();
        Keycloak keycloak = SharedKeycloak.createUnstarted()) {
      keycloak
          .configureKeypulse(
              "url="
                  + pulsar.relayUrl
                  + "\ntopic="
                  + topic
                  + "\nspool-max-size=4MiB\nspool-adopt-after=1s")
          .start();
      Rest realm = keycloak.createRealm("shop", "'adminEventsDetailsEnabled': true");
      keycloak.createUser("shop", "ada");
      JsonNode tokens =
          Testbed.parseJson(keycloak.requestToken("shop", "ada", Keycloak.PASSWORD).body());
      int createdCount = 0;
      for (int size = 200_000, rejectionCount = 0; size > 0; Testbed.sleepMillis(50)) {
        String client =
            "{'clientId': 'c%d', 'attributes': {'padding': '%s'}}"
                .formatted(createdCount, Events.createRandomText(new Random(createdCount), size));
        boolean isCreated = realm.tryCall("POST", "/clients", client).statusCode() == 201;
        createdCount += isCreated ? 1 : 0;
        rejectionCount = isCreated ? 0 : rejectionCount + 1;
        size /= rejectionCount > 6 ? 10 : 1;
      }
      assertEquals(
          0,
          realm.get("/clients?clientId=c" + createdCount).size(),
          "a rejected change is not committed");
      Testbed.waitUntil("a rejected login", () -> keycloak.logIn("shop", "ada") == 500);
      keycloak.program.awaitLog("Keypulse rejected the transaction");
      Map<String, String> logout =
          Map.of("client_id", "admin-cli", "refresh_token", tokens.get("refresh_token").asText());
      assertEquals(204, keycloak.postForm("shop", "logout", logout).statusCode());

      // The export has a database of its own, since this one's file is locked, and a broker within
      // reach.
      Path exported = Testbed.createDirectory("export");
      keycloak
          .runCommand(
              "export",
              "--optimized",
              "--dir",
              exported.toString(),
              "--db-url=jdbc:h2:mem:export;NON_KEYWORDS=VALUE;DB_CLOSE_DELAY=-1",
              "--http-management-port=" + Testbed.findFreePort(),
              "--" + Keycloak.PREFIX + "url=" + pulsar.url)
          .awaitSuccess();
      assertTrue(Files.exists(exported.resolve("master-realm.json")));
      assertEquals(List.of(), pulsar.readMessages(topic, 0));

      relay.open();
      Testbed.waitUntil("service to resume", () -> keycloak.logIn("shop", "ada") == 200);
      pulsar.findMessage(topic, message -> message.getProperty("eventtype").equals("LOGOUT"));
      Testbed.waitUntil(
          "each client",
          () ->
              getTypes(pulsar.readMessages(topic, 0)).stream()
                      .filter("CLIENT_CREATE"::equals)
                      .count()
                  == realm
                      .get("/clients?search=true&clientId=c&max=9999")
                      .findValues("padding")
                      .size());
    }
  }
}
