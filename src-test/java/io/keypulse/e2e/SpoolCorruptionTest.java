package io.keypulse.e2e;

import static io.keypulse.testbed.Events.assertDeliveredOnce;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Testbed;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.keycloak.events.Event;

/** Segments that are zeroed after a clean shutdown are reported once, by whoever opens the slot. */
class SpoolCorruptionTest {
  private final Path home = Testbed.createDirectory("node");

  @Test
  void restartLogsAndCountsEachSegmentOnce() throws IOException {
    int segmentCount = createZeroedSpool();
    try (HttpMock receiver = new HttpMock(call -> HttpMock.Reply.of(200))) {
      String options = "url=" + receiver.url;
      List<Event> events = Events.createLogins("shop", 20, 4);
      try (Node node = new Node(home, options)) {
        node.commitEach(events);
        node.awaitDelivered(events.size());
        node.awaitLog("Spool segment is corrupt");
        assertEquals(segmentCount, countCorruptionLogLines(node), node.getLog());
        assertEquals(segmentCount, getCorruptSegmentCount(node));
      }
      assertDeliveredOnce(
          events, receiver.getCalls().stream().map(c -> Testbed.parseJson(c.body())).toList());

      try (Node node = new Node(home, options)) {
        node.commit(Events.createLogin());
        node.awaitDelivered(1);
        assertEquals(0, countCorruptionLogLines(node), node.getLog());
        assertEquals(segmentCount, getCorruptSegmentCount(node));
      }
    }
  }

  @Test
  void statusCountsAndDrainFails() throws IOException {
    int segmentCount = createZeroedSpool();
    try (HttpMock receiver = new HttpMock(call -> HttpMock.Reply.of(200))) {
      Command command = Command.createIn(home, "url=" + receiver.url);
      assertEquals(segmentCount, getCorruptSegmentCount(command));
      command.run("drain").assertFailure("corrupt or missing");
      assertEquals(segmentCount, getCorruptSegmentCount(command));
      assertEquals(List.of(), receiver.getCalls());
    }
  }

  /** Returns the number of zeroed segments. */
  private int createZeroedSpool() throws IOException {
    Node node = new Node(home, "url=http://127.0.0.1:" + Testbed.findFreePort());
    node.commitEach(Events.createLogins("shop", 200, 10));
    node.close();
    List<Path> segments =
        Testbed.listFiles(node.getSpoolDirectory()).stream()
            .filter(file -> file.toString().endsWith(".log"))
            .toList();
    assertFalse(segments.isEmpty());
    for (Path segment : segments) {
      Files.write(segment, new byte[(int) Files.size(segment)]);
    }
    return segments.size();
  }

  private static long countCorruptionLogLines(Node node) {
    return node.getLog().lines().filter(line -> line.contains("Spool segment is corrupt")).count();
  }

  private static int getCorruptSegmentCount(Node node) {
    return node.factory.getEngine().getStatus(false).get("damagedSegments").asInt();
  }

  private static int getCorruptSegmentCount(Command command) {
    return command.runJson("status").get(0).at("/slots/0/damagedSegments").asInt();
  }
}
