package io.keypulse.unit;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Node;
import java.util.logging.Level;
import java.util.logging.Logger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Rust's log lines in Keycloak's log. */
class LoggingTest {
  private final Logger logger = Logger.getLogger("io.keypulse");

  @AfterEach
  void resetLevel() {
    logger.setLevel(null);
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void linesKeepTheirFieldsAndFollowTheLevel(boolean isDebugEnabled) {
    logger.setLevel(isDebugEnabled ? Level.FINE : Level.INFO);
    try (HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(503));
        Node node = new Node("url=" + endpoint.url)) {
      node.commit(Events.createLogin());
      endpoint.awaitCalls(2);
      endpoint.handler = call -> HttpMock.Reply.of(204);
      node.awaitLog("INFO Route has recovered (route=default, outage=");
      String log = node.getLog();
      assertEquals(isDebugEnabled, log.contains("DEBUG Attempt failed (route=default, kind="), log);
      // The HTTP client logs this at debug level.
      assertFalse(log.contains("connecting to"), log);
    }
  }
}
