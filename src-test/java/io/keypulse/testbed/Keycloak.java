package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** A stock Keycloak with the jar in providers/. Each build is made once, and copied. */
public final class Keycloak implements AutoCloseable {
  public static final String NEWEST = "keycloakServer";
  public static final String OLDEST = "oldestKeycloakServer";
  public static final String PREFIX = "spi-events-listener--keypulse--";
  public static final String PASSWORD = "marker-user-password";

  private static final Map<Build, Path> BUILDS = new HashMap<>();

  public final int port = Testbed.findFreePort();
  public final int managementPort = Testbed.findFreePort();
  public final String url = "http://127.0.0.1:" + port;
  public final Path home;
  public final Map<String, String> environment;
  public final Rest admin = new Rest(url + "/admin/realms", this::adminToken);
  public Program program;

  private List<String> wrapper = List.of();
  private String adminToken;
  private long adminTokenTime;

  /** A distribution, its providers and its build options. */
  public record Build(String distribution, List<Path> providers, List<String> options) {
    public static Build of(String distribution, String... options) {
      return new Build(
          distribution, List.of(Path.of(System.getProperty("testbed.jar"))), List.of(options));
    }

    public Build with(Path provider) {
      List<Path> all = new ArrayList<>(providers);
      all.add(provider);
      return new Build(distribution, all, options);
    }
  }

  public Keycloak(Build build) {
    environment = new HashMap<>(baseEnvironment(build));
    Path built;
    synchronized (BUILDS) {
      built = BUILDS.computeIfAbsent(build, Keycloak::build);
    }
    home = Testbed.createDirectory("keycloak").resolve("home");
    Program.run(built, "cp", "-pR", ".", home.toString());
    configure(
        "http-enabled=true\nhttp-host=127.0.0.1\nhostname-strict=false\ncache=local\nhttp-port="
            + port);
    configure("http-management-port=" + managementPort);
  }

  /** Adds lines to keycloak.conf. */
  public Keycloak configure(String lines) {
    callUnchecked(() ->
        Files.writeString(
            home.resolve("conf/keycloak.conf"), "\n" + lines + "\n", StandardOpenOption.APPEND));
    return this;
  }

  /** Adds options of ours, given without their prefix. */
  public Keycloak configureKeypulse(String lines) {
    return configure(
        lines
            .lines()
            .filter(line -> !line.isBlank())
            .map(line -> PREFIX + line)
            .collect(Collectors.joining("\n")));
  }

  /**
   * As a user who is not root, with a read-only directory, and a temporary one that forbids
   * execution.
   */
  public Keycloak lockDown() {
    Path temporary = Testbed.createDirectory("temporary");
    environment.merge("JAVA_OPTS_APPEND", " -Djava.io.tmpdir=" + temporary, String::concat);
    String script =
        "mount --bind . . && mount -o remount,bind,ro \"$PWD\" && cd \"$PWD\""
            + " && mount -t tmpfs -o noexec none \"$0\""
            + " && exec unshare --map-user=1000 --map-group=1000 \"$@\"";
    wrapper = List.of("unshare", "-rm", "bash", "-c", script, temporary.toString());
    return configure("db-url=jdbc:h2:mem:keycloak;NON_KEYWORDS=VALUE;DB_CLOSE_DELAY=-1");
  }

  public Program runCommand(String... arguments) {
    List<String> command = new ArrayList<>(wrapper);
    command.addAll(List.of("bash", "bin/kc.sh"));
    command.addAll(List.of(arguments));
    return new Program(home, environment, command);
  }

  public Keycloak start(String... arguments) {
    List<String> all = new ArrayList<>(List.of("start", "--optimized"));
    all.addAll(List.of(arguments));
    program = runCommand(all.toArray(String[]::new));
    program.awaitStart(
        "Keycloak", () -> requestToken("master", "admin", "admin").statusCode() == 200);
    adminToken = null;
    return this;
  }

  /** A realm with the listener, a quick password hash and the given further members. */
  public Rest createRealm(String name, String members) {
    admin.create(
        "",
        "{'realm': '%s', 'enabled': true, 'eventsListeners': ['keypulse'], 'passwordPolicy': 'hashAlgorithm(pbkdf2-sha256) and hashIterations(1)'%s}"
            .formatted(name, members.isEmpty() ? "" : ", " + members));
    // A token names the realms that its holder may manage.
    adminToken = null;
    return getRealmApi(name);
  }

  public Rest getRealmApi(String name) {
    return new Rest(admin.base() + "/" + name, admin.token());
  }

  public static String buildUserJson(String name) {
    return ("{'username': '%1$s', 'enabled': true, 'email': '%1$s@example.com', 'firstName':"
            + " 'First', 'lastName': 'Last', 'credentials': [{'type': 'password', 'value':"
            + " '%2$s'}]}")
        .formatted(name, PASSWORD);
  }

  public String createUser(String realm, String name) {
    return getRealmApi(realm).create("/users", buildUserJson(name));
  }

  public int logIn(String realm, String user) {
    return requestToken(realm, user, PASSWORD).statusCode();
  }

  public HttpResponse<String> requestToken(String realm, String user, String password) {
    return postForm(
        realm,
        "token",
        Map.of(
            "grant_type",
            "password",
            "client_id",
            "admin-cli",
            "username",
            user,
            "password",
            password));
  }

  /** Posts to one of a realm's OpenID Connect endpoints. */
  public HttpResponse<String> postForm(String realm, String endpoint, Map<String, String> fields) {
    String body =
        fields.entrySet().stream()
            .map(field -> field.getKey() + "=" + URLEncoder.encode(field.getValue(), UTF_8))
            .collect(Collectors.joining("&"));
    HttpRequest request =
        HttpRequest.newBuilder(
                URI.create(url + "/realms/" + realm + "/protocol/openid-connect/" + endpoint))
            .header("Content-Type", "application/x-www-form-urlencoded")
            .timeout(Testbed.TIMEOUT)
            .POST(BodyPublishers.ofString(body))
            .build();
    return callUnchecked(() -> Testbed.HTTP.send(request, BodyHandlers.ofString()));
  }

  @Override
  public void close() {
    if (program != null) {
      program.kill();
    }
    Testbed.deleteRecursively(home);
  }

  private synchronized String adminToken() {
    if (adminToken == null || System.nanoTime() - adminTokenTime > 20e9) {
      adminTokenTime = System.nanoTime();
      adminToken =
          Testbed.parseJson(requestToken("master", "admin", "admin").body().getBytes(UTF_8))
              .get("access_token")
              .asText();
    }
    return adminToken;
  }

  private static Map<String, String> baseEnvironment(Build build) {
    return Map.of(
        "JAVA_HOME",
        build.distribution().equals(OLDEST)
            ? System.getenv("TESTBED_OLDEST_JAVA")
            : System.getProperty("java.home"),
        "JAVA_OPTS_APPEND",
        Testbed.QUICK_START + " -Xms512m -Xcheck:jni",
        "KC_BOOTSTRAP_ADMIN_USERNAME",
        "admin",
        "KC_BOOTSTRAP_ADMIN_PASSWORD",
        "admin");
  }

  private static Path build(Build build) {
    Path home = Testbed.createDirectory("keycloak-build");
    Program.run(
        home,
        "tar",
        "xzf",
        Testbed.getDownloads(build.distribution()).get(0).toString(),
        "--strip-components=1");
    build
        .providers()
        .forEach(jar ->
            callUnchecked(
                () -> Files.copy(jar, home.resolve("providers").resolve(jar.getFileName()))));
    List<String> command = new ArrayList<>(List.of("bash", "bin/kc.sh", "build"));
    command.addAll(build.options().isEmpty() ? List.of("--db=dev-file") : build.options());
    Map<String, String> environment = new HashMap<>(baseEnvironment(build));
    environment.put(
        "JAVA_OPTS_APPEND", Testbed.QUICK_START + " -Xlog:library=info:file=build-libraries.log");
    new Program(home, environment, command).awaitSuccess();
    return home;
  }
}
