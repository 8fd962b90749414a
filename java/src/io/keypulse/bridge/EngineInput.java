package io.keypulse.bridge;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URL;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Properties;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.eclipse.microprofile.config.Config;
import org.eclipse.microprofile.config.ConfigValue;
import org.keycloak.events.EventListenerProviderFactory;
import org.keycloak.events.admin.OperationType;
import org.keycloak.events.admin.ResourceType;

/** The sources from which Rust reads its configuration. It is passed as JSON. */
public record EngineInput(
    String home,
    List<Option> options,
    Map<String, String> environment,
    Map<String, String> systemProperties,
    Map<String, List<String>> vocabulary,
    boolean isServer,
    boolean hasGlobalListeners,
    boolean hasKeteJar) {

  /** The value is null if Keycloak could not expand it. */
  public record Option(String name, String value) {}

  public static EngineInput of(Path home, List<Option> options, Map<String, String> environment) {
    Properties system = System.getProperties();
    return new EngineInput(
        home.toString(),
        options,
        environment,
        system.stringPropertyNames().stream()
            .collect(Collectors.toMap(name -> name, system::getProperty)),
        Map.of(
            "eventTypes", EventTypes.getAllNames(),
            "resourceTypes", getNames(ResourceType.values()),
            "operations", getNames(OperationType.values())),
        !"nonserver".equals(system.getProperty("kc.profile")),
        Arrays.stream(EventListenerProviderFactory.class.getMethods())
            .anyMatch(method -> method.getName().equals("isGlobal")),
        isKeteInstalled());
  }

  public static Path getKeycloakHome() {
    return Path.of(System.getProperty("kc.home.dir", "")).toAbsolutePath().normalize();
  }

  /**
   * Returns the options of Keypulse and of all listeners, in ascending order of precedence. A
   * provider's own scope cannot list single-dash keys, so a misspelt one would go unnoticed there.
   */
  public static List<Option> readOptions(Config config) {
    record Ranked(Option option, int rank) {}

    List<Ranked> found = new ArrayList<>();
    for (String name : config.getPropertyNames()) {
      String lowerCaseName = name.toLowerCase(Locale.ROOT);
      if (name.startsWith("kc.")
          && (lowerCaseName.contains("keypulse") || lowerCaseName.contains("listener"))) {
        try {
          ConfigValue value = config.getConfigValue(name);
          boolean isUnresolved =
              value.getValue() == null || value.getValue().isEmpty() && isExpression(value);
          Option option = new Option(name, isUnresolved ? null : value.getValue());
          found.add(new Ranked(option, value.getSourceOrdinal()));
        } catch (NoSuchElementException | IllegalArgumentException unexpanded) {
          found.add(new Ranked(new Option(name, null), Integer.MAX_VALUE));
        }
      }
    }
    found.sort(
        Comparator.comparingInt(Ranked::rank)
            .thenComparing(ranked -> ranked.option().name().contains("--")));
    return found.stream().map(Ranked::option).toList();
  }

  /**
   * The spool is writable even on a read-only file system, so the library can be extracted there.
   */
  List<Path> getSpoolDirectories() {
    Stream<String> configured =
        options.stream()
            .filter(
                option -> option.name().matches(".*keypulse.*spool-dir") && option.value() != null)
            .map(option -> option.value().strip());
    return Stream.concat(configured, Stream.of("data/keypulse"))
        .map(Path.of(home)::resolve)
        .toList();
  }

  /** Options hold secrets. */
  @Override
  public String toString() {
    return "Input";
  }

  private static boolean isExpression(ConfigValue value) {
    return value.getRawValue() != null
        && value.getRawValue().contains("${")
        && !value.getRawValue().contains(":}");
  }

  private static List<String> getNames(Enum<?>[] constants) {
    return Arrays.stream(constants).map(Enum::name).toList();
  }

  private static boolean isKeteInstalled() {
    String services = "META-INF/services/" + EventListenerProviderFactory.class.getName();
    try {
      for (URL list : Collections.list(EngineInput.class.getClassLoader().getResources(services))) {
        try (InputStream factories = list.openStream()) {
          if (new String(factories.readAllBytes(), UTF_8).contains("io.github.fortunen.kete.")) {
            return true;
          }
        }
      }
      return false;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
