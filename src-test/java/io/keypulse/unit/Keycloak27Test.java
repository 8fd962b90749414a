package io.keypulse.unit;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.keypulse.listener.KeypulseFactory;
import io.keypulse.testbed.FakeTransactionManager;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Testbed;
import java.io.File;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import org.eclipse.microprofile.config.Config;
import org.eclipse.microprofile.config.ConfigValue;
import org.eclipse.microprofile.config.spi.ConfigBuilder;
import org.eclipse.microprofile.config.spi.ConfigProviderResolver;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;
import org.keycloak.models.KeycloakSessionFactory;

/**
 * Runs the provider in a class loader where {@code EventType} is an interface, as on Keycloak's
 * main branch. The stubs are in {@code src-test/keycloak-27}; this is no test of a real server.
 */
class Keycloak27Test {
  private static final String PREFIX = "kc.spi-events-listener--keypulse--";
  private static final String CUSTOM_TYPE = "LOYALTY_ENROLL";

  private final HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(204));

  @BeforeEach
  void setHome() {
    System.setProperty("kc.home.dir", Testbed.createDirectory("home").toString());
  }

  @AfterEach
  void cleanUp() {
    System.clearProperty("kc.home.dir");
    endpoint.close();
  }

  @Test
  void deliversBuiltInAndCustomTypes() throws Exception {
    runIsolated("LOGIN, " + CUSTOM_TYPE);
    List<String> types = new ArrayList<>();
    for (HttpMock.Call call : endpoint.awaitCalls(2)) {
      types.add(call.getHeader("X-EventType"));
      assertEquals(types.getLast(), Testbed.parseJson(call.body()).get("type").asText());
    }
    assertEquals(List.of("LOGIN", CUSTOM_TYPE), types);
  }

  @Test
  void misspeltCustomTypeStopsStartUp() {
    String message =
        assertThrows(RuntimeException.class, () -> runIsolated("LOYALTY_ENROL")).getMessage();
    assertTrue(
        message.startsWith("Keypulse cannot start") && message.contains(CUSTOM_TYPE), message);
  }

  private void runIsolated(String events) throws Exception {
    String classPath =
        System.getProperty("testbed.keycloak27")
            + File.pathSeparator
            + System.getProperty("testbed.classpath");
    List<URL> urls = new ArrayList<>();
    for (String entry : classPath.split(File.pathSeparator)) {
      urls.add(Path.of(entry).toUri().toURL());
    }
    // It stays open, since the provider's log thread outlives the test.
    ClassLoader loader =
        new URLClassLoader(urls.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
    Map<String, String> options = Map.of(PREFIX + "url", endpoint.url, PREFIX + "events", events);
    Object server =
        loader.loadClass(Server.class.getName()).getConstructor(Map.class).newInstance(options);
    Thread thread = Thread.currentThread();
    ClassLoader previous = thread.getContextClassLoader();
    thread.setContextClassLoader(loader);
    try {
      ((Callable<?>) server).call();
    } finally {
      thread.setContextClassLoader(previous);
    }
  }

  /** Calls the provider in the order that Keycloak 27 does. */
  public static final class Server extends ConfigProviderResolver implements Callable<Void> {
    private final Map<String, String> options;

    public Server(Map<String, String> options) {
      this.options = options;
    }

    @Override
    public Void call() throws ReflectiveOperationException {
      assertTrue(EventType.class.isInterface());
      ConfigProviderResolver.setInstance(this);
      KeypulseFactory factory = new KeypulseFactory();
      factory.init(null);
      Class.forName("org.keycloak.events.EventTypeRegistry")
          .getMethod("registerCustomType", String.class)
          .invoke(null, CUSTOM_TYPE);
      factory.postInit(
          createProxy(KeycloakSessionFactory.class, (proxy, method, arguments) -> null));
      for (String typeName : List.of("LOGIN", "CLIENT_LOGIN", CUSTOM_TYPE)) {
        Event event = new Event();
        event.setId(typeName);
        event.setTime(System.currentTimeMillis());
        event.setRealmName("shop");
        event.setUserId("ada");
        event.setType(
            (EventType) EventType.class.getMethod("valueOf", String.class).invoke(null, typeName));
        FakeTransactionManager request = new FakeTransactionManager();
        factory.create(request.session).onEvent(event);
        request.closeSession();
      }
      assertEquals(0, factory.getEngine().getLostEventCount());
      factory.close();
      return null;
    }

    @Override
    public Config getConfig() {
      return createProxy(
          Config.class,
          (proxy, method, arguments) ->
              switch (method.getName()) {
                case "getPropertyNames" -> options.keySet();
                case "getConfigValue" -> createValue(options.get(arguments[0]));
                default -> Optional.empty();
              });
    }

    @Override
    public Config getConfig(ClassLoader loader) {
      return getConfig();
    }

    @Override
    public ConfigBuilder getBuilder() {
      throw new UnsupportedOperationException();
    }

    @Override
    public void registerConfig(Config config, ClassLoader loader) {
      throw new UnsupportedOperationException();
    }

    @Override
    public void releaseConfig(Config config) {
      throw new UnsupportedOperationException();
    }

    private static ConfigValue createValue(String value) {
      return createProxy(
          ConfigValue.class,
          (proxy, method, arguments) ->
              method.getName().equals("getSourceOrdinal") ? (Object) 0 : value);
    }

    private static <T> T createProxy(Class<T> type, InvocationHandler handler) {
      return type.cast(
          Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
    }
  }
}
