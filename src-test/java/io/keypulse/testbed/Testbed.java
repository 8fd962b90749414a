package io.keypulse.testbed;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.http.HttpClient;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** Scratch directories, ports and timeout. Whatever was started or written ends with the JVM. */
public final class Testbed {
  public static final ObjectMapper JSON = new ObjectMapper();
  public static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  public static final String JAVA =
      Path.of(System.getProperty("java.home"), "bin", "java").toString();
  public static final Duration TIMEOUT =
      Duration.ofSeconds(Long.parseLong(System.getenv().getOrDefault("TESTBED_TIMEOUT", "90")));

  /**
   * The tests start servers often, and are done with them before the full compiler would pay off.
   */
  static final String QUICK_START = "-XX:TieredStopAtLevel=1 -XX:-UseG1GC -XX:+UseParallelGC";

  /** For a broker's {@code java} command. Benchmarks get the defaults. */
  static final Map<String, String> BROKER_ENVIRONMENT =
      Boolean.getBoolean("testbed.quickStart")
          ? Map.of(
              "JDK_JAVA_OPTIONS",
              QUICK_START + " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote")
          : Map.of();

  private static final Path ROOT = callUnchecked(() -> Files.createTempDirectory("keypulse-"));
  private static final AtomicInteger NAMES = new AtomicInteger();

  /** Below the range of outgoing connections, so that a stopped server's port stays free. */
  private static final AtomicInteger PORTS =
      new AtomicInteger(ThreadLocalRandom.current().nextInt(15_000, 30_000));

  static {
    ROOT.toFile().setExecutable(true, false);
    Runtime.getRuntime()
        .addShutdownHook(
            new Thread(() -> {
              Program.killAll();
              deleteRecursively(ROOT);
            }));
  }

  private Testbed() {}

  public static Path createDirectory(String name) {
    return callUnchecked(() -> Files.createDirectories(ROOT.resolve(createUniqueName(name))));
  }

  public static String createUniqueName(String name) {
    return name + "-" + NAMES.incrementAndGet();
  }

  public static Path createFile(String name, String content) {
    return callUnchecked(() -> Files.writeString(createDirectory("file").resolve(name), content));
  }

  public static int findFreePort() {
    while (true) {
      try (ServerSocket socket =
          new ServerSocket(PORTS.incrementAndGet(), 1, InetAddress.getLoopbackAddress())) {
        return socket.getLocalPort();
      } catch (IOException expected) {
        // Taken.
      }
    }
  }

  /** The files of one of the build's server configurations. */
  static List<Path> getDownloads(String configuration) {
    Properties lists = new Properties();
    try (var in = Files.newBufferedReader(Path.of(System.getProperty("testbed.servers")))) {
      lists.load(in);
    } catch (IOException e) {
      throw new IllegalStateException(e);
    }
    return Arrays.stream(lists.getProperty(configuration).split(File.pathSeparator))
        .map(Path::of)
        .toList();
  }

  public static void waitUntil(String what, Callable<Boolean> condition) {
    waitUntil(what, TIMEOUT, condition);
  }

  public static void waitUntil(String what, Duration timeout, Callable<Boolean> condition) {
    long deadline = System.nanoTime() + timeout.toNanos();
    for (int round = 1; !callUnchecked(condition); round++) {
      if (System.nanoTime() > deadline) {
        throw new AssertionError(
            "Timed out after " + timeout.toSeconds() + " s waiting for " + what);
      }
      sleepMillis(Math.min(100, 2L * round));
    }
  }

  public static void sleepMillis(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      throw new IllegalStateException(e);
    }
  }

  public static JsonNode parseJson(byte[] bytes) {
    return callUnchecked(() -> JSON.readTree(bytes));
  }

  /** Takes single quotes for double ones. */
  public static JsonNode parseJson(String text) {
    return parseJson(text.replace('\'', '"').getBytes(UTF_8));
  }

  public static List<Path> listFiles(Path directory) {
    while (true) {
      try (Stream<Path> all = Files.walk(directory)) {
        return all.filter(Files::isRegularFile).sorted().toList();
      } catch (java.io.UncheckedIOException expected) {
        // A file was deleted during the walk.
      } catch (IOException e) {
        throw new IllegalStateException(e);
      }
    }
  }

  public static long getDirectorySize(Path directory) {
    return listFiles(directory).stream().mapToLong(file -> file.toFile().length()).sum();
  }

  public static void deleteRecursively(Path directory) {
    try (Stream<Path> all = Files.walk(directory)) {
      all.sorted(Comparator.reverseOrder()).forEach(path -> path.toFile().delete());
    } catch (IOException | java.io.UncheckedIOException ignored) {
      // It is scratch space.
    }
  }

  public static <T> T callUnchecked(Callable<T> work) {
    try {
      return work.call();
    } catch (RuntimeException e) {
      throw e;
    } catch (Exception e) {
      throw new IllegalStateException(e);
    }
  }
}
