package io.keypulse.bench;

import static io.keypulse.testbed.Testbed.callUnchecked;

import io.keypulse.listener.CapturedEvent;
import io.keypulse.testbed.FakeTransactionManager;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Testbed;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.apache.pulsar.client.api.BatcherBuilder;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SizeUnit;
import org.apache.pulsar.client.api.TypedMessageBuilder;
import org.keycloak.events.Event;
import org.keycloak.events.admin.AdminEvent;

/**
 * The benchmark's candidates. Each is given Keycloak's event objects, and counts the server's
 * acknowledgements.
 */
final class Senders {
  private Senders() {}

  interface Sender extends AutoCloseable {
    /** Called on a request's thread. */
    void send(Object event);

    long acknowledged();

    /** Called after the last event. */
    default void flush() {}

    @Override
    void close();
  }

  /** What a Java listener makes of an event. */
  record Envelope(String realm, String key, long time, Map<String, String> headers, byte[] body) {
    static Envelope of(Object object) {
      byte[] body = callUnchecked(() -> Testbed.JSON.writeValueAsBytes(object));
      if (object instanceof Event event) {
        return new Envelope(
            event.getRealmName(),
            event.getUserId(),
            event.getTime(),
            createHeaders("EVENT", event.getType().name(), event.getId()),
            body);
      }
      AdminEvent event = (AdminEvent) object;
      return new Envelope(
          event.getRealmName(),
          event.getResourcePath(),
          event.getTime(),
          createHeaders("ADMIN_EVENT", CapturedEvent.getTypeName(event), event.getId()),
          body);
    }

    private static Map<String, String> createHeaders(String kind, String type, String id) {
      return Map.of(
          "eventkind", kind, "eventtype", type, "contenttype", "application/json", "eventid", id);
    }
  }

  /** Sends nothing, to show what the benchmark itself costs. */
  static final class NoopSender implements Sender {
    private final LongAdder taken = new LongAdder();

    @Override
    public void send(Object event) {
      taken.increment();
    }

    @Override
    public long acknowledged() {
      return taken.sum();
    }

    @Override
    public void close() {}
  }

  /** The real provider, with one transaction for each event. */
  static final class Keypulse implements Sender {
    final Node node;

    private final ThreadLocal<FakeTransactionManager> requests =
        ThreadLocal.withInitial(FakeTransactionManager::new);

    Keypulse(String settings) {
      node = new Node(settings);
    }

    @Override
    public void send(Object event) {
      FakeTransactionManager request = requests.get();
      request.begin();
      Node.sendEvent(node.factory.create(request.session), event);
      request.commit();
    }

    @Override
    public long acknowledged() {
      return node.factory.getEngine().getStatus(false).findValues("delivered").stream()
          .mapToLong(it -> it.asLong())
          .sum();
    }

    @Override
    public void close() {
      node.close();
      Testbed.deleteRecursively(node.home);
    }
  }

  /** One asynchronous Pulsar client, with a producer for each topic. */
  static final class PulsarJava implements Sender {
    private final PulsarClient client;
    private final Function<String, Producer<byte[]>> open;
    private final Map<String, Producer<byte[]>> producers = new ConcurrentHashMap<>();
    private final LongAdder acknowledged = new LongAdder();

    PulsarJava(
        ClientBuilder builder, String topic, UnaryOperator<ProducerBuilder<byte[]>> settings) {
      client = callUnchecked(builder.memoryLimit(64, SizeUnit.MEGA_BYTES)::build);
      open =
          realm ->
              callUnchecked(
                  settings.apply(createProducerBuilder(client, topic.replace("{realm}", realm)))
                      ::create);
    }

    /** The fastest setting. It is unsafe for Key_Shared consumers. */
    static ProducerBuilder<byte[]> tuned(ProducerBuilder<byte[]> producer) {
      return producer
          .batchingMaxMessages(1000)
          .batchingMaxBytes(1 << 20)
          .batchingMaxPublishDelay(5, TimeUnit.MILLISECONDS);
    }

    static ProducerBuilder<byte[]> keySafe(ProducerBuilder<byte[]> producer) {
      return tuned(producer).batcherBuilder(BatcherBuilder.KEY_BASED);
    }

    @Override
    public void send(Object event) {
      Envelope envelope = Envelope.of(event);
      Producer<byte[]> producer = producers.get(envelope.realm());
      producer = producer != null ? producer : producers.computeIfAbsent(envelope.realm(), open);
      createMessage(producer, envelope).sendAsync().thenRun(acknowledged::increment);
    }

    @Override
    public long acknowledged() {
      return acknowledged.sum();
    }

    @Override
    public void flush() {
      producers.values().forEach(Producer::flushAsync);
    }

    @Override
    public void close() {
      client.closeAsync().join();
    }
  }

  /** As KETE sends: a queue before 20 clients, each with one blocking send at a time. */
  static final class BlockingJava implements Sender {
    private final BlockingQueue<Object> queue = new LinkedBlockingQueue<>();
    private final List<PulsarClient> clients = new ArrayList<>();
    private final List<Thread> threads = new ArrayList<>();
    private final LongAdder acknowledged = new LongAdder();

    BlockingJava(String url, String topic) {
      for (int i = 0; i < 20; i++) {
        clients.add(callUnchecked(PulsarClient.builder().serviceUrl(url).ioThreads(1)::build));
        Producer<byte[]> producer =
            callUnchecked(
                createProducerBuilder(clients.get(i), topic).enableBatching(false)::create);
        threads.add(new Thread(() -> runWorker(producer)));
      }
      threads.forEach(Thread::start);
    }

    @Override
    public void send(Object event) {
      queue.add(event);
    }

    @Override
    public long acknowledged() {
      return acknowledged.sum();
    }

    @Override
    public void close() {
      threads.forEach(Thread::interrupt);
      clients.stream().map(PulsarClient::closeAsync).toList().forEach(closing -> closing.join());
    }

    private void runWorker(Producer<byte[]> producer) {
      try {
        while (true) {
          createMessage(producer, Envelope.of(queue.take())).send();
          acknowledged.increment();
        }
      } catch (InterruptedException | java.io.IOException expected) {
        // Closed. Any other failure shows as a missing acknowledgement.
      }
    }
  }

  private static ProducerBuilder<byte[]> createProducerBuilder(PulsarClient client, String topic) {
    return client
        .newProducer()
        .topic(topic)
        .compressionType(CompressionType.LZ4)
        .blockIfQueueFull(true)
        .sendTimeout(0, TimeUnit.SECONDS);
  }

  private static TypedMessageBuilder<byte[]> createMessage(
      Producer<byte[]> producer, Envelope envelope) {
    return producer
        .newMessage()
        .key(envelope.key())
        .eventTime(envelope.time())
        .properties(envelope.headers())
        .value(envelope.body());
  }
}
