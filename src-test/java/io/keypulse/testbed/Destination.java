package io.keypulse.testbed;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;

/**
 * A fixture for one kind of destination. Each realm has its own topic, queue or path, which {@link
 * #createTarget} creates.
 */
public interface Destination extends AutoCloseable {
  /** A route's options, without the password. */
  String getSettings();

  /** The options that set the timeout of the server's acknowledgement. */
  List<String> getTimeoutOptions();

  String getPassword();

  void createTarget(String realm);

  List<JsonNode> readEvents(String realm, int minCount);

  void stop();

  void start();

  void setFrozen(boolean isFrozen);

  @Override
  default void close() {}

  /** A server that runs as a separate process. */
  interface Server extends Destination {
    Program getProgram();

    @Override
    default void stop() {
      getProgram().stop();
    }

    @Override
    default void setFrozen(boolean isFrozen) {
      getProgram().sendSignal(isFrozen ? "STOP" : "CONT");
    }
  }

  record PulsarDestination(Pulsar pulsar) implements Server {
    @Override
    public String getSettings() {
      return "url=" + pulsar.url + "\ntopic={realm}\nvalidate-topics=true\nusername=admin\n";
    }

    @Override
    public List<String> getTimeoutOptions() {
      return List.of("send-timeout-seconds");
    }

    @Override
    public String getPassword() {
      return Pulsar.BASIC_PASSWORD;
    }

    @Override
    public void createTarget(String realm) {
      pulsar.admin.put(Pulsar.getTopicPath(realm), null);
    }

    @Override
    public List<JsonNode> readEvents(String realm, int minCount) {
      return Events.parseBodies(pulsar.readMessages(realm, minCount));
    }

    @Override
    public void start() {
      pulsar.start();
    }

    @Override
    public Program getProgram() {
      return pulsar.program;
    }
  }

  record KafkaDestination(Kafka kafka) implements Server {
    @Override
    public String getSettings() {
      return "url=kafka://%s\ntopic={realm}\nusername=%s\nconnection-timeout-seconds=2\n"
          .formatted(kafka.sasl, Kafka.USER);
    }

    @Override
    public List<String> getTimeoutOptions() {
      return List.of("send-timeout-seconds");
    }

    @Override
    public String getPassword() {
      return Kafka.PASSWORD;
    }

    @Override
    public void createTarget(String realm) {
      kafka.createTopic(realm);
    }

    @Override
    public List<JsonNode> readEvents(String realm, int minCount) {
      return kafka.readRecords(realm, minCount).stream()
          .map(record -> Testbed.parseJson(record.value()))
          .toList();
    }

    @Override
    public void start() {
      kafka.start();
    }

    @Override
    public Program getProgram() {
      return kafka.program;
    }
  }

  record RabbitMqDestination(RabbitMq rabbit) implements Server {
    @Override
    public String getSettings() {
      return "url=" + rabbit.url + "\nrouting-key={realm}\nusername=guest\n";
    }

    @Override
    public List<String> getTimeoutOptions() {
      return List.of("confirm-timeout-seconds", "connection-timeout-seconds");
    }

    @Override
    public String getPassword() {
      return "guest";
    }

    @Override
    public void createTarget(String realm) {
      rabbit.bindQueue(realm, realm);
    }

    @Override
    public List<JsonNode> readEvents(String realm, int minCount) {
      return rabbit.takeMessages(realm, minCount).stream()
          .map(message -> Testbed.parseJson(message.getBody()))
          .toList();
    }

    @Override
    public void stop() {
      rabbit.runControlCommand("shutdown");
      rabbit.program.awaitExit();
    }

    @Override
    public void start() {
      rabbit.start();
    }

    @Override
    public Program getProgram() {
      return rabbit.program;
    }
  }

  final class WebhookDestination implements Destination {
    private final Map<String, Queue<JsonNode>> eventsByPath = new ConcurrentHashMap<>();
    private final HttpMock endpoint = new HttpMock(this::handleRequest);
    private final Relay relay = new Relay(Testbed.findFreePort(), endpoint.port).open();

    @Override
    public String getSettings() {
      return "url=http://127.0.0.1:" + relay.port + "/{realm}\nusername=sender\n";
    }

    @Override
    public List<String> getTimeoutOptions() {
      return List.of("timeout-seconds");
    }

    @Override
    public String getPassword() {
      return "right";
    }

    @Override
    public void createTarget(String realm) {
      eventsByPath.put("/" + realm, new ConcurrentLinkedQueue<>());
    }

    @Override
    public List<JsonNode> readEvents(String realm, int minCount) {
      Testbed.waitUntil(
          minCount + " requests", () -> eventsByPath.get("/" + realm).size() >= minCount);
      return new ArrayList<>(eventsByPath.get("/" + realm));
    }

    @Override
    public void stop() {
      relay.close();
    }

    @Override
    public void start() {
      relay.open();
    }

    @Override
    public void setFrozen(boolean isFrozen) {
      relay.setFrozen(isFrozen);
    }

    @Override
    public void close() {
      relay.close();
      endpoint.close();
    }

    private HttpMock.Reply handleRequest(HttpMock.Call call) {
      String credentials =
          new String(
              Base64.getDecoder()
                  .decode(call.getHeader("Authorization").substring("Basic ".length())),
              UTF_8);
      if (!credentials.equals("sender:" + getPassword())) {
        return HttpMock.Reply.of(401);
      } else if (!eventsByPath.containsKey(call.target())) {
        return HttpMock.Reply.of(404);
      } else if (call.body().length >= 1 << 20) {
        return HttpMock.Reply.of(413);
      }
      eventsByPath.get(call.target()).add(Testbed.parseJson(call.body()));
      return HttpMock.Reply.of(204);
    }
  }
}
