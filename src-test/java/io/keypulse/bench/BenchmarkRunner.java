package io.keypulse.bench;

import com.sun.management.OperatingSystemMXBean;
import io.keypulse.bench.Senders.Sender;
import io.keypulse.testbed.Testbed;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.function.DoubleSupplier;
import java.util.stream.IntStream;

/** Interleaved rounds, their medians, and the table of results. */
final class BenchmarkRunner {
  static final int ROUNDS = Integer.parseInt(System.getenv().getOrDefault("BENCH_ROUNDS", "5"));

  /** Sent before the clock starts, so that connections and producers exist. */
  static final int WARM_UP_EVENTS = 2000;

  private final List<Row> rows = new ArrayList<>();

  /** The spreads are the lowest and the highest round. A row may lack a goal, or a peer too. */
  record Row(
      String name,
      double ours,
      Double peer,
      Double ratio,
      Double goal,
      String unit,
      double[] oursSpread,
      double[] peerSpread) {}

  record Sample(double[] sorted) {
    static Sample of(double... values) {
      return new Sample(Arrays.stream(values).sorted().toArray());
    }

    double median() {
      return percentile(50);
    }

    double percentile(double percent) {
      return sorted[(int) (sorted.length * percent / 100)];
    }

    double[] spread() {
      return new double[] {sorted[0], sorted[sorted.length - 1]};
    }
  }

  /** Runs the candidates in turn: once to warm up, and then for each round. */
  static List<Sample> runRounds(int count, DoubleSupplier... candidates) {
    double[][] results = new double[candidates.length][count];
    for (int round = -1; round < count; round++) {
      for (int i = 0; i < candidates.length; i++) {
        System.gc();
        results[i][Math.max(round, 0)] = candidates[i].getAsDouble();
      }
    }
    return Arrays.stream(results).map(Sample::of).toList();
  }

  static void warmUp(Sender sender, List<?> events) {
    events.subList(0, Math.min(WARM_UP_EVENTS, events.size())).forEach(sender::send);
    awaitAcknowledged(sender, Math.min(WARM_UP_EVENTS, events.size()));
  }

  /** Events per second, from the first event to the last acknowledgement. */
  static double measureRate(Sender sender, List<?> events, int count, int threads) {
    warmUp(sender, events);
    long before = sender.acknowledged();
    long start = System.nanoTime();
    List<Thread> requests =
        IntStream.range(0, threads)
            .mapToObj(first ->
                new Thread(() -> {
                  for (int i = first; i < count; i += threads) {
                    sender.send(events.get(i % events.size()));
                  }
                }))
            .toList();
    requests.forEach(Thread::start);
    for (Thread thread : requests) {
      Testbed.callUnchecked(() -> {
        thread.join();
        return thread;
      });
    }
    awaitAcknowledged(sender, before + count);
    return count * 1e9 / (System.nanoTime() - start);
  }

  /** Polls rarely while the end is far off, since polling costs CPU that is measured. */
  static void awaitAcknowledged(Sender sender, long total) {
    sender.flush();
    long start = System.nanoTime();
    long first = sender.acknowledged();
    for (long done = first; done < total; done = sender.acknowledged()) {
      long elapsed = System.nanoTime() - start;
      if (elapsed > Duration.ofMinutes(5).toNanos()) {
        throw new AssertionError(done + " of " + total + " events are acknowledged");
      }
      double timeLeft = elapsed * Math.min(1.0, (total - done) / (done - first + 1.0));
      LockSupport.parkNanos(Math.max(2_000_000, (long) timeLeft / 4));
    }
  }

  static long getProcessCpuNanos() {
    return ((OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean())
        .getProcessCpuTime();
  }

  void addThroughputRow(String name, String unit, Double goal, Sample ours, Sample peer) {
    add(
        new Row(
            name,
            ours.median(),
            peer.median(),
            ours.median() / peer.median(),
            goal,
            unit,
            ours.spread(),
            peer.spread()));
  }

  void addCostRow(String name, String unit, Double goal, Sample ours, Sample peer) {
    add(
        new Row(
            name,
            ours.median(),
            peer.median(),
            peer.median() / ours.median(),
            goal,
            unit,
            ours.spread(),
            peer.spread()));
  }

  void addRow(String name, String unit, Sample ours) {
    add(new Row(name, ours.median(), null, null, null, unit, ours.spread(), null));
  }

  /** Rows of groups that were not run stay as they are. */
  void save() throws IOException {
    var file = Path.of("build/bench.json").toFile();
    Map<String, Row> all = new LinkedHashMap<>();
    for (Row row : file.exists() ? Testbed.JSON.readValue(file, Row[].class) : new Row[0]) {
      all.put(row.name(), row);
    }
    rows.forEach(row -> all.put(row.name(), row));
    Testbed.JSON.writerWithDefaultPrettyPrinter().writeValue(file, all.values());
    Files.writeString(Path.of("build/bench.svg"), Chart.render(all.values()));
  }

  private void add(Row row) {
    if (rows.isEmpty()) {
      System.out.printf(
          "%-28s %34s %34s %-9s %7s %5s%n",
          "name", "ours (lowest, highest)", "peer (lowest, highest)", "unit", "ratio", "goal");
    }
    rows.add(row);
    String goal =
        row.goal() == null
            ? ""
            : "%5s %s".formatted(row.goal(), row.ratio() >= row.goal() ? "" : "missed");
    System.out.printf(
        "%-28s %34s %34s %-9s %7s %s%n",
        row.name(),
        formatCell(row.ours(), row.oursSpread()),
        row.peer() == null ? "" : formatCell(row.peer(), row.peerSpread()),
        row.unit(),
        row.ratio() == null ? "" : "%.2f".formatted(row.ratio()),
        goal);
  }

  private static String formatCell(double median, double[] spread) {
    return (median >= 1000 ? "%,.0f (%,.0f, %,.0f)" : "%.1f (%.1f, %.1f)")
        .formatted(median, spread[0], spread[1]);
  }
}
