package io.keypulse.testbed;

import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A PostgreSQL server. The scripts say where its programs are. */
public final class Postgres implements AutoCloseable {
  public final int port = Testbed.findFreePort();
  public final String url = buildUrl(port);

  private final Path directory = Testbed.createDirectory("postgres");
  private final Program program;

  public Postgres() {

    run("initdb", "-D", "data", "-U", "postgres", "--auth=trust", "--no-sync").awaitSuccess();
    program =
        run(
            "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            String.valueOf(port),
            "-k",
            "",
            "-c",
            "fsync=off");
    program.awaitStart("PostgreSQL", () -> !queryColumn("select 1").isEmpty());
  }

  public static String buildUrl(int port) {
    return "jdbc:postgresql://127.0.0.1:" + port + "/postgres?user=postgres";
  }

  public void execute(String statements) throws SQLException {
    try (Connection connection = DriverManager.getConnection(url)) {
      connection.createStatement().execute(statements);
    }
  }

  public Set<String> queryColumn(String query) throws SQLException {
    Set<String> values = new HashSet<>();
    try (Connection connection = DriverManager.getConnection(url);
        ResultSet rows = connection.createStatement().executeQuery(query)) {
      while (rows.next()) {
        values.add(rows.getString(1));
      }
    }
    return values;
  }

  @Override
  public void close() {
    program.sendSignal("INT");
    program.awaitExit();
  }

  private Program run(String name, String... arguments) {
    // PostgreSQL refuses to run as root.
    boolean isRoot = System.getProperty("user.name").equals("root");
    List<String> command =
        new ArrayList<>(isRoot ? List.of("unshare", "--user", "--map-user=65534") : List.of());
    command.add(Path.of(System.getenv().getOrDefault("TESTBED_POSTGRES", ""), name).toString());
    command.addAll(List.of(arguments));
    return new Program(directory, Map.of("LC_ALL", "C"), command);
  }
}
