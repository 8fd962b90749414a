package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Testbed;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** {@code keypulse reload}, and its results in {@code keypulse status}. */
class ReloadCommandTest {
  private final HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(204));
  private final Path home = Testbed.createDirectory("home");
  private final Path configFile = home.resolve("keypulse.properties");
  private final String options = "config-file=" + configFile;
  private final String defaultRoute = "url=" + endpoint.url + "\n";
  private final Command command = Command.createIn(home, options);

  @AfterEach
  void closeEndpoint() {
    endpoint.close();
  }

  @Test
  void reportsChangedRoutesAndRestartKeys() throws IOException {
    Files.writeString(configFile, defaultRoute + "routes=former\nroute-former-" + defaultRoute);
    try (Node node = new Node(home, options)) {
      Files.writeString(
          configFile,
          defaultRoute + "events=LOGIN\nretention=1d\nroutes=siem\nroute-siem-" + defaultRoute);
      JsonNode slot = command.runJson("reload").get(0).at("/slots/0");
      assertEquals("[\"siem\"]", slot.get("added").toString());
      assertEquals("[\"default\"]", slot.get("changed").toString());
      assertEquals("[\"former\"]", slot.get("removed").toString());
      assertEquals("[\"retention\"]", slot.get("restartRequired").toString());
      node.commit(Events.createLogin());
      node.awaitCounter("siem", "delivered", 1);

      Command.Result repeated = command.run("reload").assertSuccess();
      assertTrue(repeated.out().contains("No route has changed"), repeated.out());
      assertTrue(repeated.out().contains("Restart required for: retention"), repeated.out());
      assertTrue(repeated.errors().contains("keycloak.conf"), repeated.errors());
      String status = command.run("status").assertSuccess().out();
      assertTrue(status.contains("Restart required for: retention"), status);
    }
  }

  /** An unknown key, and a line that is not a valid property. */
  @ParameterizedTest
  @ValueSource(strings = {"topik=a", "events=\\w"})
  void invalidFileFailsAndKeepsRoutesRunning(String invalidLine) throws IOException {
    Files.writeString(configFile, defaultRoute);
    try (Node node = new Node(home, options)) {
      Files.writeString(configFile, defaultRoute + invalidLine);
      Command.Result reload = command.run("reload --json").assertFailure("was not reloaded");
      JsonNode report = reload.parseJsonLines().get(0);
      assertFalse(report.get("ok").asBoolean());
      String configError = command.runJson("status").get(0).at("/slots/0/configError").textValue();
      assertTrue(report.get("error").asText().endsWith(configError), report.toString());
      assertTrue(command.run("status").assertSuccess().out().contains(configError));
      node.commit(Events.createLogin());
      node.awaitDelivered(1);

      Files.writeString(configFile, defaultRoute);
      command.run("reload").assertSuccess();
      assertTrue(command.runJson("status").get(0).at("/slots/0/configError").isNull());
    }
  }

  @Test
  void failsWithoutRunningServer() throws IOException {
    Files.writeString(configFile, defaultRoute);
    Node node = new Node(home, options);
    node.close();
    command.run("reload").assertFailure("nothing to reload");
  }
}
