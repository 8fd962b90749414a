package io.keypulse.bench;

import io.keypulse.bench.BenchmarkRunner.Sample;
import io.keypulse.bench.Senders.Keypulse;
import io.keypulse.bridge.EngineInput;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Testbed;
import io.keypulse.util.Log;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.keycloak.events.Event;

/** Memory and start-up time as the backlog grows, each beside its limit. */
final class BacklogBench {
  /**
   * A fixed heap that is touched at the start, so that what the process gains afterwards is native.
   */
  private static final List<String> FLAGS =
      List.of(
          "-Xms64m",
          "-Xmx64m",
          "-XX:+AlwaysPreTouch",
          "-XX:+UseSerialGC",
          "-XX:TieredStopAtLevel=1");

  private final BenchmarkRunner runner;
  private final Pulsar pulsar;

  BacklogBench(BenchmarkRunner runner, Pulsar pulsar) {
    this.runner = runner;
    this.pulsar = pulsar;
  }

  /** A spool in which so many events wait for the route "default". */
  static Path createBacklog(List<Event> events, int count) {
    return createBacklog(events, count, "");
  }

  static Path createBacklog(List<Event> events, int count, String settings) {
    Path spool = Testbed.createDirectory("spool");
    Keypulse sender =
        new Keypulse(
            settings
                + "\nspool-dir="
                + spool
                + "\nurl=pulsar://127.0.0.1:"
                + Testbed.findFreePort());
    for (int i = 0; i < count; i++) {
      sender.send(events.get(i % events.size()));
    }
    Testbed.waitUntil(
        "the backlog to be compressed",
        () -> Testbed.getDirectorySize(spool.resolve("slot-0/journal")) < 40 << 20);
    sender.node.simulateCrash();
    return spool;
  }

  void run() {
    List<Event> events = RateBench.createEvents(1, 10_000);
    for (var size :
        List.of(Map.entry("idle", 0), Map.entry("1m", 1_000_000), Map.entry("10m", 10_000_000))) {
      Path spool = createBacklog(events, size.getValue());
      try (Relay relay = pulsar.createRelay()) {
        List<String> command =
            Program.buildJavaCommand(
                FLAGS,
                BacklogBench.class,
                "spool-dir=" + spool + "\n" + pulsar.getRelaySettings(""),
                Testbed.createDirectory("home").toString());
        Program child = new Program(spool, Map.of(), command);
        child.awaitLog("waiting");
        relay.open();
        String[] results =
            child.awaitSuccess().lines().reduce((earlier, last) -> last).orElseThrow().split(" ");
        runner.addCostRow(
            "start-up-" + size.getKey(),
            "ms",
            1.0,
            Sample.of(Double.parseDouble(results[0])),
            Sample.of(200));
        runner.addCostRow(
            "memory-" + size.getKey(),
            "MiB",
            1.0,
            Sample.of(Double.parseDouble(results[1])),
            Sample.of(size.getValue() == 0 ? 16 : 64));
        if (size.getValue() == 0) {
          runner.addRow("cpu-idle", "ms/s", Sample.of(Double.parseDouble(results[2])));
        }
      }
      Testbed.deleteRecursively(spool);
    }
  }

  /** Starts on a spool, waits through an outage, and then drains for a while. */
  public static void main(String[] arguments) throws Exception {
    // Keycloak has loaded these classes before any provider starts.
    org.keycloak.util.JsonSerialization.readValue(
        org.keycloak.util.JsonSerialization.writeValueAsBytes(new EngineInput.Option("a", "b")),
        EngineInput.Option.class);
    Log.LOG.debug("ready");
    Testbed.sleepMillis(500);
    double before = readResidentMib();
    long start = System.nanoTime();
    Node node = new Node(Path.of(arguments[1]), arguments[0]);
    double millis = (System.nanoTime() - start) / 1e6;
    double peakMib = measurePeakMemory(30);
    System.out.println("waiting");
    peakMib = Math.max(peakMib, measurePeakMemory(80));
    long cpu = BenchmarkRunner.getProcessCpuNanos();
    Testbed.sleepMillis(5000);
    System.out.println(
        millis
            + " "
            + (peakMib - before)
            + " "
            + (BenchmarkRunner.getProcessCpuNanos() - cpu) / 5e6
            + " "
            + node.getDeliveredCount());
    Runtime.getRuntime().halt(0);
  }

  private static double measurePeakMemory(int sampleCount) throws IOException {
    double peakMib = 0;
    for (int i = 0; i < sampleCount; i++) {
      Testbed.sleepMillis(100);
      peakMib = Math.max(peakMib, readResidentMib());
    }
    return peakMib;
  }

  private static double readResidentMib() throws IOException {
    String line =
        Files.readAllLines(Path.of("/proc/self/status")).stream()
            .filter(it -> it.startsWith("RssAnon"))
            .findAny()
            .orElseThrow();
    return Double.parseDouble(line.replaceAll("\\D", "")) / 1024;
  }
}
