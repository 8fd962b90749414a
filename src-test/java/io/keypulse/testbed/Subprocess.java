package io.keypulse.testbed;

import io.keypulse.bridge.StartupException;
import io.keypulse.bridge.TransactionRejectedException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;

/** Scenarios that need a JVM of their own: a fresh loader, a small heap, or a small volume. */
public final class Subprocess {
  private Subprocess() {}

  /** {@code wrapper} stands before the Java command. */
  public static String run(
      List<String> wrapper, List<String> flags, String scenario, Path home, String settings) {
    List<String> command = new ArrayList<>(wrapper);
    List<String> allFlags = new ArrayList<>(flags);
    allFlags.add("-Xcheck:jni");
    command.addAll(
        Program.buildJavaCommand(allFlags, Subprocess.class, scenario, home.toString(), settings));
    return new Program(home, Map.of(), command).awaitSuccess();
  }

  public static void main(String[] arguments) throws Exception {
    Path home = Path.of(arguments[1]);
    try {
      Node node = new Node(home, arguments[2]);
      switch (arguments[0]) {
        case "load" ->
            Files.readAllLines(Path.of("/proc/self/maps")).stream()
                .filter(line -> line.contains("libkeypulse"))
                .forEach(System.out::println);
        case "limits" -> runSizeLimits(node);
        case "fill" -> runFullVolume(node, home);
        case "one" -> {
          node.commit(Events.createLogin());
          node.awaitDelivered(1);
        }
        case "threads" -> printNativeThreads(node);
        default -> throw new IllegalArgumentException(arguments[0]);
      }
    } catch (StartupException | TransactionRejectedException error) {
      System.out.println(error.getMessage());
    }
    System.exit(0);
  }

  /** Prints those that a delivery leaves, and that are not the JVM's. */
  private static void printNativeThreads(Node node) throws Exception {
    node.commit(Events.createLogin());
    node.awaitDelivered(1);
    String jvms = "java|(GC|G1|VM|C1|C2) .*";
    List<String> javas = Thread.getAllStackTraces().keySet().stream().map(Thread::getName).toList();
    for (java.io.File task : new java.io.File("/proc/self/task").listFiles()) {
      String name = Files.readString(task.toPath().resolve("comm")).strip();
      boolean isJavas =
          javas.stream()
              .anyMatch(it -> it.equals(name) || (name.length() >= 14 && it.startsWith(name)));
      if (!isJavas && !name.matches(jvms + "|(Service|Monitor|Sweeper) .*")) {
        System.out.println("thread " + name);
      }
    }
  }

  private static void runSizeLimits(Node node) {
    node.runRequest(listener -> {
      for (int i = 0; i < 100_000; i++) {
        listener.onEvent(Events.createLogin("shop", Events.createUserId(i)));
      }
    });
    node.awaitDelivered(100_000);
    Event huge = Events.createLogin();
    huge.getDetails().put("padding", "x".repeat(16 << 20));
    node.commit(huge);
    node.awaitDelivered(100_001);

    huge.getDetails().put("padding", "x".repeat(33 << 20));
    System.out.println(getRejection(() -> node.commit(Events.createLogin(), huge)));
    huge.getDetails().put("padding", "x".repeat(1 << 20));
    System.out.println(
        getRejection(() -> node.commit(java.util.Collections.nCopies(5000, huge).toArray())));
    node.commit(Events.createLogin());
    node.awaitDelivered(100_002);
    System.out.println("delivered " + node.getDeliveredCount());
  }

  /** Something else fills the volume to its last byte, and then frees it. */
  private static void runFullVolume(Node node, Path home) throws Exception {
    int accepted = 0;
    Path filler = home.resolve("data/filler");
    for (; accepted < 1000; accepted++) {
      node.commit(Events.createLogin());
    }
    try {
      Files.write(filler, new byte[64 << 20]);
    } catch (java.io.IOException expected) {
      System.out.println(expected.getMessage());
    }
    String rejection = null;
    for (; rejection == null; accepted += rejection == null ? 1 : 0) {
      rejection = getRejection(() -> node.commit(Events.createLogin()));
    }
    System.out.println(rejection);
    node.commit(Events.createEvent(EventType.LOGOUT, "shop", "u"));
    Files.delete(filler);
    Testbed.waitUntil(
        "service to resume", () -> getRejection(() -> node.commit(Events.createLogin())) == null);
    node.awaitDelivered(accepted + 2);
    System.out.println("lost " + (accepted + 2 - node.getDeliveredCount()));
  }

  public static String getRejection(Runnable transaction) {
    try {
      transaction.run();
      return null;
    } catch (TransactionRejectedException rejection) {
      return rejection.getMessage();
    }
  }
}
