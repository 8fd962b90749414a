package io.keypulse.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Testbed;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.junit.jupiter.api.Test;

/** {@code topics}, {@code tail} and {@code produce}, against Pulsar's Java client. */
class PulsarCommandsTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final Command command = new Command(Testbed.createDirectory("home"));
  private final String url = " --url 127.0.0.1:" + pulsar.port;
  private final String topic = Testbed.createUniqueName("topic");

  private ProducerBuilder<byte[]> buildProducer(String name) {
    return pulsar.getClient().newProducer().topic(name).blockIfQueueFull(true);
  }

  private static List<String> sendLines(ProducerBuilder<byte[]> builder, String prefix, int count)
      throws Exception {
    List<String> lines = IntStream.range(0, count).mapToObj(i -> prefix + " " + i).toList();
    try (Producer<byte[]> producer = builder.create()) {
      lines.forEach(line ->
          producer
              .newMessage()
              .key(line.substring(line.length() - 1))
              .value(line.getBytes(UTF_8))
              .sendAsync());
      producer.flush();
    }
    return lines;
  }

  @Test
  void tailReadsAllCodecsBatchesAndChunks() throws Exception {
    List<String> sent = new ArrayList<>();
    for (CompressionType codec : CompressionType.values()) {
      sent.addAll(
          sendLines(buildProducer(topic).compressionType(codec), "batched é " + codec, 5000));
      sent.addAll(
          sendLines(
              buildProducer(topic).compressionType(codec).enableBatching(false), "unbatched", 2));
    }
    String large = Events.createRandomText(new Random(1), 7 << 20);
    sent.addAll(
        sendLines(
            buildProducer(topic)
                .enableBatching(false)
                .enableChunking(true)
                .chunkMaxMessageSize(2 << 20),
            large,
            1));
    String output =
        command
            .run("tail " + topic + url + " --from earliest -n " + sent.size())
            .assertSuccess()
            .out();
    assertTrue(sent.equals(output.lines().toList()), "the lines differ");
  }

  @Test
  void tailFollowsPartitionsAcrossUnloadAndLeavesNoSubscription() throws Exception {
    String partitioned = pulsar.createPartitionedTopic(3);
    sendLines(buildProducer(partitioned), "old", 30);
    Command.Running tail = command.start("tail public/default/" + partitioned + url);
    tail.program().awaitLog("Following");
    List<String> sent = new ArrayList<>(sendLines(buildProducer(partitioned), "first", 1));
    Testbed.waitUntil("a single message", () -> tail.getOutput().equals("first 0\n"));
    pulsar.admin.put(Pulsar.getTopicPath(partitioned) + "/unload", null);
    sent.addAll(sendLines(buildProducer(partitioned), "later", 300));
    Testbed.waitUntil("every message", () -> tail.getOutput().lines().count() >= sent.size());
    tail.program().process.destroy();
    assertEquals(
        sent.stream().sorted().toList(),
        tail.awaitResult().assertSuccess().out().lines().sorted().toList());
    Testbed.waitUntil(
        "the subscription to be deleted",
        () -> pulsar.admin.get(Pulsar.getTopicPath(partitioned) + "/subscriptions").isEmpty());
  }

  @Test
  void tailResumesSubscriptionAndEscapesControlCharacters() throws Exception {
    String tail =
        "tail persistent://public/default/" + topic + url + " --from earliest --subscription mine";
    sendLines(buildProducer(topic).enableBatching(false), "a\u001b[2J\nb", 3);
    assertEquals(
        "a\\u001b[2J\\nb 0\na\\u001b[2J\\nb 1\n",
        command.run(tail + " -n 2").assertSuccess().out());
    JsonNode last = command.runJson(tail + " -n 1").get(0);
    assertEquals("a\u001b[2J\nb 2", last.get("body").asText());
    assertEquals("2", last.get("key").asText());
    assertEquals(0, pulsar.getStats(topic).at("/subscriptions/mine/msgBacklog").asInt(-1));
  }

  @Test
  void produceSendsEachLineAndReportsRejectedLines() {
    List<String> lines =
        IntStream.range(0, 30_000).mapToObj(i -> i == 7 ? "" : "línea " + i).toList();
    String adminUrl = " --url http://127.0.0.1:" + pulsar.webPort;
    command
        .run("produce " + topic + adminUrl + " --key k", String.join("\r\n", lines))
        .assertSuccess();
    assertEquals(
        lines,
        pulsar.readMessages(topic, lines.size()).stream()
            .map(message -> new String(message.getData(), UTF_8))
            .toList());
    command
        .run(
            "produce " + topic + url,
            "one\n" + Events.createRandomText(new Random(1), 7 << 20) + "\nthree\n")
        .assertFailure("Line 2: message too large");
    assertEquals(lines.size() + 2, pulsar.readMessages(topic, 0).size());
    command
        .run("produce " + topic + " --url 127.0.0.1:" + Testbed.findFreePort(), "one\n")
        .assertFailure("cannot connect");
  }

  @Test
  void commandsUseTlsAndAuthenticationOfRoute() {
    Pulsar secured = Pulsar.sharedSecured();
    String namespace = secured.createNamespace("");
    secured.admin.put(Pulsar.getTopicPath(namespace + "/sharded") + "/partitions", 3);
    Command withRoute =
        Command.create(
            "url=%s\ntls-trust-store=%s\ntoken=%s"
                .formatted(
                    secured.tlsUrl, Pki.getPath("ca.pem"), Pulsar.createToken("admin", 3600)));
    withRoute.run("produce " + namespace + "/plain", "hello\n").assertSuccess();
    assertEquals(
        "hello\n",
        withRoute.run("tail " + namespace + "/plain --from earliest -n 1").assertSuccess().out());
    String topics = "topics " + namespace + " --admin-url https://127.0.0.1:" + secured.webTlsPort;
    assertEquals(
        List.of(
            Testbed.parseJson("{'topic': 'persistent://" + namespace + "/plain', 'partitions': 0}"),
            Testbed.parseJson(
                "{'topic': 'persistent://" + namespace + "/sharded', 'partitions': 3}")),
        withRoute.runJson(topics));
    pulsar.admin.put(Pulsar.getTopicPath(topic), null);
    String topicList =
        command.run("topics --url http://127.0.0.1:" + pulsar.webPort).assertSuccess().out();
    assertTrue(
        topicList.lines().anyMatch(("persistent://public/default/" + topic)::equals), topicList);
  }

  @Test
  void rejectsUrlOverrideBesideUrlArgument() {
    command
        .run(
            "produce " + topic + url + " --set url=pulsar://127.0.0.1:" + Testbed.findFreePort(),
            "one\n")
        .assertFailure("--set url conflicts with --url");
  }
}
