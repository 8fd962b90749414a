package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** Runs {@code keypulse} in a Keycloak home directory. Arguments are separated by spaces. */
public record Command(Path home, Map<String, String> environment) {
  public static final String PATH = System.getProperty("testbed.command");

  /** A build tool may ignore SIGINT, and a child process would inherit that. */
  private static final String LAUNCHER = "exec env --default-signal=INT \"$@\" > \"$0\"";

  public Command(Path home) {
    this(home, Map.of());
  }

  public Command withEnvironment(String name, String value) {
    return new Command(home, Map.of(name, value));
  }

  public record Result(int status, String out, String errors) {
    public Result assertSuccess() {
      assertEquals(0, status, out + errors);
      return this;
    }

    public Result assertFailure(String text) {
      assertNotEquals(0, status, out + errors);
      assertTrue((out + errors).contains(text), out + errors);
      return this;
    }

    public List<JsonNode> parseJsonLines() {
      return out.lines().map(line -> Testbed.parseJson(line.getBytes(UTF_8))).toList();
    }
  }

  /** Writes keycloak.conf. {@code options} has the same form as for a {@link Node}. */
  public static Command createIn(Path home, String options) {
    String conf =
        options.lines().map(line -> Keycloak.PREFIX + line + "\n").collect(Collectors.joining());
    callUnchecked(() ->
        Files.writeString(
            Files.createDirectories(home.resolve("conf")).resolve("keycloak.conf"), conf));
    return new Command(home);
  }

  public static Command create(String options) {
    return createIn(Testbed.createDirectory("home"), options);
  }

  /** Returns at once, so that the output can be read while the command runs. */
  public Running start(String arguments) {
    Path outputFile = Testbed.createDirectory("command").resolve("stdout");
    List<String> command =
        new ArrayList<>(List.of("bash", "-c", LAUNCHER, outputFile.toString(), PATH));
    command.addAll(List.of(arguments.split(" ")));
    return new Running(new Program(home, environment, command), outputFile);
  }

  public record Running(Program program, Path outputFile) {
    public String getOutput() {
      return Files.exists(outputFile) ? callUnchecked(() -> Files.readString(outputFile)) : "";
    }

    public Result finishWithInput(String input) {
      writeInput(input);
      return awaitResult();
    }

    /** Closes standard input afterwards. */
    public void writeInput(String input) {
      try (OutputStream stdin = program.process.getOutputStream()) {
        stdin.write(input.getBytes(UTF_8));
      } catch (IOException ignored) {
        // The process has exited without reading. Its exit status reports the cause.
      }
    }

    public Result awaitResult() {
      return new Result(program.awaitExit(), getOutput(), program.getLog());
    }
  }

  public Result run(String arguments) {
    return run(arguments, "");
  }

  public Result run(String arguments, String input) {
    return start(arguments).finishWithInput(input);
  }

  public List<JsonNode> runJson(String arguments) {
    return run(arguments + " --json").assertSuccess().parseJsonLines();
  }

  /** The status of a route in the first slot. */
  public JsonNode getRouteStatus(String name) {
    for (JsonNode route : runJson("status").get(0).at("/slots/0/routes")) {
      if (route.get("name").asText().equals(name)) {
        return route;
      }
    }
    throw new AssertionError("No route " + name);
  }

  public void awaitRouteValue(String route, String pointer, Object value) {
    Testbed.waitUntil(
        pointer + " to be " + value,
        () -> getRouteStatus(route).at(pointer).asText().equals(value.toString()));
  }
}
