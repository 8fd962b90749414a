package io.keypulse.testbed;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.jar.JarEntry;
import java.util.jar.JarOutputStream;
import org.keycloak.events.EventListenerProviderFactory;

/** Other providers, for a Keycloak's providers/. */
public final class ProviderJars {
  private static Path probe;

  private ProviderJars() {}

  public static synchronized Path getProbeJar() {
    if (probe == null) {
      probe = of("probe.jar", Probe.class.getName(), List.of(Probe.class.getNestMembers()));
    }
    return probe;
  }

  /** A provider jar that names one listener factory. */
  public static Path of(String name, String factory, List<Class<?>> classes) {
    Path file = Testbed.createDirectory("provider").resolve(name);
    try (JarOutputStream out = new JarOutputStream(Files.newOutputStream(file))) {
      out.putNextEntry(
          new JarEntry("META-INF/services/" + EventListenerProviderFactory.class.getName()));
      out.write(factory.getBytes(UTF_8));
      for (Class<?> type : classes) {
        String entry = type.getName().replace('.', '/') + ".class";
        out.putNextEntry(new JarEntry(entry));
        try (InputStream in = type.getResourceAsStream("/" + entry)) {
          in.transferTo(out);
        }
      }
    } catch (IOException e) {
      throw new IllegalStateException(e);
    }
    return file;
  }
}
