package io.keypulse.bench;

import io.keypulse.testbed.Pulsar;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** {@code scripts/bench}. {@code docs/performance.md} gives the method. */
final class Bench {
  private Bench() {}

  public static void main(String[] arguments) throws Exception {
    BenchmarkRunner runner = new BenchmarkRunner();
    Pulsar pulsar = new Pulsar().withTls();
    RateBench rates = new RateBench(runner, pulsar);
    Map<String, Runnable> groups = new LinkedHashMap<>();
    groups.put("live", rates::runLive);
    groups.put("steady", () -> new SteadyBench(runner, pulsar).run());
    groups.put("pulsar", rates::runPulsarOptions);
    groups.put("shapes", rates::runShapes);
    groups.put("wide", rates::runWide);
    groups.put("destinations", () -> new DestinationBench(runner).run());
    groups.put("backlog", () -> new BacklogBench(runner, pulsar).run());
    groups.put("command", () -> new CommandBench(runner, pulsar).run());
    groups.put("keycloak", () -> new KeycloakBench(runner, pulsar).run());
    List<String> selected =
        arguments.length > 0 ? List.of(arguments) : List.copyOf(groups.keySet());
    if (!groups.keySet().containsAll(selected)) {
      System.err.println("The groups are " + groups.keySet());
      System.exit(2);
    }
    int status = 0;
    try {
      pulsar.start();
      selected.forEach(group -> groups.get(group).run());
    } catch (RuntimeException | AssertionError e) {
      e.printStackTrace();
      status = 1;
    }
    runner.save();
    System.exit(status);
  }
}
