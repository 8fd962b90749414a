package io.keypulse.bench;

import static io.keypulse.testbed.Testbed.callUnchecked;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import io.keypulse.bench.BenchmarkRunner.Sample;
import io.keypulse.bench.Senders.Envelope;
import io.keypulse.bench.Senders.Keypulse;
import io.keypulse.bench.Senders.Sender;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Kafka;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.RabbitMq;
import io.keypulse.testbed.Testbed;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.DoubleSupplier;
import java.util.function.Supplier;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.keycloak.events.Event;

/**
 * Kafka, RabbitMQ and webhooks, each beside its defaultEvents Java client with the same
 * acknowledgements and order.
 */
final class DestinationBench {
  private static final int PARALLEL_REQUESTS = 32;

  private final BenchmarkRunner runner;
  private final List<Event> events = RateBench.createEvents(1, 10_000);

  DestinationBench(BenchmarkRunner runner) {
    this.runner = runner;
  }

  void run() {
    Kafka kafka = Kafka.shared();
    String topic = kafka.createTopic("bench");
    compareSenders(
        "kafka",
        400_000,
        () -> new Keypulse("url=kafka://" + kafka.plain + "\ntopic=" + topic),
        () -> new KafkaJava(kafka.plain, topic));
    kafka.program.kill();

    RabbitMq rabbit = RabbitMq.shared();
    rabbit.withChannel(channel ->
        channel.queueDeclare("bench", true, false, false, Map.of("x-max-length", 100_000)));
    rabbit.withChannel(channel -> channel.queueBind("bench", "amq.topic", "#"));
    compareSenders(
        "rabbitmq", 100_000, () -> new Keypulse("url=" + rabbit.url), () -> new RabbitJava(rabbit));
    rabbit.program.kill();

    Program endpoint =
        new Program(
            Testbed.createDirectory("endpoint"),
            Map.of(),
            Program.buildJavaCommand(List.of(), DestinationBench.class));
    endpoint.awaitLog("\n");
    String url = endpoint.getLog().strip();
    compareSenders(
        "webhook", 60_000, () -> new Keypulse("url=" + url), () -> new HttpJava(URI.create(url)));
    endpoint.kill();
  }

  /** The webhook's endpoint, in a process of its own. */
  public static void main(String[] arguments) {
    HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(204));
    endpoint.recordsCalls = false;
    System.out.println(endpoint.url);
  }

  private void compareSenders(
      String name, int count, Supplier<Sender> ours, Supplier<Sender> peer) {
    List<List<Double>> cpu = List.of(new ArrayList<>(), new ArrayList<>());
    List<Sample> rates =
        BenchmarkRunner.runRounds(
            BenchmarkRunner.ROUNDS,
            createRound(ours, count, cpu.get(0)),
            createRound(peer, count, cpu.get(1)));
    List<Sample> costs =
        cpu.stream()
            .map(all -> Sample.of(all.stream().skip(1).mapToDouble(it -> it).toArray()))
            .toList();
    runner.addThroughputRow(name, "events/s", 2.0, rates.get(0), rates.get(1));
    runner.addCostRow(name + "-cpu", "us/event", 2.0, costs.get(0), costs.get(1));
  }

  private DoubleSupplier createRound(Supplier<Sender> candidate, int count, List<Double> cpu) {
    return () -> {
      try (Sender sender = candidate.get()) {
        long before = BenchmarkRunner.getProcessCpuNanos();
        double rate = BenchmarkRunner.measureRate(sender, events, count, RateBench.THREADS);
        cpu.add(
            (BenchmarkRunner.getProcessCpuNanos() - before)
                / 1e3
                / (count + BenchmarkRunner.WARM_UP_EVENTS));
        return rate;
      }
    };
  }

  private abstract static class Counting implements Sender {
    final AtomicLong acknowledged = new AtomicLong();

    @Override
    public long acknowledged() {
      return acknowledged.get();
    }
  }

  private static final class KafkaJava extends Counting {
    private final KafkaProducer<String, byte[]> producer;
    private final String topic;

    KafkaJava(String servers, String topic) {
      this.topic = topic;
      Map<String, Object> settings =
          Map.of(
              "bootstrap.servers",
              servers,
              "acks",
              "all",
              "compression.type",
              "lz4",
              "linger.ms",
              5,
              "batch.size",
              512 << 10);
      producer = new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer());
    }

    @Override
    public void send(Object event) {
      Envelope envelope = Envelope.of(event);
      var record =
          new ProducerRecord<>(topic, null, envelope.time(), envelope.key(), envelope.body());
      envelope
          .headers()
          .forEach(
              (name, value) -> record.headers().add(name, value.getBytes(StandardCharsets.UTF_8)));
      producer.send(record, (stored, failure) -> acknowledged.addAndGet(failure == null ? 1 : 0));
    }

    @Override
    public void close() {
      producer.close();
    }
  }

  private static final class RabbitJava extends Counting {
    private final Connection connection;
    private final Channel channel;

    RabbitJava(RabbitMq rabbit) {
      connection = callUnchecked(rabbit.createConnectionFactory()::newConnection);
      channel = callUnchecked(connection::createChannel);
      callUnchecked(channel::confirmSelect);
      channel.addConfirmListener((tag, multiple) -> acknowledged.set(tag), (tag, multiple) -> {});
    }

    @Override
    public void send(Object event) {
      Envelope envelope = Envelope.of(event);
      AMQP.BasicProperties properties =
          new AMQP.BasicProperties.Builder()
              .deliveryMode(2)
              .contentType("application/json")
              .messageId(envelope.headers().get("eventid"))
              .timestamp(new Date(envelope.time()))
              .headers(new HashMap<>(envelope.headers()))
              .build();
      try {
        synchronized (channel) {
          channel.basicPublish(
              "amq.topic", "keycloak." + envelope.realm(), true, properties, envelope.body());
        }
      } catch (java.io.IOException e) {
        throw new IllegalStateException(e);
      }
    }

    @Override
    public void close() {
      connection.abort();
    }
  }

  /** Each key belongs to one worker, which keeps its order. */
  private static final class HttpJava extends Counting {
    private final HttpClient client =
        HttpClient.newBuilder()
            .version(HttpClient.Version.HTTP_1_1)
            .executor(Runnable::run)
            .build();
    private final List<BlockingQueue<Envelope>> queues = new ArrayList<>();
    private final List<Thread> workers = new ArrayList<>();

    HttpJava(URI url) {
      for (int i = 0; i < PARALLEL_REQUESTS; i++) {
        BlockingQueue<Envelope> queue = new LinkedBlockingQueue<>();
        queues.add(queue);
        workers.add(new Thread(() -> runWorker(url, queue)));
      }
      workers.forEach(Thread::start);
    }

    @Override
    public void send(Object event) {
      Envelope envelope = Envelope.of(event);
      queues.get(Math.floorMod(envelope.key().hashCode(), PARALLEL_REQUESTS)).add(envelope);
    }

    @Override
    public void close() {
      workers.forEach(Thread::interrupt);
    }

    private void runWorker(URI url, BlockingQueue<Envelope> queue) {
      try {
        while (true) {
          Envelope envelope = queue.take();
          HttpRequest.Builder request =
              HttpRequest.newBuilder(url)
                  .POST(HttpRequest.BodyPublishers.ofByteArray(envelope.body()));
          envelope.headers().forEach((name, value) -> request.header("x-" + name, value));
          acknowledged.addAndGet(
              client.send(request.build(), HttpResponse.BodyHandlers.discarding()).statusCode()
                      == 204
                  ? 1
                  : 0);
        }
      } catch (InterruptedException | java.io.IOException expected) {
        // Closed. Any other failure shows as a missing acknowledgement.
      }
    }
  }
}
