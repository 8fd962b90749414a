package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Kafka;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.RabbitMq;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.jar.JarEntry;
import java.util.jar.JarOutputStream;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.admin.OperationType;
import org.keycloak.events.admin.ResourceType;

/** {@code keypulse check}. */
class CheckCommandTest {
  private static final String SECRET = "marker-secret";

  private static final String OFFLINE_URL = "url=pulsar://127.0.0.1\n";

  private final StringBuilder routeOptions = new StringBuilder();

  /** By route name: "ok", or the step that must fail. */
  private final Map<String, String> expectedOutcomes = new LinkedHashMap<>();

  private void addRoute(String name, String outcome, String... options) {
    expectedOutcomes.put(name, outcome);
    for (String option : options) {
      routeOptions.append("route-" + name + "-" + option + "\n");
    }
  }

  private Command createCommand() {
    return Command.create(
        "routes=" + String.join(",", expectedOutcomes.keySet()) + "\n" + routeOptions);
  }

  private void assertOutcomes(Command command) {
    Command.Result result = command.run("check --json").assertFailure(" failed");
    Map<String, String> actualOutcomes = new LinkedHashMap<>();
    for (JsonNode route : result.parseJsonLines().get(0).get("routes")) {
      actualOutcomes.put(
          route.get("name").asText(),
          route.get("ok").asBoolean() ? "ok" : route.get("step").asText());
    }
    assertEquals(expectedOutcomes, actualOutcomes, result.out());
    assertFalse((result.out() + command.run("check").out()).contains(SECRET));
  }

  @Test
  void reportsFailedStepOfPulsarRoutesAndCreatesNothing() throws Exception {
    Pulsar pulsar = Pulsar.sharedSecured();
    String namespace = pulsar.createNamespace("");
    pulsar.admin.put(Pulsar.getTopicPath(namespace + "/existing"), null);
    String url = "url=" + pulsar.url;
    String token = "token=" + Pulsar.createToken("admin", 3600);
    String existingTopic = "topic=" + namespace + "/existing";
    addRoute("good", "ok", url, token, existingTopic);
    addRoute("new", "ok", url, token, "topic=" + namespace + "/new");
    addRoute(
        "templated", "ok", url, token, "topic=" + namespace + "/{realm}", "validate-topics=true");
    addRoute("trusted", "ok", "url=" + pulsar.tlsUrl, token, existingTopic);
    addRoute("unreachable", "address", "url=pulsar://127.0.0.1:" + Testbed.findFreePort());
    addRoute("wrong-port", "address", "url=pulsar://127.0.0.1:" + pulsar.webPort);
    addRoute(
        "unknown-ca",
        "TLS",
        "url=" + pulsar.tlsUrl,
        token,
        "tls-trust-store=" + Pki.getPath("other-ca.pem"));
    addRoute("rejected", "login", url, "token=" + SECRET);
    addRoute(
        "no-issuer",
        "login",
        url,
        "oauth-token-url=http://127.0.0.1:" + Testbed.findFreePort(),
        "oauth-client-id=a",
        "oauth-client-secret=" + SECRET);
    addRoute("expired", "login", url, "token=" + Pulsar.createToken("admin", -60));
    addRoute(
        "forbidden", "topic", url, "token=" + Pulsar.createToken("nobody", 3600), existingTopic);
    addRoute(
        "missing", "topic", url, token, "topic=" + namespace + "/missing", "validate-topics=true");
    addRoute("no-namespace", "topic", url, token, "topic=public/nowhere/events");
    Command command = createCommand();
    Files.copy(
        Path.of(Pki.getPath("ca.pem")),
        Files.createDirectory(command.home().resolve("conf/truststores")).resolve("ca.pem"));
    assertOutcomes(command);
    command.run("check --route good").assertSuccess();
    command
        .run("check --route templated --sample LOGIN --realm shop")
        .assertFailure("no such topic");
    assertEquals(1, pulsar.admin.get("/persistent/" + namespace).size());
    assertEquals(0, pulsar.getStats(namespace + "/existing").get("msgInCounter").asInt());
  }

  @Test
  void checksOtherDestinationsWithoutPublishing() {
    Kafka kafka = Kafka.shared();
    String topic = kafka.createTopic(Testbed.createUniqueName("checked"));
    String user = "username=" + Kafka.USER;
    String shortTimeout = "connection-timeout-seconds=2";
    addRoute(
        "kafka",
        "ok",
        "url=kafka://" + kafka.sasl,
        "topic=" + topic,
        user,
        "password=" + Kafka.PASSWORD);
    addRoute("kafka-rejected", "login", "url=kafka://" + kafka.sasl, user, "password=" + SECRET);
    addRoute(
        "kafka-unreachable",
        "address",
        "url=kafka://127.0.0.1:" + Testbed.findFreePort(),
        shortTimeout);
    RabbitMq rabbit = RabbitMq.shared();
    String queue = Testbed.createUniqueName("checked");
    rabbit.bindQueue(queue, queue);
    addRoute("rabbit", "ok", "url=" + rabbit.url, "routing-key=" + queue);
    addRoute(
        "rabbit-rejected", "login", "url=" + rabbit.url.replace("//", "//guest:" + SECRET + "@"));
    addRoute("rabbit-missing", "topic", "url=" + rabbit.url, "exchange=nowhere");
    try (HttpMock endpoint =
        new HttpMock(
            call -> HttpMock.Reply.of("right".equals(call.getHeader("X-API-Key")) ? 405 : 401))) {
      addRoute("hook", "ok", "url=" + endpoint.url + "/" + SECRET + "/{realm}", "api-key=right");
      addRoute("hook-by-header", "ok", "url=" + endpoint.url, "header-X-API-Key=right");
      addRoute("hook-rejected", "login", "url=" + endpoint.url, "api-key=" + SECRET);
      assertOutcomes(createCommand());
      assertTrue(endpoint.getCalls().stream().allMatch(call -> call.method().equals("HEAD")));
    }
    assertEquals(List.of(), kafka.readRecords(topic, 0));
    assertEquals(List.of(), rabbit.takeMessages(queue, 0));
  }

  @Test
  void samplePreviewEqualsSentMessage() {
    Pulsar pulsar = Pulsar.shared();
    String topic = Testbed.createUniqueName("sample");
    String url = "url=" + pulsar.url;
    addRoute(
        "audit",
        "ok",
        url,
        "topic=" + topic + "-{realm}",
        "events=@audit",
        "header-credential=" + SECRET);
    addRoute("logins", "ok", url, "events=LOGIN");
    Command command = createCommand();
    var event =
        Events.createAdminEvent(
            "shop",
            ResourceType.USER,
            OperationType.CREATE,
            "users/ada",
            "{\"password\":\"" + SECRET + "\"}");
    Path file =
        Testbed.createFile(
            "event.json", "\uFEFF" + Testbed.JSON.<ObjectNode>valueToTree(event).toPrettyString());
    JsonNode routes = command.runJson("check --offline --sample " + file).get(0).get("routes");
    assertTrue(routes.at("/1/message").isNull());
    assertEquals("topic " + topic + "-shop", routes.at("/0/message/to").asText());
    assertFalse(routes.toString().contains(SECRET));
    try (Node node = new Node("routes=audit,logins\n" + routeOptions)) {
      node.commit(event);
      var sent = pulsar.readMessages(topic + "-shop", 1).get(0);
      assertEquals(sent.getKey(), routes.at("/0/message/key").asText());
      assertEquals(
          Events.parseBody(sent), Testbed.parseJson(routes.at("/0/message/body").asText()));
    }
  }

  @Test
  void readsOptionsAndEventTypesOfRealKeycloak() {
    Command command = new Command(SharedKeycloak.get().home);
    JsonNode report =
        command.runJson("check --offline --route default --sample user_create").get(0);
    assertEquals("[]", report.get("warnings").toString());
    assertEquals("master", report.at("/routes/0/message/headers/X-Realm").asText());
    assertTrue(report.at("/routes/0/message/headers").has("from-old-conf"));
    assertTrue(report.at("/routes/0/message/headers").has("from-file"));
    command.run("check --offline --set events=LOGN").assertFailure("Did you mean \"LOGIN\"?");
    command.run("check --offline --set topik=a").assertFailure("Did you mean \"topic\"?");
    JsonNode failure =
        Command.create("topik=a")
            .run("check --json")
            .assertFailure("topik")
            .parseJsonLines()
            .get(0);
    assertTrue(failure.get("error").asText().startsWith("topik"), failure.toString());
    String unknownListener = "url=" + Pulsar.shared().url + "\ntopic={realm}\nlistener-name=none";
    Command.create(unknownListener).run("check").assertFailure("FAILED");
    Command.create("").run("check").assertFailure("no route is configured");
    assertTrue(command.run("completions bash").assertSuccess().out().contains("dead-letters"));
  }

  @Test
  void passesWhenKeteIsDisabled() {
    Path file = Testbed.createFile("kete.properties", "kete.enabled=false\n");
    Command withoutOptions = Command.create("");
    for (Command.Result result :
        List.of(
            withoutOptions.run("check --set kete.enabled=false"),
            withoutOptions.withEnvironment("kete.enabled", "false").run("check"),
            Command.create("config-file=" + file).run("check"))) {
      assertTrue(result.assertSuccess().out().contains("kete.enabled is false"), result.out());
    }
    withoutOptions.run("check --set kete.enabled=true").assertFailure("no route is configured");
  }

  @Test
  void rejectsListSeparatedBySpaces() {
    Command.create(OFFLINE_URL + "realms=shop other")
        .run("check --offline")
        .assertFailure("shop other");
    Command.create(OFFLINE_URL + "realms=shop, other").run("check --offline").assertSuccess();
  }

  @Test
  void acceptsAttributeWildcard() {
    Command.create(OFFLINE_URL + "include=attributes.*").run("check --offline").assertSuccess();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "spi-event-listener--keypulse--topic",
        "spi-events-listner--keypulse--topic",
        "spi-events-listener--keypluse--topic",
        "events-listener--keypulse--topic"
      })
  void rejectsMisspeltPrefix(String key) throws IOException {
    Command command = Command.create(OFFLINE_URL);
    String variable = "KC_" + key.toUpperCase(Locale.ROOT).replace('-', '_');
    command.withEnvironment(variable, "a").run("check --offline").assertFailure(key);
    Files.writeString(
        command.home().resolve("conf/keycloak.conf"), key + "=a\n", StandardOpenOption.APPEND);
    command.run("check --offline").assertFailure(key);
  }

  @Test
  void ignoresOptionsOfOtherListeners() {
    Command.create(OFFLINE_URL)
        .withEnvironment("KC_SPI_EVENTS_LISTENER__JBOSS_LOGGING__SUCCESS_LEVEL", "${unset}")
        .run("check --offline")
        .assertSuccess();
  }

  /** The stub classes have the shape of those in Keycloak's main branch. */
  @Test
  void readsEventTypesOfKeycloak27() throws IOException {
    Command command = Command.create(OFFLINE_URL);
    Path classes =
        compileStubs(
            """
            package org.keycloak.events;
            interface EventType { EventType LOGIN = BuiltinEventType.LOGIN; }
            enum BuiltinEventType implements EventType { LOGIN }
            interface EventListenerProviderFactory { boolean isGlobal(); }
            """,
            """
            package org.keycloak.events.admin;
            enum ResourceType { USER }
            enum OperationType { CREATE }
            """);
    writeJar(
        command.home().resolve("lib/lib/main/org.keycloak.keycloak-server-spi-private-27.0.0.jar"),
        classes);
    JsonNode report = command.runJson("check --offline --set events=LOGIN,USER_CREATE").get(0);
    assertEquals("[]", report.get("warnings").toString());
    command.run("check --offline --set events=LOGN").assertFailure("Did you mean \"LOGIN\"?");

    Path extension = Testbed.createDirectory("extension");
    Path services = Files.createDirectories(extension.resolve("META-INF/services"));
    Files.writeString(
        services.resolve("org.keycloak.events.EventTypeProviderFactory"), "example.Factory");
    writeJar(command.home().resolve("providers/extension.jar"), extension);
    Command.Result custom =
        command.run("check --offline --set events=ORDER_PLACED").assertSuccess();
    assertTrue(custom.out().contains("custom event types"), custom.out());
  }

  private static Path compileStubs(String userEventSource, String adminEventSource) {
    Path classes = Testbed.createDirectory("stubs");
    String userEventFile = Testbed.createFile("UserEvents.java", userEventSource).toString();
    String adminEventFile = Testbed.createFile("AdminEvents.java", adminEventSource).toString();
    String[] arguments = {
      "--release",
      "17",
      "-cp",
      classes.toString(),
      "-d",
      classes.toString(),
      userEventFile,
      adminEventFile
    };
    assertEquals(0, ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments));
    return classes;
  }

  private static void writeJar(Path jar, Path contentDirectory) throws IOException {
    Files.createDirectories(jar.getParent());
    try (JarOutputStream output = new JarOutputStream(Files.newOutputStream(jar))) {
      for (Path file : Testbed.listFiles(contentDirectory)) {
        output.putNextEntry(new JarEntry(contentDirectory.relativize(file).toString()));
        Files.copy(file, output);
      }
    }
  }
}
