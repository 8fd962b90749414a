package io.keypulse.bench;

import io.keypulse.bench.BenchmarkRunner.Sample;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Testbed;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.keycloak.events.Event;

/** How long the command takes, from its start to its end, on a small spool and a large one. */
final class CommandBench {
  private final BenchmarkRunner runner;
  private final Pulsar pulsar;
  private final List<Event> events = RateBench.createEvents(1, 10_000);

  CommandBench(BenchmarkRunner runner, Pulsar pulsar) {
    this.runner = runner;
    this.pulsar = pulsar;
  }

  void run() {
    measureCommands("1k", 1000);
    measureCommands("10m", 10_000_000);
  }

  private void measureCommands(String size, int count) {
    Path spool = BacklogBench.createBacklog(events, count, "retention=1d");
    String namespace =
        pulsar.createNamespace(
            "'retention_policies': {'retentionTimeInMinutes': -1, 'retentionSizeInMB': -1}");
    String common = "retention=1d\nspool-dir=" + spool;
    Command command =
        Command.create(common + "\nurl=" + pulsar.url + "\ntopic=" + namespace + "/events");
    Supplier<Long> backlog = () -> command.getRouteStatus("default").at("/backlog/events").asLong();
    runner.addCostRow(
        "status-stopped-" + size, "ms", 1.0, measureMillis(count, backlog), Sample.of(1000));
    Node node = new Node(common + "\nurl=pulsar://127.0.0.1:" + Testbed.findFreePort());
    runner.addCostRow(
        "status-running-" + size, "ms", 1.0, measureMillis(count, backlog), Sample.of(1000));
    node.simulateCrash();

    for (String arguments :
        List.of(
            "replay --route default --since 1d --set topic=" + namespace + "/replayed", "drain")) {
      runner.addRow(
          arguments.split(" ")[0] + "-" + size,
          "ms",
          measureMillis(count, () -> command.runJson(arguments).get(0).get("events").asLong()));
    }
    String tail =
        "set -o pipefail; \"$0\" tail %s/events --from earliest -n %d 2> /dev/null | wc -l"
            .formatted(namespace, count);
    List<String> countCommand = List.of("bash", "-c", tail, Command.PATH);
    runner.addRow(
        "tail-" + size,
        "ms",
        measureMillis(
            count,
            () ->
                Long.parseLong(
                    new Program(command.home(), Map.of(), countCommand).awaitSuccess().strip())));
    pulsar.admin.delete("/namespaces/" + namespace + "?force=true");
  }

  private static Sample measureMillis(long expected, Supplier<Long> operation) {
    long start = System.nanoTime();
    long actual = operation.get();
    if (actual != expected) {
      throw new AssertionError(actual + " of " + expected + " events");
    }
    return Sample.of((System.nanoTime() - start) / 1e6);
  }
}
