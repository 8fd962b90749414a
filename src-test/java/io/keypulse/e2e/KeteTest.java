package io.keypulse.e2e;

import static io.keypulse.testbed.Events.getTypes;
import static io.keypulse.testbed.Events.parseBody;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.ProviderJars;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.shade.org.apache.pulsar.client.impl.MessageImpl;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Routes that KETE's settings configure must send the same messages as KETE. */
class KeteTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final String topic = Testbed.createUniqueName("topic");

  /** Adds the prefix of the route's destination to each line. */
  static String buildDestination(String route, String lines) {
    return lines
        .lines()
        .map(line -> "kete.routes." + route + ".destination." + line + "\n")
        .collect(Collectors.joining());
  }

  private String buildPulsarRoute(String route, String url, String lines) {
    return buildDestination(
        route, "kind=pulsar\nservice-url=" + url + "\ntopic=" + topic + "\n" + lines);
  }

  private static void setEnvironment(Keycloak keycloak, String lines) {
    for (String line : lines.lines().toList()) {
      String[] nameAndValue = line.split("=", 2);
      keycloak.environment.put(nameAndValue[0], nameAndValue[1]);
    }
  }

  private void assertDelivers(String url, String lines) {
    try (Node node = new Node(buildPulsarRoute("r", url, lines))) {
      node.commit(Events.createLogin());
      node.awaitCounter("r", "delivered", 1);
    }
  }

  @Test
  void sendsKeteMessageFormat() {
    String headers =
        "headers.X-Team=iam {realm}\n"
            + "headers.eventtype=forged\n"
            + "headers.blank=\n"
            + "content-encoding=gzip";
    try (Node node = new Node(buildPulsarRoute("r", pulsar.url, headers))) {
      node.runRequest(listener -> listener.onEvent(Events.createUserCreation("shop", "u"), false));
      node.commit(Events.createLogins("shop", 200, 200).toArray());
      List<Message<byte[]>> messages = pulsar.readMessages(topic, 201);
      Message<byte[]> first = messages.get(0);
      assertEquals(
          Map.of(
              "X-Team",
              "iam {realm}",
              "eventkind",
              "ADMIN_EVENT",
              "eventtype",
              "USER_CREATE",
              "contenttype",
              "application/json"),
          first.getProperties());
      assertEquals("USER_CREATE", first.getKey());
      assertTrue(parseBody(first).get("representation").asText().contains("ada"));
      for (Message<byte[]> message : messages) {
        assertEquals(0, message.getEventTime());
        assertFalse(message.hasOrderingKey());
        assertEquals(
            -1,
            ((MessageIdAdv) message.getMessageId()).getBatchIndex(),
            "batching is off by default");
      }
    }
  }

  @Test
  void batchesHoldOneKey() {
    try (Node node =
        new Node(
            buildPulsarRoute(
                "r",
                pulsar.url,
                "batching-max-messages=50\ncompression-type=zstd\nproducer-name=iam"))) {
      node.commit(
          IntStream.range(0, 200)
              .mapToObj(
                  i -> i % 2 == 0 ? Events.createLogin() : Events.createUserCreation("shop", "u"))
              .toArray());
      Map<Long, List<Message<byte[]>>> batches =
          pulsar.readMessages(topic, 200).stream()
              .collect(
                  Collectors.groupingBy(
                      message -> ((MessageIdAdv) message.getMessageId()).getEntryId()));
      assertEquals(4, batches.size());
      for (List<Message<byte[]>> batch : batches.values()) {
        assertEquals(1, batch.stream().map(Message::getKey).distinct().count());
      }
      MessageImpl<?> first = (MessageImpl<?>) batches.get(0L).get(0);
      assertTrue(first.getProducerName().startsWith("iam-"));
      assertEquals("ZSTD", first.getMessageBuilder().getCompression().name());
    }
  }

  @ParameterizedTest
  @CsvSource({
    "pem-file-path, ca.pem, client.pem",
    "pem-file-base64, ca.pem, client.pem",
    "pem-file-text, ca.pem, client.pem",
    "der-file-path, ca.der,",
    "der-file-base64, ca.der,",
    "pkcs7-file-path, ca.p7b,",
    "pkcs7-file-base64, ca.p7b,",
    "pkcs12-file-path, ca.p12, client.p12",
    "pkcs12-file-base64, ca.p12, client.p12",
    "jks-file-path, ca.jks, client.jks",
    "jks-file-base64, ca.p12, client.jks"
  })
  void supportsEveryStoreLoader(String loader, String trustStore, String keyStore)
      throws Exception {
    String authentication =
        keyStore == null
            ? "authentication-type=Token\ntoken=" + Pulsar.createToken("admin", 3600)
            : buildStore("key-store", loader, keyStore)
                + "tls.key-store.key-password="
                + Pki.KEY_PASSWORD;
    assertDelivers(
        Pulsar.sharedSecured().tlsUrl,
        "tls.enabled=yes\n" + buildStore("trust-store", loader, trustStore) + authentication);
  }

  static String buildStore(String role, String loader, String name) throws Exception {
    String location = loader.substring(loader.lastIndexOf('-') + 1);
    Path file = Path.of(Pki.getPath(name));
    String content =
        switch (location) {
          case "path" -> file.toString();
          case "base64" -> Base64.getEncoder().encodeToString(Files.readAllBytes(file));
          default -> Files.readString(file).replace("\n", "\\n");
        };
    return "tls.%1$s.loader.kind=%2$s\ntls.%1$s.loader.%3$s=%4$s\ntls.%1$s.password=%5$s\n"
        .formatted(role, loader, location, content, Pki.STORE_PASSWORD);
  }

  @Test
  void verifiesHostnameByDefault() throws Exception {
    String url = "pulsar+ssl://localhost:" + Pulsar.sharedSecured().tlsPort;
    // KETE opens a JKS trust store whatever its password.
    String lines =
        "tls.enabled=true\n"
            + buildStore("trust-store", "jks-file-path", "ca.jks")
            + "tls.trust-store.password=пароль\n"
            + "authentication-type=basic\nusername=admin\npassword="
            + Pulsar.BASIC_PASSWORD
            + "\n";
    Node node = new Node(buildPulsarRoute("r", url, lines));
    node.commit(Events.createLogin());
    node.waitForError("r", "tlsHostnameMismatch");
    node.simulateCrash();
    assertDelivers(url, lines + "tls.verify-hostname=false");
  }

  @Test
  void alwaysVerifiesTokenEndpointHostname() throws Exception {
    try (HttpMock issuer = new HttpMock(call -> PulsarSecurityTest.tokenReply(600), true)) {
      String lines =
          """
          tls.enabled=true
          tls.verify-hostname=false
          authentication-type=oauth
          oauth.enabled=true
          oauth.client-id=a
          oauth.client-secret=b
          oauth.token-url=https://localhost:%d
          """;
      String stores =
          buildStore("trust-store", "pem-file-path", "ca.pem")
              + buildStore("key-store", "pem-file-path", "client.pem");
      Node node =
          new Node(
              buildPulsarRoute(
                  "r", Pulsar.sharedSecured().tlsUrl, stores + lines.formatted(issuer.port)));
      node.commit(Events.createLogin());
      String cause = node.waitForError("r", "tokenRequest");
      assertTrue(cause.contains("wrong host name"), cause);
      node.simulateCrash();
      assertEquals(List.of(), issuer.getCalls());
    }
  }

  @Test
  void opensStoreWithFallbackPassword() throws Exception {
    assertDelivers(
        Pulsar.sharedSecured().tlsUrl,
        "tls.enabled=true\n"
            + buildStore("trust-store", "pem-file-path", "ca.pem")
            + buildStore("key-store", "pkcs12-file-path", "changeit.p12"));
  }

  @Test
  void authenticatesWithExternalOauth() {
    try (HttpMock issuer = new HttpMock(call -> PulsarSecurityTest.tokenReply(600))) {
      String oauth =
          "authentication-type=oauth\n"
              + "oauth.enabled=true\n"
              + "oauth.client-id=a\n"
              + "oauth.client-secret=b\n"
              + "oauth.scope=x y\n";
      assertDelivers(Pulsar.sharedSecured().url, oauth + "oauth.token-url=" + issuer.url);
      assertEquals(
          "grant_type=client_credentials&scope=x+y", issuer.getCalls().get(0).getBodyText());
    }
  }

  @Test
  void replacesKeteWithoutConfigurationChanges() {
    try (Keycloak keycloak = SharedKeycloak.createUnstarted()) {
      setEnvironment(
          keycloak,
          buildPulsarRoute(
              "main", pulsar.url, "topic=" + topic + "-${realmLowerCase}\npool.max-total=5"));
      keycloak.environment.put("KC_LOG_LEVEL_IO_KEYPULSE", "info");
      // The broker accepts any token, but the route must have one before it connects.
      String oauth =
          "authentication-type=oauth\n"
              + "oauth.enabled=true\n"
              + "oauth.mode=internal\n"
              + "oauth.realm=master\n";
      oauth += "oauth.token-url=" + keycloak.url + "/realms/master/protocol/openid-connect/token\n";
      Path file =
          Testbed.createFile(
              "kete.properties",
              buildPulsarRoute("internal", pulsar.url, oauth + "topic=" + topic + "-internal")
                  + buildPulsarRoute(
                      "late",
                      pulsar.url,
                      oauth.replace("master", "both") + "topic=" + topic + "-late")
                  + buildPulsarRoute("rejected", pulsar.url, oauth + "oauth.client-secret=wrong"));
      keycloak
          .configureKeypulse(
              "url=" + pulsar.url + "\ntopic=" + topic + "-own-{realm}\nconfig-file=" + file)
          .start();

      keycloak.admin.create(
          "", "{'realm': 'Migrated', 'enabled': true, 'eventsListeners': ['kete']}");
      keycloak.admin.create("", "{'realm': 'both', 'enabled': true}");
      Rest both = keycloak.getRealmApi("both");
      both.put("/events/config", "{'eventsListeners': ['kete', 'keypulse']}");
      Rest migrated = keycloak.getRealmApi("Migrated");
      migrated.create("/users", Keycloak.buildUserJson("ada"));
      both.create("/groups", "{'name': 'staff'}");

      JsonNode created = parseBody(pulsar.readMessages(topic + "-migrated", 1).get(0));
      assertTrue(
          created.get("representation").asText().contains("ada")
              && !created.toString().contains(Keycloak.PASSWORD));
      assertEquals(
          List.of("REALM_UPDATE", "GROUP_CREATE"),
          getTypes(pulsar.readMessages(topic + "-both", 2)));
      Message<byte[]> nativeMessage =
          pulsar.findMessage(
              topic + "-own-both",
              message -> message.getProperty("eventtype").equals("GROUP_CREATE"));
      assertTrue(parseBody(nativeMessage).get("representation").isNull());
      assertEquals(
          List.of(),
          pulsar.readMessages(topic + "-own-Migrated", 0),
          "a native route needs the realm to list the listener");
      assertEquals(1, pulsar.readMessages(topic + "-migrated", 1).size());
      JsonNode events = migrated.get("/events/config");
      assertEquals(
          "[\"kete\"] false false",
          events.get("eventsListeners")
              + " "
              + events.get("eventsEnabled")
              + " "
              + events.get("adminEventsDetailsEnabled"));

      pulsar.findMessage(topic + "-internal", message -> message.getKey().equals("GROUP_CREATE"));
      pulsar.readMessages(topic + "-late", 1);
      Command command = new Command(keycloak.home);
      command.awaitRouteValue("rejected", "/lastError/kind", "tokenRequest");
      String cause = command.getRouteStatus("rejected").at("/lastError/cause").asText();
      assertTrue(cause.contains("401 Unauthorized"), cause);
      List<String> masterTypes = getTypes(pulsar.readMessages(topic + "-master", 3));
      assertEquals(
          2, masterTypes.stream().filter("REALM_CREATE"::equals).count(), "as KETE reports them");
      assertNull(
          masterTypes.stream()
              .filter(type -> type.startsWith("CLIENT_LOGIN"))
              .findAny()
              .orElse(null),
          "the routes' own token requests are not published");
      String log = keycloak.program.getLog();
      assertTrue(log.contains("destination.pool.max-total (one connection carries many sends)"));
      assertFalse(log.contains(" ERROR "), log);
    }
  }

  @Test
  void rejectsInstalledKeteJar() throws Exception {
    Path classes = Testbed.createDirectory("classes");
    String source =
        """
        package io.github.fortunen.kete;
        import org.keycloak.models.*;
        public class FakeKeteFactory implements org.keycloak.events.EventListenerProviderFactory {
          public String getId() { return "kete"; }
          public org.keycloak.events.EventListenerProvider create(KeycloakSession session) { return null; }
          public void init(org.keycloak.Config.Scope scope) {}
          public void postInit(KeycloakSessionFactory sessions) {}
          public void close() {}
        }
        """;
    Path jar = ProviderJars.of("kete.jar", "io.github.fortunen.kete.FakeKeteFactory", List.of());
    String bin = System.getProperty("java.home") + "/bin/";
    Program.run(
        classes,
        bin + "javac",
        "-d",
        ".",
        "-cp",
        System.getProperty("testbed.classpath"),
        Testbed.createFile("FakeKeteFactory.java", source).toString());
    Program.run(classes, bin + "jar", "uf", jar.toString(), "io");
    try (Keycloak keycloak = new Keycloak(Keycloak.Build.of(Keycloak.NEWEST).with(jar))) {
      Program start = keycloak.runCommand("start", "--optimized");
      assertNotEquals(0, start.awaitExit());
      assertTrue(start.getLog().contains("KETE's jar is still in providers/"), start.getLog());
    }
  }

  @Test
  void oldestKeycloakServesRealmsWithEitherListener() throws Exception {
    try (Keycloak keycloak =
        new Keycloak(Keycloak.Build.of(Keycloak.OLDEST).with(ProviderJars.getProbeJar()))) {
      setEnvironment(
          keycloak, buildPulsarRoute("main", pulsar.url, "topic=" + topic + "-${realmLowerCase}"));
      keycloak.environment.put("KC_SPI_EVENTS_LISTENER_KEYPULSE_URL", pulsar.url);
      keycloak.configure("spi-events-listener-keypulse-topic=" + topic + "-own-{realm}").start();
      KeycloakTest.assertBodiesMatchJackson(keycloak, "shop", topic + "-own-shop");

      for (var listeners :
          Map.of("old", "'kete'", "both", "'kete', 'keypulse'", "neither", "").entrySet()) {
        keycloak.admin.create(
            "",
            "{'realm': '%s', 'enabled': true, 'eventsListeners': [%s]}"
                .formatted(listeners.getKey(), listeners.getValue()));
        keycloak.requestToken(listeners.getKey(), "nobody", "wrong");
      }
      keycloak.program.awaitLog("none of their events go out: neither.");
      keycloak.program.awaitLog("none of their events go out: master.");
      for (String suffix : List.of("-old", "-both", "-own-both")) {
        pulsar.readMessages(topic + suffix, 1);
      }
      keycloak.program.stop();
      Map.of("-old", 1, "-own-old", 0, "-both", 1, "-own-both", 1, "-neither", 0)
          .forEach((suffix, count) ->
              assertEquals(count, pulsar.readMessages(topic + suffix, count).size(), suffix));
      assertFalse(keycloak.program.getLog().contains(" ERROR "), keycloak.program.getLog());

      Program start =
          keycloak
              .configure("spi-events-listener-keypulse-all-realms=true")
              .runCommand("start", "--optimized");
      assertNotEquals(0, start.awaitExit());
      assertTrue(
          start.getLog().contains("all-realms: this option needs Keycloak 26.1"), start.getLog());
    }
  }
}
