package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A command applies an override or rejects it, and never ignores it. */
class CommandOverridesTest {
  private static final String REPLAY = "replay --route default --since 1h";
  private static final String RETRY = "dead-letters retry --all";
  private static final String REJECTION = "a command cannot override it";

  private final HttpMock configuredEndpoint = new HttpMock(call -> HttpMock.Reply.of(422));
  private final HttpMock otherEndpoint = new HttpMock(call -> HttpMock.Reply.of(204));
  private final String options = "url=" + configuredEndpoint.url + "\nretention=1d\n";
  private final String urlOverride = " --set url=" + otherEndpoint.url;
  private final Path home = Testbed.createDirectory("home");
  private final Command command = Command.createIn(home, options);

  /** Stores one event, which is both retained and a dead letter. */
  @BeforeEach
  void createSpool() {
    try (Node node = new Node(home, options)) {
      node.commit(Events.createLogin());
      node.awaitCounter("default", "deadLetters", 1);
      Testbed.waitUntil(
          "the event to be retained",
          () -> command.runJson("status").get(0).at("/slots/0/kept/events").asInt() == 1);
    }
    configuredEndpoint.handler = call -> HttpMock.Reply.of(204);
  }

  @AfterEach
  void closeEndpoints() {
    configuredEndpoint.close();
    otherEndpoint.close();
  }

  @Test
  void appliesOverrideWithoutServer() {
    command.run(REPLAY + urlOverride).assertSuccess();
    command.run(RETRY + urlOverride).assertSuccess();
    assertEquals(2, otherEndpoint.getCalls().size());
    assertEquals(1, configuredEndpoint.getCalls().size());
  }

  @Test
  void rejectsOverrideBesideRunningServer() {
    try (Node _ = new Node(home, options)) {
      for (String arguments :
          List.of(
              REPLAY,
              RETRY,
              "reload",
              "status",
              "status --watch",
              "dead-letters list",
              "dead-letters drop --all --yes",
              "skip --route default --yes --export backlog.json")) {
        command.run(arguments + urlOverride).assertFailure(REJECTION);
      }
      command.run(RETRY + " --set personal-data=drop").assertFailure(REJECTION);
      command.run(RETRY + " --set truststore-paths=certificates").assertFailure(REJECTION);
      Command withVariable =
          command.withEnvironment("KC_SPI_EVENTS_LISTENER__KEYPULSE__URL", otherEndpoint.url);
      withVariable.run(REPLAY).assertFailure(REJECTION);
      withVariable.run(RETRY).assertFailure(REJECTION);
      assertEquals(1, command.getRouteStatus("default").get("deadLetters").asInt());
    }
    assertFalse(Files.exists(home.resolve("backlog.json")));
    assertEquals(0, otherEndpoint.getCalls().size());
    assertEquals(1, configuredEndpoint.getCalls().size());
  }

  /** As for options that Keycloak has on its command line, or in the container's environment. */
  @Test
  void acceptsOverrideThatEqualsRunningConfiguration() {
    try (Node node = new Node(home, options)) {
      String location = " --set spool-dir=" + node.getSpoolDirectory();
      Command otherHome = Command.create("");
      otherHome.run(REPLAY + location + " --set url=" + configuredEndpoint.url).assertSuccess();
      JsonNode retry =
          otherHome
              .withEnvironment("KC_SPI_EVENTS_LISTENER__KEYPULSE__URL", configuredEndpoint.url)
              .runJson(RETRY + location)
              .get(0);
      assertEquals(1, retry.get("events").asInt());
    }
    assertEquals(3, configuredEndpoint.getCalls().size());
  }

  @Test
  void rejectsOverrideThatCannotBeApplied() {
    command.run(RETRY + " --set ulr=" + otherEndpoint.url).assertFailure("Did you mean \"url\"?");
    command.run("status --set retention=").assertFailure("the value is empty");
    Command.createIn(home, options + "topik=a")
        .run("dead-letters list --set personal-data=drop")
        .assertFailure("topik");
    assertEquals(1, configuredEndpoint.getCalls().size());
  }
}
