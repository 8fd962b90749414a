package io.keypulse.bridge;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Loads the library in {@code providers/}, or else the one inside the jar. */
public final class NativeLoader {
  public static final String VERSION = readVersion();

  private static final String FILE_NAME = System.mapLibraryName("keypulse");
  private static final Map<String, String> PLATFORM_NAMES =
      Map.of("amd64", "x86_64", "arm64", "aarch64", "mac os x", "macos");

  private static boolean isLoaded;

  private NativeLoader() {}

  public static synchronized void load(Path home, List<Path> extraDirectories) {
    if (isLoaded) {
      return;
    }
    Path installedLibrary = home.resolve("providers").resolve(FILE_NAME);
    if (Files.exists(installedLibrary)) {
      loadInPlace(installedLibrary);
    } else {
      List<Path> directories = new ArrayList<>();
      directories.add(home.resolve("data/tmp"));
      directories.add(Path.of(System.getProperty("java.io.tmpdir")));
      directories.addAll(extraDirectories);
      extractAndLoad(directories, installedLibrary);
    }
    isLoaded = true;
    LogForwarder.start();
  }

  private static void loadInPlace(Path library) {
    String remedy =
        " Delete it, or replace it by the one that came with this jar for " + getPlatform() + ".";
    String version;
    try {
      System.load(library.toAbsolutePath().toString());
      version = new String(Native.getVersion(), UTF_8);
    } catch (UnsatisfiedLinkError e) {
      throw new StartupException("cannot load " + library + ": " + e.getMessage() + "." + remedy);
    }
    if (!version.equals(VERSION)) {
      throw new StartupException(
          library + " is version " + version + ", and the jar is " + VERSION + "." + remedy);
    }
  }

  /** A directory may be read-only or forbid execution, so each is tried. */
  private static void extractAndLoad(List<Path> directories, Path installedLibrary) {
    String resource = "/native/" + getPlatform() + "/" + FILE_NAME;
    if (NativeLoader.class.getResource(resource) == null) {
      throw new StartupException(
          "this jar has no library for "
              + getPlatform()
              + ". Build one there with scripts/package, and put it at "
              + installedLibrary
              + ".");
    }
    List<String> failures = new ArrayList<>();
    for (Path directory : directories) {
      try (InputStream library = NativeLoader.class.getResourceAsStream(resource)) {
        Path copy =
            Files.createTempFile(Files.createDirectories(directory), "keypulse-", "-" + FILE_NAME);
        try {
          try (OutputStream out = Files.newOutputStream(copy)) {
            library.transferTo(out);
          }
          System.load(copy.toAbsolutePath().toString());
          return;
        } finally {
          copy.toFile().delete();
        }
      } catch (IOException | UnsatisfiedLinkError e) {
        failures.add(e.toString());
      }
    }
    throw new StartupException(
        "cannot load its library, which needs glibc and a directory that allows execution "
            + failures
            + ". Put the library at "
            + installedLibrary
            + ".");
  }

  private static String getPlatform() {
    return getPlatformName("os.name") + "-" + getPlatformName("os.arch");
  }

  private static String getPlatformName(String property) {
    String name = System.getProperty(property).toLowerCase(Locale.ROOT);
    return PLATFORM_NAMES.getOrDefault(name, name);
  }

  private static String readVersion() {
    try (InputStream version = NativeLoader.class.getResourceAsStream("/io/keypulse/version.txt")) {
      return new String(version.readAllBytes(), UTF_8).strip();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
