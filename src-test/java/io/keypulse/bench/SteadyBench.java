package io.keypulse.bench;

import io.keypulse.bench.BenchmarkRunner.Sample;
import io.keypulse.bench.Senders.Keypulse;
import io.keypulse.bench.Senders.PulsarJava;
import io.keypulse.bench.Senders.Sender;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Testbed;
import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.DoubleSupplier;
import java.util.function.Function;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.shade.io.netty.buffer.Unpooled;
import org.apache.pulsar.shade.org.apache.pulsar.common.api.proto.BaseCommand;
import org.keycloak.events.Event;

/** CPU and latency at a steady 5,000 events a second. */
final class SteadyBench {
  private static final int COUNT = 15_000;
  private static final long INTERVAL_NANOS = 200_000;

  private final BenchmarkRunner runner;
  private final Pulsar pulsar;
  private final List<Event> events = RateBench.createEvents(1, 10_000);
  private final String topic = Testbed.createUniqueName("steady");
  private final long[] sendTimes = new long[COUNT];
  private final double[] callerMicros = new double[COUNT];

  SteadyBench(BenchmarkRunner runner, Pulsar pulsar) {
    this.runner = runner;
    this.pulsar = pulsar;
  }

  void run() {
    compareSenders("cpu-at-5000", "us/event", 2.0, this::measureCpuPerEvent);
    runner.addRow(
        "pacing-at-5000",
        "us/event",
        BenchmarkRunner.runRounds(
                BenchmarkRunner.ROUNDS, () -> measureCpuPerEvent(url -> new Senders.NoopSender()))
            .get(0));
    compareSenders("receipt-p99-at-5000", "us", 1.5, this::measureAcknowledgementP99);
    compareSenders("caller-p99-at-5000", "us", 1.0, this::measureCallerP99);
  }

  /** For each row, Java may use whichever of its settings does best. */
  private void compareSenders(
      String name, String unit, double goal, ToDoubleFunction<Function<String, Sender>> measure) {
    List<Function<String, Sender>> candidates =
        List.of(
            url -> new Keypulse("url=" + url + "\ntopic=" + topic),
            url ->
                new PulsarJava(
                    PulsarClient.builder().serviceUrl(url), topic, it -> it.enableBatching(false)),
            url ->
                new PulsarJava(
                    PulsarClient.builder().serviceUrl(url),
                    topic,
                    it -> it.batchingMaxPublishDelay(1, TimeUnit.MILLISECONDS)),
            url ->
                new PulsarJava(PulsarClient.builder().serviceUrl(url), topic, PulsarJava::tuned));
    DoubleSupplier[] runs =
        candidates.stream()
            .map(it -> (DoubleSupplier) () -> measure.applyAsDouble(it))
            .toArray(DoubleSupplier[]::new);
    List<Sample> samples = BenchmarkRunner.runRounds(BenchmarkRunner.ROUNDS, runs);
    runner.addCostRow(
        name,
        unit,
        goal,
        samples.get(0),
        samples.stream().skip(1).min(Comparator.comparing(Sample::median)).orElseThrow());
  }

  private double measureCpuPerEvent(Function<String, Sender> candidate) {
    try (Sender sender = candidate.apply(pulsar.url)) {
      BenchmarkRunner.warmUp(sender, events);
      long before = BenchmarkRunner.getProcessCpuNanos();
      sendAtFixedRate(sender);
      return (BenchmarkRunner.getProcessCpuNanos() - before) / 1e3 / COUNT;
    }
  }

  private double measureCallerP99(Function<String, Sender> candidate) {
    measureCpuPerEvent(candidate);
    return Sample.of(callerMicros).percentile(99);
  }

  /**
   * Acknowledgements are timed on the wire, by a proxy in front of the broker for every candidate.
   */
  private double measureAcknowledgementP99(Function<String, Sender> candidate) {
    long[] received = new long[BenchmarkRunner.WARM_UP_EVENTS + COUNT];
    try (ServerSocket proxy = new ServerSocket(0, 8, InetAddress.getLoopbackAddress());
        Sender sender = candidate.apply("pulsar://127.0.0.1:" + proxy.getLocalPort())) {
      Relay.runInBackground(() -> {
        while (true) {
          Socket client = proxy.accept();
          Relay.runInBackground(() -> recordAcknowledgementTimes(client, received));
        }
      });
      BenchmarkRunner.warmUp(sender, events);
      sendAtFixedRate(sender);
    } catch (IOException e) {
      throw new IllegalStateException(e);
    }
    return Sample.of(
            IntStream.range(0, COUNT)
                .mapToDouble(
                    i -> (received[BenchmarkRunner.WARM_UP_EVENTS + i] - sendTimes[i]) / 1e3)
                .toArray())
        .percentile(99);
  }

  private void recordAcknowledgementTimes(Socket client, long[] received) throws IOException {
    try (client;
        Socket broker = new Socket(InetAddress.getLoopbackAddress(), pulsar.port)) {
      client.setTcpNoDelay(true);
      broker.setTcpNoDelay(true);
      Relay.runInBackground(() -> {
        try (broker) {
          client.getInputStream().transferTo(broker.getOutputStream());
        }
      });
      DataInputStream in = new DataInputStream(new BufferedInputStream(broker.getInputStream()));
      var out = new java.io.BufferedOutputStream(client.getOutputStream());
      BaseCommand command = new BaseCommand();
      for (int next = 0; true; ) {
        byte[] frame = in.readNBytes(in.readInt());
        command.parseFrom(Unpooled.wrappedBuffer(frame, 4, frame.length - 4), frame.length - 4);
        if (command.hasSendReceipt()) {
          int end =
              1
                  + (int)
                      Math.max(
                          command.getSendReceipt().getSequenceId(),
                          command.getSendReceipt().getHighestSequenceId());
          Arrays.fill(received, next, end, System.nanoTime());
          next = end;
        }
        out.write(ByteBuffer.allocate(4).putInt(frame.length).array());
        out.write(frame);
        if (in.available() == 0) {
          out.flush();
        }
      }
    }
  }

  private void sendAtFixedRate(Sender sender) {
    long start = System.nanoTime();
    for (int i = 0; i < COUNT; i++) {
      LockSupport.parkNanos(start + i * INTERVAL_NANOS - System.nanoTime());
      sendTimes[i] = System.nanoTime();
      sender.send(events.get(i));
      callerMicros[i] = (System.nanoTime() - sendTimes[i]) / 1e3;
    }
    BenchmarkRunner.awaitAcknowledged(sender, BenchmarkRunner.WARM_UP_EVENTS + COUNT);
  }
}
