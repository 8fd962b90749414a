package io.keypulse.demo;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Pulsar;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Reader;

/** {@code scripts/demo}. */
final class Demo {
  private static final String TOPIC = "keycloak-events";

  private Demo() {}

  public static void main(String[] arguments) throws Exception {
    printStep("Starting Pulsar and Keycloak, with keypulse.jar in providers/");
    Pulsar pulsar = new Pulsar().withRetention();
    CompletableFuture<Pulsar> starting = CompletableFuture.supplyAsync(pulsar::start);
    Keycloak keycloak =
        new Keycloak(Keycloak.Build.of(Keycloak.NEWEST)).configureKeypulse("url=" + pulsar.url);
    System.out.println("    " + Keycloak.PREFIX + "url=" + pulsar.url);
    keycloak.start().createRealm("shop", "");
    starting.join();

    MessageId last;
    try (Reader<byte[]> reader = pulsar.createReader(TOPIC)) {
      printStep("Creating the user ada in the realm shop");
      keycloak.createUser("shop", "ada");
      printNextMessage(reader);
      logIn(keycloak, "Logging in");
      last = printNextMessage(reader);
    }

    printStep("Stopping Pulsar");
    pulsar.program.stop();
    logIn(keycloak, "Logging in while Pulsar is down");
    printStep("Starting Pulsar again");
    pulsar.start();
    try (Reader<byte[]> reader =
        pulsar.getClient().newReader().topic(TOPIC).startMessageId(last).create()) {
      printNextMessage(reader);
      printStep("That login waited in the spool. Nothing was lost.");
      if (arguments.length > 0) {
        printStep(
            "Keycloak: %s (admin / admin). Pulsar: %s, topic %s. Ctrl-C ends both."
                .formatted(keycloak.url, pulsar.url, TOPIC));
        while (true) {
          printMessage(reader.readNext());
        }
      }
    }
    System.exit(0);
  }

  private static void logIn(Keycloak keycloak, String text) {
    long start = System.nanoTime();
    int status = keycloak.logIn("shop", "ada");
    printStep(
        "%s: HTTP %d in %d ms".formatted(text, status, (System.nanoTime() - start) / 1_000_000));
  }

  private static MessageId printNextMessage(Reader<byte[]> reader) throws Exception {
    Message<byte[]> message = reader.readNext(2, TimeUnit.MINUTES);
    if (message == null) {
      System.err.println("No event has arrived.");
      System.exit(1);
    }
    printMessage(message);
    return message.getMessageId();
  }

  private static void printMessage(Message<byte[]> message) {
    System.out.printf(
        "    %s key=%s%n    %s%n",
        message.getProperty("eventtype"), message.getKey(), new String(message.getData(), UTF_8));
  }

  private static void printStep(String text) {
    System.out.println("==> " + text);
  }
}
