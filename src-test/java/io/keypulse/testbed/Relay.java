package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** A TCP relay on loopback that can refuse, close, freeze, delay and throttle its connections. */
public final class Relay implements AutoCloseable {
  public final int port;
  public final AtomicInteger accepted = new AtomicInteger();
  public volatile boolean holdsRequests;
  public volatile boolean holdsReplies;
  public volatile long delayNanos;
  public volatile long nanosPerByte;

  private final int targetPort;
  private final Set<Socket> sockets = ConcurrentHashMap.newKeySet();
  private ServerSocket listener;

  private volatile CutRule cutRule;

  private record Chunk(byte[] bytes, long dueNanos) {}

  private record CutRule(String requestText, String replyText, Set<Socket> matchedServers) {}

  /** It refuses connections until it is opened. */
  public Relay(int port, int targetPort) {
    this.port = port;
    this.targetPort = targetPort;
  }

  public Relay open() {
    ServerSocket server = callUnchecked(ServerSocket::new);
    listener = server;
    Testbed.waitUntil("the relay's port", () -> tryBind(server));
    runInBackground(() -> {
      while (true) {
        Socket client = server.accept();
        accepted.incrementAndGet();
        runInBackground(() -> connect(client));
      }
    });
    return this;
  }

  public void setFrozen(boolean isFrozen) {
    holdsRequests = isFrozen;
    holdsReplies = isFrozen;
  }

  /**
   * Once a connection has carried {@code requestText} to the server, closes it in place of the next
   * reply that contains {@code replyText}. The rule lasts until it is replaced or the relay closes.
   */
  public void cutConnectionsAt(String requestText, String replyText) {
    cutRule = new CutRule(requestText, replyText, ConcurrentHashMap.newKeySet());
  }

  public void closeConnections() {
    for (Socket socket : sockets) {
      runIgnoringClose(socket::close);
      sockets.remove(socket);
    }
  }

  @Override
  public void close() {
    cutRule = null;
    if (listener != null) {
      runIgnoringClose(listener::close);
    }
    closeConnections();
  }

  private boolean tryBind(ServerSocket server) {
    try {
      server.setReuseAddress(true);
      server.bind(new InetSocketAddress(InetAddress.getLoopbackAddress(), port), 512);
      return true;
    } catch (IOException stillInUse) {
      return false;
    }
  }

  private void connect(Socket client) throws IOException, InterruptedException {
    sockets.add(client);
    try (client;
        Socket server = new Socket(InetAddress.getLoopbackAddress(), targetPort)) {
      sockets.add(server);
      runInBackground(() -> pipe(server, client, true));
      pipe(client, server, false);
    }
  }

  private void pipe(Socket from, Socket to, boolean isReply)
      throws IOException, InterruptedException {
    BlockingQueue<Chunk> chunks = new LinkedBlockingQueue<>();
    runInBackground(() -> {
      byte[] buffer = new byte[64 << 10];
      try {
        for (int count; (count = from.getInputStream().read(buffer)) > 0; ) {
          chunks.add(new Chunk(Arrays.copyOf(buffer, count), System.nanoTime() + delayNanos));
        }
      } finally {
        chunks.add(new Chunk(null, 0));
      }
    });
    try (from;
        to) {
      to.setTcpNoDelay(true);
      while (true) {
        Chunk chunk = chunks.take();
        LockSupport.parkNanos(chunk.dueNanos() - System.nanoTime());
        // The end of the stream is delayed too: a broker closes a connection that has been silent
        // for 30 s.
        while ((isReply ? holdsReplies : holdsRequests) && !to.isClosed()) {
          Thread.sleep(5);
        }
        if (chunk.bytes() == null || applyCutRule(chunk, isReply ? from : to, isReply)) {
          return;
        }
        LockSupport.parkNanos(nanosPerByte * chunk.bytes().length);
        to.getOutputStream().write(chunk.bytes());
      }
    }
  }

  /** Returns whether the connection to {@code server} must be closed. */
  private boolean applyCutRule(Chunk chunk, Socket server, boolean isReply) {
    CutRule rule = cutRule;
    if (rule == null) {
      return false;
    }
    String text = new String(chunk.bytes(), StandardCharsets.ISO_8859_1);
    if (!isReply && text.contains(rule.requestText())) {
      rule.matchedServers().add(server);
    }
    return isReply && rule.matchedServers().contains(server) && text.contains(rule.replyText());
  }

  /** A task that ends when its sockets close. */
  public interface SocketTask {
    void run() throws IOException, InterruptedException;
  }

  public static void runInBackground(SocketTask task) {
    Thread thread = new Thread(() -> runIgnoringClose(task));
    thread.setDaemon(true);
    thread.start();
  }

  private static void runIgnoringClose(SocketTask task) {
    try {
      task.run();
    } catch (IOException | InterruptedException expected) {
      // A socket was closed.
    }
  }
}
