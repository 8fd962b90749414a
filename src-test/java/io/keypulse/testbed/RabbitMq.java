package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;
import static io.keypulse.testbed.Testbed.findFreePort;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A RabbitMQ broker with a plain and a mutual TLS port, and a message size limit of 1 MiB. */
public final class RabbitMq {
  private static RabbitMq shared;

  public final int port = findFreePort();
  public final int tlsPort = findFreePort();
  public final String url = "amqp://127.0.0.1:" + port;
  public Program program;

  private final Path home = Testbed.createDirectory("rabbitmq");
  private final Map<String, String> environment = new HashMap<>();

  /** An operation on a channel of the Java client. */
  public interface ChannelFunction<T> {
    T apply(Channel channel) throws Exception;
  }

  private RabbitMq() {
    String installation = System.getenv("TESTBED_RABBITMQ");
    String configuration =
        """
        listeners.tcp.1 = 127.0.0.1:%d
        listeners.ssl.1 = 127.0.0.1:%d
        ssl_options.cacertfile = %s
        ssl_options.certfile = %s
        ssl_options.keyfile = %s
        ssl_options.verify = verify_peer
        ssl_options.fail_if_no_peer_cert = true
        distribution.listener.interface = 127.0.0.1
        max_message_size = 1048576
        log.console = true
        """
            .formatted(
                port,
                tlsPort,
                Pki.getPath("ca.pem"),
                Pki.getPath("server.crt"),
                Pki.getPath("server.key"));
    environment.put(
        "PATH",
        installation + "/bin:" + installation + "/lib/rabbitmq/sbin:" + System.getenv("PATH"));
    environment.put("HOME", home.toString());
    environment.put("ERL_EPMD_ADDRESS", "127.0.0.1");
    environment.put("ERL_EPMD_PORT", String.valueOf(findFreePort()));
    environment.put("RABBITMQ_DIST_PORT", String.valueOf(findFreePort()));
    environment.put("RABBITMQ_NODENAME", "keypulse@localhost");
    environment.put(
        "RABBITMQ_CONFIG_FILE", Testbed.createFile("rabbitmq.conf", configuration).toString());
    environment.put(
        "RABBITMQ_ENABLED_PLUGINS_FILE", Testbed.createFile("plugins", "[].").toString());
    environment.put("RABBITMQ_MNESIA_BASE", home.toString());
    environment.put("RABBITMQ_LOG_BASE", home.toString());
    // If the server started epmd, it would remain as a daemon after the tests.
    startProgram("epmd");
  }

  public static synchronized RabbitMq shared() {
    shared = shared != null ? shared : new RabbitMq().start();
    return shared;
  }

  public RabbitMq start() {
    program = startProgram("rabbitmq-server");
    program.awaitStart("RabbitMQ", () -> program.getLog().contains("completed with"));
    return this;
  }

  public void runControlCommand(String arguments) {
    startProgram("rabbitmqctl " + arguments).awaitSuccess();
  }

  public ConnectionFactory createConnectionFactory() {
    ConnectionFactory factory = new ConnectionFactory();
    factory.setHost("127.0.0.1");
    factory.setPort(port);
    factory.setAutomaticRecoveryEnabled(false);
    return factory;
  }

  public <T> T withChannel(ChannelFunction<T> function) {
    return callUnchecked(() -> {
      try (Connection connection = createConnectionFactory().newConnection()) {
        return function.apply(connection.createChannel());
      }
    });
  }

  /** Declares a durable queue, and binds it to amq.topic. */
  public String bindQueue(String queue, String routingKey) {
    withChannel(channel ->
        channel.queueBind(
            channel.queueDeclare(queue, true, false, false, null).getQueue(),
            "amq.topic",
            routingKey));
    return queue;
  }

  /** Waits for at least {@code minCount} messages, and consumes all messages of the queue. */
  public List<Delivery> takeMessages(String queue, int minCount) {
    return withChannel(channel -> {
      Testbed.waitUntil(
          minCount + " messages in " + queue, () -> channel.messageCount(queue) >= minCount);
      long count = channel.messageCount(queue);
      List<Delivery> messages = Collections.synchronizedList(new ArrayList<>());
      channel.basicConsume(queue, true, (tag, message) -> messages.add(message), tag -> {});
      Testbed.waitUntil("the messages", () -> messages.size() >= count);
      return List.copyOf(messages);
    });
  }

  private Program startProgram(String command) {
    return new Program(home, environment, List.of("bash", "-c", "exec " + command));
  }
}
