package io.keypulse.testbed;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.Headers;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import com.sun.net.httpserver.HttpsConfigurator;
import com.sun.net.httpserver.HttpsParameters;
import com.sun.net.httpserver.HttpsServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Function;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.TrustManagerFactory;

/** The JDK's HTTP server on loopback, with a handler that a test can replace. */
public final class HttpMock implements AutoCloseable {
  public final int port = Testbed.findFreePort();
  public final String url;
  public volatile Function<Call, Reply> handler;

  public volatile boolean recordsCalls = true;

  private final Queue<Call> calls = new ConcurrentLinkedQueue<>();
  private final ExecutorService executor = Executors.newCachedThreadPool();
  private final HttpServer server;

  static {
    System.setProperty("sun.net.httpserver.nodelay", "true");
  }

  public record Call(
      String method, String target, Headers headers, byte[] body, int clientPort, long nanos) {
    public String getHeader(String name) {
      return headers.getFirst(name);
    }

    public String getBodyText() {
      return new String(body, UTF_8);
    }
  }

  public record Reply(int status, String body, Map<String, String> headers) {
    public static Reply of(int status) {
      return new Reply(status, "", Map.of());
    }
  }

  public HttpMock(Function<Call, Reply> handler) {
    this(handler, false);
  }

  /** With TLS it requires a client certificate. */
  public HttpMock(Function<Call, Reply> handler, boolean hasTls) {
    this.handler = handler;
    url = (hasTls ? "https" : "http") + "://127.0.0.1:" + port;
    InetSocketAddress address = new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
    server =
        Testbed.callUnchecked(
            () -> hasTls ? createTlsServer(address) : HttpServer.create(address, 512));
    server.createContext("/", this::handle);
    server.setExecutor(executor);
    server.start();
  }

  public List<Call> getCalls() {
    return List.copyOf(calls);
  }

  public List<Call> awaitCalls(int count) {
    Testbed.waitUntil(count + " requests", () -> calls.size() >= count);
    return getCalls();
  }

  @Override
  public void close() {
    server.stop(0);
    executor.shutdownNow();
  }

  private void handle(HttpExchange exchange) throws IOException {
    try (exchange) {
      Call call =
          new Call(
              exchange.getRequestMethod(),
              exchange.getRequestURI().toString(),
              exchange.getRequestHeaders(),
              exchange.getRequestBody().readAllBytes(),
              exchange.getRemoteAddress().getPort(),
              System.nanoTime());
      if (recordsCalls) {
        calls.add(call);
      }
      Reply reply = handler.apply(call);
      reply.headers().forEach(exchange.getResponseHeaders()::add);
      byte[] body = reply.body().getBytes(UTF_8);
      exchange.sendResponseHeaders(reply.status(), body.length == 0 ? -1 : body.length);
      if (body.length > 0) {
        exchange.getResponseBody().write(body);
      }
    }
  }

  private static HttpServer createTlsServer(InetSocketAddress address) throws Exception {
    KeyManagerFactory keys = KeyManagerFactory.getInstance("PKIX");
    keys.init(Pki.loadKeyStore("server.p12"), Pki.STORE_PASSWORD.toCharArray());
    TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
    trust.init(Pki.loadKeyStore("ca.p12"));
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
    HttpsServer server = HttpsServer.create(address, 512);
    server.setHttpsConfigurator(
        new HttpsConfigurator(context) {
          @Override
          public void configure(HttpsParameters connection) {
            SSLParameters parameters = context.getDefaultSSLParameters();
            parameters.setNeedClientAuth(true);
            connection.setSSLParameters(parameters);
          }
        });
    return server;
  }
}
