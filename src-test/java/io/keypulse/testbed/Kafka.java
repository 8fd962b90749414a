package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;
import static io.keypulse.testbed.Testbed.findFreePort;

import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AccessControlEntryFilter;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A Kafka broker with a plain, a SASL and a mutual TLS listener, and no automatic topic creation.
 */
public final class Kafka {
  public static final String USER = "sender";
  public static final String PASSWORD = "kafka-password";
  private static final List<String> SCRAM_MECHANISMS = List.of("SCRAM-SHA-256", "SCRAM-SHA-512");

  private static Kafka shared;

  public final String plain = "127.0.0.1:" + findFreePort();
  public final String sasl = "127.0.0.1:" + findFreePort();
  public final int tlsPort = findFreePort();
  public Program program;

  private final Path home = Testbed.createDirectory("kafka");
  private final String classpath =
      Testbed.getDownloads("kafkaServer").stream()
          .map(Path::toString)
          .collect(Collectors.joining(File.pathSeparator));

  private Kafka() {
    String module =
        "listener.name.sasl_plaintext.%s.sasl.jaas.config=org.apache.kafka.common.security.%sLoginModule"
            + " required %s;\n";
    String configuration =
        """
        process.roles=broker,controller
        node.id=1
        controller.quorum.voters=1@127.0.0.1:%1$d
        controller.listener.names=CONTROLLER
        listeners=PLAINTEXT://%2$s,CONTROLLER://127.0.0.1:%1$d,SASL_PLAINTEXT://%3$s,SSL://127.0.0.1:%4$d
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SSL:SSL
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
        ssl.keystore.location=%5$s
        ssl.keystore.password=%7$s
        ssl.truststore.location=%6$s
        ssl.truststore.password=%7$s
        ssl.client.auth=required
        auto.create.topics.enable=false
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        allow.everyone.if.no.acl.found=true
        log.dirs=data
        offsets.topic.replication.factor=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
        share.coordinator.state.topic.replication.factor=1
        """
                .formatted(
                    findFreePort(),
                    plain,
                    sasl,
                    tlsPort,
                    Pki.getPath("server.p12"),
                    Pki.getPath("ca.p12"),
                    Pki.STORE_PASSWORD)
            + module.formatted("plain", "plain.Plain", "user_" + USER + "=\"" + PASSWORD + "\"")
            + module.formatted("scram-sha-256", "scram.Scram", "")
            + module.formatted("scram-sha-512", "scram.Scram", "")
            + module.formatted(
                "oauthbearer",
                "oauthbearer.OAuthBearer",
                "unsecuredLoginStringClaim_sub=\"broker\"");
    callUnchecked(() -> Files.writeString(home.resolve("server.properties"), configuration));
    List<String> scramCredentials =
        SCRAM_MECHANISMS.stream()
            .map(name -> name + "=[name=" + USER + ",password=" + getPassword(name) + "]")
            .toList();
    Program.run(
        home,
        Testbed.JAVA,
        "-cp",
        classpath,
        "kafka.tools.StorageTool",
        "format",
        "-t",
        "S2V5cHVsc2VUZXN0YmVkMQ",
        "-c",
        "server.properties",
        "--add-scram",
        scramCredentials.get(0),
        "--add-scram",
        scramCredentials.get(1));
  }

  /** Each mechanism has its own password, so that using the wrong mechanism fails. */
  public static String getPassword(String mechanism) {
    return SCRAM_MECHANISMS.contains(mechanism) ? PASSWORD + mechanism : PASSWORD;
  }

  public static synchronized Kafka shared() {
    shared = shared != null ? shared : new Kafka().start();
    return shared;
  }

  public Kafka start() {
    program =
        new Program(
            home,
            Testbed.BROKER_ENVIRONMENT,
            List.of(Testbed.JAVA, "-Xmx1g", "-cp", classpath, "kafka.Kafka", "server.properties"));
    program.awaitStart("Kafka", () -> program.getLog().contains("Kafka Server started"));
    return this;
  }

  public String createTopic(String topic, int partitions, Map<String, String> configuration) {
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", plain))) {
      callUnchecked(
          admin
                  .createTopics(
                      List.of(new NewTopic(topic, partitions, (short) 1).configs(configuration)))
                  .all()
              ::get);
    }
    return topic;
  }

  public String createTopic(String topic) {
    return createTopic(topic, 3, Map.of());
  }

  /** Adds or removes an ACL that denies every principal the Write operation on the topic. */
  public void setWriteDenied(String topic, boolean isDenied) {
    var resource = new ResourcePattern(ResourceType.TOPIC, topic, PatternType.LITERAL);
    var all = new AccessControlEntry("User:*", "*", AclOperation.ALL, AclPermissionType.ALLOW);
    var write = new AccessControlEntry("User:*", "*", AclOperation.WRITE, AclPermissionType.DENY);
    var rules = List.of(new AclBinding(resource, all), new AclBinding(resource, write));
    var filter = new AclBindingFilter(resource.toFilter(), AccessControlEntryFilter.ANY);
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", plain))) {
      KafkaFuture<?> change =
          isDenied ? admin.createAcls(rules).all() : admin.deleteAcls(List.of(filter)).all();
      callUnchecked(change::get);
      Testbed.waitUntil(
          "the ACLs to change",
          () ->
              callUnchecked(admin.describeAcls(filter).values()::get).size() == (isDenied ? 2 : 0));
    }
  }

  /** The number of record batches in partition 0 of the topic. */
  public long countBatches(String topic) throws IOException {
    Path log = home.resolve("data/" + topic + "-0/" + "0".repeat(20) + ".log");
    ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(log));
    long count = 0;
    // A batch starts with its base offset (8 bytes) and its length (4 bytes).
    for (int position = 0; position < bytes.limit(); position += 12 + bytes.getInt(position + 8)) {
      count++;
    }
    return count;
  }

  /** Waits for at least {@code minCount} records, and returns all records of the topic. */
  public List<ConsumerRecord<String, byte[]>> readRecords(String topic, int minCount) {
    List<ConsumerRecord<String, byte[]>> records = new ArrayList<>();
    try (var consumer =
        new KafkaConsumer<>(
            Map.of("bootstrap.servers", plain, "fetch.max.wait.ms", 20),
            new StringDeserializer(),
            new ByteArrayDeserializer())) {
      Testbed.waitUntil(topic, () -> !consumer.partitionsFor(topic).isEmpty());
      List<TopicPartition> partitions =
          consumer.partitionsFor(topic).stream()
              .map(info -> new TopicPartition(topic, info.partition()))
              .toList();
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      Testbed.waitUntil(
          minCount + " records in " + topic,
          () -> {
            long end =
                consumer.endOffsets(partitions).values().stream().mapToLong(Long::longValue).sum();
            while (records.size() < end) {
              consumer.poll(Duration.ofMillis(50)).forEach(records::add);
            }
            return records.size() >= minCount;
          });
    }
    return records;
  }
}
