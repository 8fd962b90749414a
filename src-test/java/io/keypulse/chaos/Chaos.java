package io.keypulse.chaos;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Postgres;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.Testbed;
import java.net.http.HttpResponse;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Message;

/**
 * {@code scripts/chaos}. Each worker makes one request at a time: it logs its user in, or adds a
 * role to its client, which the database keeps or rejects.
 */
final class Chaos {
  private static final String TOPIC = "keycloak-events";
  private static final int WORKERS = 4;

  enum Fault {
    KILL_KEYCLOAK,
    KILL_BROKER,
    FREEZE_BROKER,
    CUT_OFF_BROKER,
    CUT_OFF_DATABASE,
    KILL_BOTH
  }

  record Result(
      long confirmed,
      int stored,
      int rejected,
      int lost,
      int phantom,
      int outOfOrder,
      int inDoubt,
      Map<Fault, Integer> duplicates) {
    boolean isClean() {
      return lost + phantom + outOfOrder == 0;
    }
  }

  private final Pulsar pulsar = new Pulsar().withRetention();
  private final Keycloak keycloak =
      new Keycloak(Keycloak.Build.of(Keycloak.NEWEST, "--db=postgres"));

  /** Role names and session ids, each with its sequence number among its worker's requests. */
  private final Map<String, Long> sequenceNumbers = new ConcurrentHashMap<>();

  private final Set<String> confirmed = ConcurrentHashMap.newKeySet();
  private final Set<String> rejected = ConcurrentHashMap.newKeySet();
  private final TreeMap<Long, Fault> faultsByTime = new TreeMap<>();
  private volatile boolean isFinished;

  public static void main(String[] arguments) throws Exception {
    System.out.println("Seed " + arguments[1]);
    Result result = new Chaos().run(Integer.parseInt(arguments[0]), Long.parseLong(arguments[1]));
    System.out.println(result);
    System.exit(result.isClean() ? 0 : 1);
  }

  Result run(int rounds, long seed) throws Exception {
    Random random = new Random(seed);
    try (Postgres database = new Postgres();
        Relay databaseRelay = new Relay(Testbed.findFreePort(), database.port).open();
        Relay brokerRelay = pulsar.start().createRelay().open();
        keycloak) {
      keycloak.environment.put("KC_DB_URL", Postgres.buildUrl(databaseRelay.port));
      keycloak.configureKeypulse(pulsar.getRelaySettings("") + "send-timeout-seconds=2").start();
      Rest realm = keycloak.createRealm("shop", "");
      List<Thread> workers =
          IntStream.range(0, WORKERS)
              .mapToObj(number -> createWorker(realm, number, seed))
              .toList();
      workers.forEach(Thread::start);
      List<Fault> remainingFaults = new ArrayList<>();
      for (int round = 1; round <= rounds; round++) {
        if (remainingFaults.isEmpty()) {
          remainingFaults.addAll(List.of(Fault.values()));
          Collections.shuffle(remainingFaults, random);
        }
        int before = confirmed.size();
        Testbed.waitUntil("load", () -> confirmed.size() > before + 20);
        Testbed.sleepMillis(random.nextInt(1500));
        System.out.printf(
            "Round %d of %d: %s, after %d confirmed requests%n",
            round, rounds, remainingFaults.get(0), confirmed.size());
        injectFault(
            remainingFaults.remove(0), brokerRelay, databaseRelay, 500 + random.nextInt(3000));
      }
      isFinished = true;
      for (Thread worker : workers) {
        worker.join();
      }
      // The pool may still hold connections that were cut.
      Testbed.waitUntil(
          "the last request",
          () -> realm.tryCall("POST", "/groups", "{'name': 'last'}").statusCode() == 201);
      pulsar.findMessage(TOPIC, message -> message.getProperty("eventtype").equals("GROUP_CREATE"));
      keycloak.program.stop();
      return verifyTopic(
          pulsar.readMessages(TOPIC, 1),
          database.queryColumn("select name from keycloak_role where name like 'chaos-%'"));
    } finally {
      isFinished = true;
      pulsar.program.kill();
    }
  }

  private void injectFault(Fault fault, Relay brokerRelay, Relay databaseRelay, int millis) {
    faultsByTime.put(System.currentTimeMillis(), fault);
    switch (fault) {
      case KILL_KEYCLOAK -> {
        keycloak.program.kill();
        keycloak.start();
      }
      case KILL_BROKER -> {
        pulsar.program.kill();
        pulsar.start();
      }
      case FREEZE_BROKER -> {
        pulsar.program.sendSignal("STOP");
        Testbed.sleepMillis(millis);
        pulsar.program.sendSignal("CONT");
      }
      case CUT_OFF_BROKER -> {
        brokerRelay.holdsReplies = true;
        Testbed.sleepMillis(millis / 4);
        brokerRelay.close();
        brokerRelay.holdsReplies = false;
        Testbed.sleepMillis(millis);
        brokerRelay.open();
      }
      case CUT_OFF_DATABASE -> {
        // First new roles commit without their replies arriving, and then the database is
        // unreachable.
        int rejectedCount = rejected.size();
        databaseRelay.cutConnectionsAt("chaos-", "COMMIT");
        Testbed.waitUntil("lost replies", () -> rejected.size() >= rejectedCount + 2 * WORKERS);
        databaseRelay.close();
        Testbed.sleepMillis(millis);
        databaseRelay.open();
      }
      default -> {
        pulsar.program.kill();
        Testbed.sleepMillis(millis);
        keycloak.program.kill();
        CompletableFuture<Pulsar> starting = CompletableFuture.supplyAsync(pulsar::start);
        keycloak.start();
        starting.join();
      }
    }
  }

  private Thread createWorker(Rest realm, int number, long seed) {
    String user = "worker" + number;
    keycloak.createUser("shop", user);
    String roles =
        "/clients/" + realm.create("/clients", "{'clientId': '" + user + "'}") + "/roles";
    Random random = new Random(seed + number);
    return new Thread(() -> {
      for (long sequenceNumber = 0; !isFinished; sequenceNumber++) {
        try {
          if (random.nextInt(3) == 0) {
            logIn(user, sequenceNumber);
          } else {
            addRole(
                realm,
                roles,
                "chaos-" + number + "-" + sequenceNumber,
                sequenceNumber,
                random.nextInt(20) == 0);
          }
        } catch (RuntimeException keycloakUnavailable) {
          Testbed.sleepMillis(300);
        }
      }
    });
  }

  private void logIn(String user, long sequenceNumber) {
    HttpResponse<String> reply = keycloak.requestToken("shop", user, Keycloak.PASSWORD);
    if (reply.statusCode() == 200) {
      String session = Testbed.parseJson(reply.body()).get("session_state").asText();
      sequenceNumbers.put(session, sequenceNumber);
      confirmed.add(session);
    }
  }

  private void addRole(
      Rest realm, String roles, String name, long sequenceNumber, boolean isTooLong) {
    sequenceNumbers.put(name, sequenceNumber);
    String role =
        "{'name': '%s', 'description': '%s'}".formatted(name, "x".repeat(isTooLong ? 400 : 1));
    (realm.tryCall("POST", roles, role).statusCode() == 201 ? confirmed : rejected).add(name);
  }

  private Result verifyTopic(List<Message<byte[]>> messages, Set<String> stored) {
    Set<String> ids = new HashSet<>();
    Set<String> missing = new HashSet<>(confirmed);
    missing.addAll(stored);
    Map<String, Long> lastSequenceNumbers = new HashMap<>();
    Map<Fault, Integer> duplicates = new TreeMap<>();
    int phantom = 0;
    int outOfOrder = 0;
    int inDoubt = 0;
    for (Message<byte[]> message : messages) {
      JsonNode body = Events.parseBody(message);
      boolean isRole = message.getProperty("eventtype").equals("CLIENT_ROLE_CREATE");
      String name =
          isRole
              ? body.get("resourcePath").asText().replaceAll(".*/", "")
              : body.path("sessionId").asText();
      boolean isInDoubt = message.hasProperty("indoubt");
      phantom += isRole && !stored.contains(name) && !isInDoubt ? 1 : 0;
      missing.remove(name);
      if (ids.add(body.get("id").asText())) {
        inDoubt += isInDoubt ? 1 : 0;
        // A login whose reply was cut off has no sequence number.
        Long sequenceNumber = sequenceNumbers.get(name);
        Long last =
            sequenceNumber == null
                ? null
                : lastSequenceNumbers.put(message.getKey(), sequenceNumber);
        outOfOrder += last != null && last > sequenceNumber ? 1 : 0;
      } else {
        duplicates.merge(findCausingFault(message), 1, Integer::sum);
      }
    }
    return new Result(
        confirmed.size(),
        stored.size(),
        rejected.size(),
        missing.size(),
        phantom,
        outOfOrder,
        inDoubt,
        duplicates);
  }

  /** A batch that is sent again keeps its first time, which may be just before the fault. */
  private Fault findCausingFault(Message<byte[]> duplicate) {
    long time = Math.max(duplicate.getPublishTime() + 100, faultsByTime.firstKey());
    return faultsByTime.floorEntry(time).getValue();
  }
}
