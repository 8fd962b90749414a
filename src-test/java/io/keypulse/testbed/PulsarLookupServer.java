package io.keypulse.testbed;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.pulsar.shade.io.netty.buffer.Unpooled;
import org.apache.pulsar.shade.org.apache.pulsar.common.api.proto.BaseCommand;
import org.apache.pulsar.shade.org.apache.pulsar.common.api.proto.CommandLookupTopicResponse.LookupType;
import org.apache.pulsar.shade.org.apache.pulsar.common.api.proto.ServerError;

/**
 * Responds to lookups for a real broker as a cluster does: with a redirect, or as a proxy. It uses
 * the Java client's own protocol classes.
 */
public final class PulsarLookupServer implements AutoCloseable {
  /** A name that no resolver knows, so only a connection through the proxy can work. */
  public static final String UNRESOLVABLE_BROKER = "broker.invalid:6650";

  public final int port = Testbed.findFreePort();
  public final List<String> proxiedBrokers = new CopyOnWriteArrayList<>();

  /** How many of the next connections reject every lookup with ServiceNotReady. */
  public final AtomicInteger unreadyConnectionCount = new AtomicInteger();

  private final ServerSocket listener = new ServerSocket(port, 8, InetAddress.getLoopbackAddress());
  private final Pulsar broker;
  private final boolean isProxy;

  public PulsarLookupServer(Pulsar broker, boolean isProxy) throws IOException {
    this.broker = broker;
    this.isProxy = isProxy;
    Relay.runInBackground(() -> {
      while (true) {
        Socket client = listener.accept();
        Relay.runInBackground(() -> serveConnection(client));
      }
    });
  }

  @Override
  public void close() throws IOException {
    listener.close();
  }

  private void serveConnection(Socket client) throws IOException {
    DataInputStream in = new DataInputStream(client.getInputStream());
    boolean isReady = unreadyConnectionCount.getAndDecrement() <= 0;
    while (true) {
      byte[] frame = in.readNBytes(in.readInt());
      BaseCommand command = new BaseCommand();
      command.parseFrom(Unpooled.wrappedBuffer(frame, 4, frame.length - 4), frame.length - 4);
      if (command.hasConnect() && command.getConnect().hasProxyToBrokerUrl()) {
        proxiedBrokers.add(command.getConnect().getProxyToBrokerUrl());
        try (Socket server = new Socket(InetAddress.getLoopbackAddress(), broker.port)) {
          new DataOutputStream(server.getOutputStream()).writeInt(frame.length);
          server.getOutputStream().write(frame);
          Relay.runInBackground(() -> server.getInputStream().transferTo(client.getOutputStream()));
          in.transferTo(server.getOutputStream());
          return;
        }
      }
      BaseCommand response = buildResponse(command);
      if (!isReady && response.hasLookupTopicResponse()) {
        response
            .getLookupTopicResponse()
            .setResponse(LookupType.Failed)
            .setError(ServerError.ServiceNotReady);
      }
      writeCommand(client, response);
    }
  }

  private BaseCommand buildResponse(BaseCommand command) {
    BaseCommand response = new BaseCommand();
    switch (command.getType()) {
      case CONNECT ->
          response.setType(BaseCommand.Type.CONNECTED).setConnected().setServerVersion("front");
      case PING -> response.setType(BaseCommand.Type.PONG).setPong();
      case PARTITIONED_METADATA ->
          response
              .setType(BaseCommand.Type.PARTITIONED_METADATA_RESPONSE)
              .setPartitionMetadataResponse()
              .setRequestId(command.getPartitionMetadata().getRequestId())
              .setPartitions(0);
      case LOOKUP -> {
        String topic = command.getLookupTopic().getTopic();
        // A proxy queries the brokers, which makes one of them the topic's owner.
        new Rest("http://127.0.0.1:" + broker.webPort, () -> null)
            .get("/lookup/v2/topic/" + topic.replace("://", "/"));
        response
            .setType(BaseCommand.Type.LOOKUP_RESPONSE)
            .setLookupTopicResponse()
            .setRequestId(command.getLookupTopic().getRequestId())
            .setResponse(isProxy ? LookupType.Connect : LookupType.Redirect)
            .setBrokerServiceUrl(isProxy ? "pulsar://" + UNRESOLVABLE_BROKER : broker.url)
            .setAuthoritative(true)
            .setProxyThroughServiceUrl(isProxy);
      }
      default -> throw new IllegalStateException("Unsupported command: " + command.getType());
    }
    return response;
  }

  private static void writeCommand(Socket socket, BaseCommand command) throws IOException {
    byte[] bytes = command.toByteArray();
    DataOutputStream out = new DataOutputStream(socket.getOutputStream());
    out.writeInt(4 + bytes.length);
    out.writeInt(bytes.length);
    out.write(bytes);
  }
}
