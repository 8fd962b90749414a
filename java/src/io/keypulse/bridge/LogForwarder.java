package io.keypulse.bridge;

import static io.keypulse.util.Log.LOG;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.keypulse.util.Threads;
import java.time.Duration;
import org.jboss.logging.Logger;

/** Forwards Rust's log lines to Keycloak's log, and Keycloak's log level to Rust. */
final class LogForwarder {
  private static final int POLL_TIMEOUT_MILLIS = 5000;

  private LogForwarder() {}

  static void start() {
    Threads.startPeriodic(
        "keypulse-log",
        Duration.ofMillis(1),
        () -> true,
        () -> {
          updateLevel();
          forwardLines(POLL_TIMEOUT_MILLIS);
        });
  }

  static void updateLevel() {
    Native.setDebugLogging(LOG.isDebugEnabled());
  }

  /** Forwards the queued lines. Call it before the JVM may exit. */
  static void flush() {
    forwardLines(0);
  }

  private static void forwardLines(int timeoutMillis) {
    String lines = new String(Native.pollLogLines(timeoutMillis), UTF_8);
    lines.lines().forEach(line -> LOG.log(parseLevel(line), line.substring(1)));
  }

  private static Logger.Level parseLevel(String line) {
    return switch (line.charAt(0)) {
      case 'E' -> Logger.Level.ERROR;
      case 'W' -> Logger.Level.WARN;
      case 'D' -> Logger.Level.DEBUG;
      default -> Logger.Level.INFO;
    };
  }
}
