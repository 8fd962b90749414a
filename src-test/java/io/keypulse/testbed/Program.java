package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

/** A child process with its output in a file. */
public final class Program {
  private static final Set<Program> RUNNING = ConcurrentHashMap.newKeySet();
  private static final Duration START_TIMEOUT = Duration.ofMinutes(4);

  public final Process process;
  private final Path output = Testbed.createDirectory("output").resolve("log");

  public Program(Path directory, Map<String, String> environment, List<String> command) {
    ProcessBuilder builder = new ProcessBuilder(command).directory(directory.toFile());
    builder
        .environment()
        .keySet()
        .removeIf(name -> name.startsWith("KC_") || name.matches("(?i)(https?|no)_proxy"));
    builder.environment().putAll(environment);
    process =
        callUnchecked(builder.redirectErrorStream(true).redirectOutput(output.toFile())::start);
    RUNNING.add(this);
  }

  /** Runs a command to its end, and returns its output. */
  public static String run(Path directory, String... command) {
    return new Program(directory, Map.of(), List.of(command)).awaitSuccess();
  }

  /** The command for a main class of the tests, in a JVM of its own. */
  public static List<String> buildJavaCommand(
      List<String> flags, Class<?> main, String... arguments) {
    List<String> command =
        new ArrayList<>(
            List.of(
                Testbed.JAVA,
                "-Dorg.jboss.logging.provider=jdk",
                "--enable-native-access=ALL-UNNAMED"));
    command.addAll(flags);
    command.addAll(List.of("-cp", System.getProperty("testbed.classpath"), main.getName()));
    command.addAll(List.of(arguments));
    return command;
  }

  public String getLog() {
    return new String(callUnchecked(() -> Files.readAllBytes(output)), UTF_8);
  }

  public void awaitStart(String what, Callable<Boolean> isReady) {
    Testbed.waitUntil(
        what,
        START_TIMEOUT,
        () -> {
          if (!process.isAlive()) {
            throw new AssertionError(what + " has ended:\n" + getLog());
          }
          try {
            return isReady.call();
          } catch (Exception notYet) {
            return false;
          }
        });
  }

  public void awaitLog(String text) {
    try {
      Testbed.waitUntil(text, () -> getLog().contains(text));
    } catch (AssertionError e) {
      throw new AssertionError("The log lacks \"" + text + "\":\n" + getLog(), e);
    }
  }

  public int awaitExit() {
    if (!callUnchecked(() -> process.waitFor(START_TIMEOUT.toSeconds(), TimeUnit.SECONDS))) {
      kill();
      throw new AssertionError("It does not end:\n" + getLog());
    }
    RUNNING.remove(this);
    return process.exitValue();
  }

  public String awaitSuccess() {
    if (awaitExit() != 0) {
      throw new AssertionError("It has failed:\n" + getLog());
    }
    return getLog();
  }

  /** To the process and its children. */
  public void sendSignal(String name) {
    String children =
        process
            .descendants()
            .map(child -> " " + child.pid())
            .collect(java.util.stream.Collectors.joining());
    run(
        output.getParent(),
        "bash",
        "-c",
        "kill -" + name + " " + process.pid() + children + " || true");
  }

  /** SIGTERM. */
  public void stop() {
    process.destroy();
    awaitExit();
  }

  public void kill() {
    List<ProcessHandle> children = process.descendants().toList();
    process.destroyForcibly();
    children.forEach(ProcessHandle::destroyForcibly);
    callUnchecked(process::waitFor);
    RUNNING.remove(this);
  }

  static void killAll() {
    RUNNING.forEach(Program::kill);
  }
}
