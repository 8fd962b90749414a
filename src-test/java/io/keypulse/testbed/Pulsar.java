package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;
import static io.keypulse.testbed.Testbed.findFreePort;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;

/**
 * A standalone Pulsar broker. Its listener "relay" is advertised at the port of {@link
 * #createRelay()}.
 */
public final class Pulsar {
  public static final String BASIC_PASSWORD = "pa\"ss word";
  public static final byte[] TOKEN_KEY = "a key of 32 bytes, for the tests".getBytes(UTF_8);

  private static final List<String> OPENED_PACKAGES =
      List.of(
          "java.base/java.io",
          "java.base/java.nio",
          "java.base/sun.nio.ch",
          "java.base/sun.net",
          "java.base/jdk.internal.misc",
          "java.base/jdk.internal.platform",
          "java.management/sun.management",
          "jdk.management/com.sun.management.internal");
  private static final String UNLIMITED_RETENTION =
      "defaultRetentionTimeInMinutes=-1\ndefaultRetentionSizeInMB=-1\n";

  private static Pulsar plain;
  private static Pulsar secured;

  public final int port = findFreePort();
  public final int tlsPort = findFreePort();
  public final int webPort = findFreePort();
  public final int webTlsPort = findFreePort();
  public final int relayPort = findFreePort();
  public final String url = "pulsar://127.0.0.1:" + port;
  public final String tlsUrl = "pulsar+ssl://127.0.0.1:" + tlsPort;
  public final String relayUrl = "pulsar://127.0.0.1:" + relayPort;
  public final Rest admin =
      new Rest("http://127.0.0.1:" + webPort + "/admin/v2", () -> createToken("admin", 3600));
  public Program program;

  private final Path home = Testbed.createDirectory("pulsar");
  private final int bookiePort = findFreePort();
  private final StringBuilder settings = new StringBuilder();
  private boolean requiresAuthentication;
  private PulsarClient client;

  /** The broker that the tests share. */
  public static synchronized Pulsar shared() {
    plain = plain != null ? plain : new Pulsar().withRetention().start();
    return plain;
  }

  public static synchronized Pulsar sharedSecured() {
    secured =
        secured != null
            ? secured
            : new Pulsar().withRetention().withTls().withAuthentication().start();
    return secured;
  }

  /** Retains all messages, so that a reader finds those that were sent before it connected. */
  public Pulsar withRetention() {
    settings.append(UNLIMITED_RETENTION);
    return this;
  }

  public Pulsar withTls() {
    settings.append(
        """
        brokerServicePortTls=%d
        webServicePortTls=%d
        tlsCertificateFilePath=%s
        tlsKeyFilePath=%s
        tlsTrustCertsFilePath=%s
        advertisedListeners=
        internalListenerName=
        """
            .formatted(
                tlsPort,
                webTlsPort,
                Pki.getPath("server.crt"),
                Pki.getPath("server.key"),
                Pki.getPath("ca.pem")));
    return this;
  }

  private Pulsar withAuthentication() {
    requiresAuthentication = true;
    String provider = "org.apache.pulsar.broker.authentication.AuthenticationProvider";
    settings.append(
        """
        authenticationEnabled=true
        authorizationEnabled=true
        authenticationRefreshCheckSeconds=3
        authenticationProviders=%1$sToken,%1$sBasic,%1$sTls
        tokenSecretKey=data:;base64,%2$s
        basicAuthConf=file://%3$s
        superUserRoles=admin
        brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
        brokerClientAuthenticationParameters=token:%4$s
        """
            .formatted(
                provider,
                Base64.getEncoder().encodeToString(TOKEN_KEY),
                Testbed.createFile(
                    "users",
                    "admin:" + Program.run(home, "openssl", "passwd", "-apr1", BASIC_PASSWORD)),
                createToken("admin", 86_400)));
    return this;
  }

  public Pulsar start() {
    callUnchecked(this::install);
    List<String> command =
        new ArrayList<>(
            List.of(
                Testbed.JAVA,
                "-Xmx2g",
                "-XX:MaxDirectMemorySize=2g",
                "--sun-misc-unsafe-memory-access=allow"));
    OPENED_PACKAGES.forEach(name -> command.add("--add-opens=" + name + "=ALL-UNNAMED"));
    command.addAll(
        List.of(
            "-cp",
            "lib/*",
            "org.apache.pulsar.PulsarStandaloneStarter",
            "-c",
            "standalone.conf",
            "--no-functions-worker",
            "--no-stream-storage",
            "--metadata-dir",
            "data/meta",
            "--bookkeeper-dir",
            "data/bk",
            "--bookkeeper-port",
            String.valueOf(bookiePort)));
    program = new Program(home, Testbed.BROKER_ENVIRONMENT, command);
    program.awaitStart(
        "Pulsar", () -> admin.get("/namespaces/public").toString().contains("public/default"));
    return this;
  }

  /** Closed at first. Routes reach it with {@link #getRelaySettings}. */
  public Relay createRelay() {
    return new Relay(relayPort, port);
  }

  /** A standalone broker's lookup keeps a client on the address that it has connected to. */
  public String getRelaySettings(String prefix) {
    return prefix + "url=" + relayUrl + "\n";
  }

  public synchronized PulsarClient getClient() {
    if (client == null) {
      ClientBuilder builder =
          PulsarClient.builder().serviceUrl(url).maxBackoffInterval(1, TimeUnit.SECONDS);
      client =
          callUnchecked(
              (requiresAuthentication
                      ? builder.authentication(
                          AuthenticationFactory.token(createToken("admin", 86_400)))
                      : builder)
                  ::build);
    }
    return client;
  }

  public Reader<byte[]> createReader(String topic) {
    return callUnchecked(
        getClient().newReader().topic(topic).startMessageId(MessageId.earliest)::create);
  }

  /** Waits for {@code minCount} messages, and returns all messages of the topic. */
  public List<Message<byte[]>> readMessages(String topic, int minCount) {
    List<Message<byte[]>> messages = new ArrayList<>();
    try (Reader<byte[]> reader = createReader(topic)) {
      while (messages.size() < minCount || reader.hasMessageAvailable()) {
        Message<byte[]> message =
            reader.readNext((int) Testbed.TIMEOUT.toSeconds(), TimeUnit.SECONDS);
        if (message == null) {
          throw new AssertionError(
              topic + " has " + messages.size() + " of " + minCount + " messages");
        }
        messages.add(message);
      }
    } catch (IOException e) {
      throw new IllegalStateException(e);
    }
    return messages;
  }

  /** Waits for the first message that matches. */
  public Message<byte[]> findMessage(String topic, Predicate<Message<byte[]>> predicate) {
    try (Reader<byte[]> reader = createReader(topic)) {
      for (Message<byte[]> message;
          (message = reader.readNext((int) Testbed.TIMEOUT.toSeconds(), TimeUnit.SECONDS))
              != null; ) {
        if (predicate.test(message)) {
          return message;
        }
      }
    } catch (IOException e) {
      throw new IllegalStateException(e);
    }
    throw new AssertionError(topic + " has no such message");
  }

  /** The admin path of a topic. */
  public static String getTopicPath(String topic) {
    return "/persistent/" + (topic.contains("/") ? topic : "public/default/" + topic);
  }

  public String createPartitionedTopic(int partitions) {
    String topic = Testbed.createUniqueName("partitioned");
    admin.put(getTopicPath(topic) + "/partitions", partitions);
    return topic;
  }

  /** Returns {@code public/<name>}. */
  public String createNamespace(String policies) {
    String namespace = "public/" + Testbed.createUniqueName("space");
    admin.put(
        "/namespaces/" + namespace,
        "{'replication_clusters': ['standalone']"
            + (policies.isEmpty() ? "" : ", ")
            + policies
            + "}");
    return namespace;
  }

  public JsonNode getStats(String topic) {
    return admin.get(getTopicPath(topic) + "/stats");
  }

  public static String createToken(String subject, int secondsToLive) {
    Base64.Encoder base64 = Base64.getUrlEncoder().withoutPadding();
    String claims =
        "{\"sub\":\"%s\",\"exp\":%d}"
            .formatted(subject, Instant.now().getEpochSecond() + secondsToLive);
    String signed =
        base64.encodeToString("{\"alg\":\"HS256\"}".getBytes(UTF_8))
            + "."
            + base64.encodeToString(claims.getBytes(UTF_8));
    return callUnchecked(() -> {
      Mac mac = Mac.getInstance("HmacSHA256");
      mac.init(new SecretKeySpec(TOKEN_KEY, "HmacSHA256"));
      return signed + "." + base64.encodeToString(mac.doFinal(signed.getBytes(UTF_8)));
    });
  }

  private Path install() throws Exception {
    Path lib = home.resolve("lib");
    if (!Files.exists(lib)) {
      Files.createDirectory(lib);
      int number = 0;
      // The broker needs the .nar files too, and Java's wildcard takes only jars.
      for (Path jar : Testbed.getDownloads("pulsarServer")) {
        Files.createSymbolicLink(
            lib.resolve("%03d-%s.jar".formatted(number++, jar.getFileName())), jar);
      }
    }
    return Files.writeString(
        home.resolve("standalone.conf"),
        """
        clusterName=standalone
        bindAddress=127.0.0.1
        advertisedAddress=127.0.0.1
        brokerServicePort=%d
        webServicePort=%d
        advertisedListeners=internal:%s,relay:%s
        internalListenerName=internal
        managedLedgerDefaultEnsembleSize=1
        managedLedgerDefaultWriteQuorum=1
        managedLedgerDefaultAckQuorum=1
        allowLoopback=true
        listeningInterface=lo
        journalSyncData=false
        diskUsageThreshold=0.999
        diskUsageWarnThreshold=0.999
        brokerDeleteInactiveTopicsEnabled=false
        forceDeleteNamespaceAllowed=true
        """
                .formatted(port, webPort, url, relayUrl)
            + settings);
  }
}
