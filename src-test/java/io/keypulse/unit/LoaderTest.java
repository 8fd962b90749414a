package io.keypulse.unit;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.keypulse.bridge.NativeLoader;
import io.keypulse.testbed.Program;
import io.keypulse.testbed.Subprocess;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Where the native library comes from. */
class LoaderTest {
  private final Path home = Testbed.createDirectory("home");
  private final Path installedLibrary =
      Testbed.callUnchecked(() -> Files.createDirectory(home.resolve("providers")))
          .resolve("libkeypulse.so");

  private String load(String... flags) {
    return Subprocess.run(List.of(), List.of(flags), "load", home, "");
  }

  @Test
  void extractsLibraryAndDeletesTheFile() {
    assertTrue(load().contains("libkeypulse.so (deleted)"));
    assertTrue(Testbed.listFiles(home).isEmpty());
  }

  @Test
  void libraryBesideTheJarIsLoadedInPlace() throws Exception {
    Files.copy(Path.of("target/release/libkeypulse.so"), installedLibrary);
    String mapped = load();
    assertTrue(mapped.contains(installedLibrary.toString()), mapped);
    assertFalse(mapped.contains("deleted") || Files.exists(home.resolve("data")));
  }

  @Test
  void libraryOfAnotherVersionIsRejected() {
    String source =
        """
        #include <jni.h>
        jbyteArray Java_io_keypulse_bridge_Native_getVersion(JNIEnv *env, jclass type) {
          jbyteArray version = (*env)->NewByteArray(env, 5);
          (*env)->SetByteArrayRegion(env, version, 0, 5, (const jbyte *) "0.0.1");
          return version;
        }
        """;
    String include = "-I" + System.getProperty("java.home") + "/include";
    Program.run(
        home,
        "cc",
        "-shared",
        "-fPIC",
        include,
        include + "/linux",
        "-o",
        installedLibrary.toString(),
        Testbed.createFile("old.c", source).toString());
    String error = load();
    assertTrue(
        error.contains(
            "is version 0.0.1, and the jar is "
                + NativeLoader.VERSION
                + ". Delete it, or replace it"),
        error);
  }

  @Test
  void unsupportedPlatformIsRejected() {
    String error = load("-Dos.arch=s390x");
    assertTrue(
        error.contains(
            "no library for linux-s390x. Build one there with scripts/package, and put it at "
                + installedLibrary),
        error);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void extractsToSpoolIfHomeIsReadOnlyAndTmpIsNoexec(boolean usesDefaultSpool) throws Exception {
    Path temporary = Testbed.createDirectory("noexec");
    Path spool =
        Files.createDirectories(home.resolve(usesDefaultSpool ? "data/keypulse" : "volume"));
    String mounts =
        "mount -t tmpfs -o noexec none %1$s && mount --bind -o ro %2$s %2$s && mount -t tmpfs none %3$s && exec \"$@\""
            .formatted(temporary, home, spool);
    String mapped =
        Subprocess.run(
            List.of("unshare", "-rm", "bash", "-c", mounts, "bash"),
            List.of("-Djava.io.tmpdir=" + temporary),
            "load",
            home,
            usesDefaultSpool ? "" : "spool-dir=" + spool);
    assertTrue(mapped.contains(spool.toString()), mapped);
  }
}
