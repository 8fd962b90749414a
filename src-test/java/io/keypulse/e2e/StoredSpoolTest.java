package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Testbed;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/**
 * Opens a spool that commit 0d050dd wrote. It has a backlog, two spill queues, dead letters and
 * retained events. Its events are dated 2100, so the retained ones do not expire.
 */
class StoredSpoolTest {
  private static final String OPTIONS =
      """
      spool-dir=%1$s
      retention=1h
      pseudonymize-fields=sessionId
      drop-fields=code_id
      pseudonym-key=0123456789abcdef
      shorten-ip=true
      url=%2$s/{realm}
      key={clientId:lower|none}-{userId}
      routes=behind, topics
      route-behind-url=%2$s/behind
      route-behind-key=one
      route-topics-url=%2$s/topics
      """;

  private static final List<String> SPILLED_IDS =
      IntStream.rangeClosed(0, 10).mapToObj(index -> "spilled-" + index).toList();
  private static final List<String> SHOP_IDS =
      List.of(
          "delivered-0", "rejected-0", "delivered-1", "rejected-1", "delivered-2", "rejected-2");
  private static final List<String> ALL_IDS =
      Stream.of(SPILLED_IDS.subList(0, 10), SHOP_IDS, SPILLED_IDS.subList(10, 11))
          .flatMap(List::stream)
          .toList();

  @Test
  void deliversBacklogSpillQueuesDeadLettersAndRetainedEvents() {
    Path home = Testbed.createDirectory("home");
    Path spool = Testbed.createDirectory("spool");
    Program.run(
        Path.of("."), "cp", "-R", "src-test/spool-format-1-retention/slot-0", spool.toString());
    try (HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(204));
        Node node = new Node(home, OPTIONS.formatted(spool, endpoint.url))) {
      node.awaitDelivered(SPILLED_IDS.size());
      node.awaitCounter("topics", "delivered", SPILLED_IDS.size());
      node.awaitCounter("behind", "delivered", ALL_IDS.size());
      assertEquals(SPILLED_IDS, getEventIds(endpoint, "/stalled"));
      assertEquals(SPILLED_IDS, getEventIds(endpoint, "/topics"));
      assertEquals(ALL_IDS, getEventIds(endpoint, "/behind"));

      Command command = Command.createIn(home, OPTIONS.formatted(spool, endpoint.url));
      for (JsonNode deadLetter : command.runJson("dead-letters list")) {
        assertEquals("the endpoint answers 400 Bad Request", deadLetter.get("cause").asText());
      }
      command.run("dead-letters retry --all").assertSuccess();
      assertEquals(
          List.of("rejected-0", "rejected-1", "rejected-2"), getEventIds(endpoint, "/shop"));

      command.run("replay --route behind --since 1h --until 2101-01-01T00:00:00Z").assertSuccess();
      List<String> ids = getEventIds(endpoint, "/behind");
      assertEquals(ALL_IDS, ids.subList(ALL_IDS.size(), ids.size()));
      assertEquals(0, command.runJson("status").get(0).at("/slots/0/damagedSegments").asInt(-1));
    }
  }

  private static List<String> getEventIds(HttpMock endpoint, String path) {
    return endpoint.getCalls().stream()
        .filter(call -> call.target().equals(path))
        .map(call -> call.getHeader("X-EventId"))
        .toList();
  }
}
