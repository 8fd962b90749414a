package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Prometheus;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Subprocess;
import io.keypulse.testbed.Testbed;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.keycloak.events.Event;

/** A real Prometheus watches a real, locked-down Keycloak through an outage. */
class MetricsTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final Path spool = Testbed.createDirectory("spool");

  @Test
  void alertsAndDashboardFollowAnOutage() throws Exception {
    String rules = Files.readString(Path.of("deploy/prometheus-alerts.yaml"));
    Set<String> alerts =
        Pattern.compile("alert: (\\w+)")
            .matcher(rules)
            .results()
            .map(match -> match.group(1))
            .collect(Collectors.toSet());
    String runbooks = Files.readString(Path.of("docs/operations.md"));
    alerts.forEach(alert -> assertTrue(runbooks.contains("### " + alert), alert));

    try (Relay relay = pulsar.createRelay();
        HttpMock rejecting = new HttpMock(call -> HttpMock.Reply.of(422));
        Keycloak keycloak = SharedKeycloak.createUnstarted()) {
      String settings =
          pulsar.getRelaySettings("")
              + "topic="
              + Testbed.createUniqueName("topic")
              + "\nspool-max-size=4MiB\nspool-dir="
              + spool;
      leaveCorruptSegment(settings);
      int backlog = leaveOldBacklog(settings);
      Path configFile =
          Testbed.createFile(
              "keypulse.properties",
              "routes=rejecting\nroute-rejecting-events=LOGIN_ERROR\nroute-rejecting-url="
                  + rejecting.url);
      keycloak.configureKeypulse(settings + "\nconfig-file=" + configFile).lockDown().start();
      // Without the "for" clauses, which last minutes.
      try (Prometheus prometheus =
          new Prometheus(keycloak.managementPort, rules.replaceAll(" +for: .*\n", ""))) {
        keycloak.createRealm("shop", "'adminEventsDetailsEnabled': true");
        keycloak.createUser("shop", "ada");
        assertEquals(200, keycloak.logIn("shop", "ada"));
        keycloak.requestToken("shop", "marker-caller", "wrong");
        prometheus.awaitValue("keypulse_events_total{realm='shop', type='LOGIN'}", 1);
        prometheus.awaitValue("keypulse_backlog_events{route='default'}", backlog + 3);
        prometheus.awaitValue("keypulse_dead_lettered_total{route='rejecting'}", 1);
        String tooLarge = "{'clientId': 'c', 'attributes': {'a': '" + "x".repeat(2 << 20) + "'}}";
        assertEquals(
            500, keycloak.getRealmApi("shop").tryCall("POST", "/clients", tooLarge).statusCode());
        prometheus.awaitValue("keypulse_config_valid", 1);
        Files.writeString(configFile, "\ntopik=a", StandardOpenOption.APPEND);
        Testbed.waitUntil("every alert", () -> prometheus.getFiringAlerts().equals(alerts));

        relay.open();
        prometheus.awaitValue("keypulse_delivered_total{route='default'}", backlog + 3);
        prometheus.awaitValue("keypulse_delivery_seconds_count{route='default'}", backlog + 3);
        prometheus.awaitValue("keypulse_delivery_seconds_bucket{route='default', le='300.0'}", 3);
        prometheus.awaitValue("keypulse_batch_size_sum{route='rejecting'}", 1);
        Testbed.waitUntil(
            "an fsync", () -> !prometheus.query("keypulse_spool_fsync_seconds_sum > 0").isEmpty());
        Files.writeString(configFile, "");
        new Command(keycloak.home).run("dead-letters drop --all --yes").assertSuccess();
        Testbed.waitUntil(
            "the removed route's meters to disappear",
            () -> !prometheus.scrapeTarget().contains("route=\"rejecting\""));
        Testbed.waitUntil(
            "the alerts to end",
            () ->
                prometheus
                        .getFiringAlerts()
                        .equals(Set.of("KeypulseEventsTurnedAway", "KeypulseSpoolCorrupt"))
                    && !prometheus.query("up == 1").isEmpty());

        JsonNode dashboard =
            Testbed.parseJson(Files.readAllBytes(Path.of("deploy/grafana-dashboard.json")));
        for (String query : dashboard.findValuesAsText("expr")) {
          String expanded =
              query.replace("$__rate_interval", "5m").replaceAll("\\$(instance|route)", ".*");
          // A slow scrape leaves a gap.
          Testbed.waitUntil(query, () -> !prometheus.query(expanded).isEmpty());
        }
        List<String> lines =
            prometheus.scrapeTarget().lines().filter(line -> line.contains("keypulse_")).toList();
        assertFalse(lines.toString().contains("marker-caller"));
        for (String histogram : List.of("delivery_seconds", "batch_size", "spool_fsync_seconds")) {
          assertTrue(lines.contains("# TYPE keypulse_" + histogram + " histogram"), histogram);
        }
        assertPanicsAreCounted(keycloak, prometheus);
      }
    }
  }

  private static void assertPanicsAreCounted(Keycloak keycloak, Prometheus prometheus) {
    String dropped = "keypulse_dropped_total{reason='internal'}";
    Rest realm = keycloak.getRealmApi("shop");
    realm.put("/events/config", "{'eventsListeners': ['keypulse', 'probe']}");
    prometheus.awaitValue(dropped, 0);
    // From this request's event on, every call into the engine panics.
    realm.create("/groups", "{'name': 'probe-panic'}");
    assertEquals(200, keycloak.logIn("shop", "ada"));
    prometheus.awaitValue(dropped, 2);
    realm.create("/groups", "{'name': 'probe-recover'}");
    realm.create("/roles", "{'name': 'new-series'}");
    prometheus.awaitValue("keypulse_events_total{type='REALM_ROLE_CREATE'}", 1);
  }

  /** Stores one event, and then empties the segment files. */
  private void leaveCorruptSegment(String settings) throws IOException {
    try (Node node = new Node(settings)) {
      node.commit(Events.createLogin());
    }
    for (Path file : Testbed.listFiles(spool)) {
      if (file.toString().endsWith(".log")) {
        Files.write(file, new byte[0]);
      }
    }
  }

  /** An hour old, and over half of the spool. */
  private static int leaveOldBacklog(String settings) {
    List<Event> events =
        IntStream.range(0, 330)
            .mapToObj(i -> Events.createLargeLogin("old", "u", 10_000 + i))
            .toList();
    Node node = new Node(settings);
    for (Event event : events) {
      event.setTime(event.getTime() - 3_600_000);
      Testbed.waitUntil(
          "free space", () -> Subprocess.getRejection(() -> node.commit(event)) == null);
    }
    node.simulateCrash();
    return events.size();
  }
}
