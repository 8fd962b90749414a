package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Testbed;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.keycloak.events.Event;

class FileTest {
  private final Path directory = Testbed.createDirectory("events").resolve("log");
  private final Path file = directory.resolve("events.ndjson");
  private final String options = "url=file://" + file + "\nmax-file-size=64KiB";

  @Test
  void writesEveryEventInOrderAcrossRotationsAfterAnOutage() throws IOException {
    List<Event> events = Events.createLogins("shop", 2000, 50);
    Files.writeString(directory, "A file in place of the directory");
    try (Node node = new Node(options)) {
      node.commitEach(events);
      assertTrue(node.waitForError("default", "notFound").contains(file.toString()));
      Files.delete(directory);
      node.awaitDelivered(events.size());
    }
    // The current file sorts first, and is the newest.
    List<Path> files = new ArrayList<>(Testbed.listFiles(directory));
    Collections.rotate(files, -1);
    assertTrue(files.size() > 10, files.toString());
    List<String> ids = new ArrayList<>();
    for (Path path : files) {
      assertTrue(Files.size(path) <= 64 << 10);
      for (String line : Files.readAllLines(path)) {
        ids.add(Testbed.parseJson(line.getBytes(StandardCharsets.UTF_8)).get("id").asText());
      }
    }
    assertEquals(events.stream().map(Event::getId).toList(), ids);
  }

  @Test
  void checkCreatesNothingAndFindsAnUnwritablePath() throws IOException {
    Command command = Command.create(options);
    command.run("check").assertSuccess();
    assertFalse(Files.exists(directory));
    Files.writeString(directory, "A file in place of the directory");
    command.run("check").assertFailure("cannot write " + file);
  }
}
