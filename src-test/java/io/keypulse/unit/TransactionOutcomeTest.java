package io.keypulse.unit;

import static io.keypulse.testbed.EventSink.IN_DOUBT;
import static io.keypulse.testbed.FakeTransactionManager.createParticipant;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.keypulse.testbed.EventSink;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.FakeTransactionManager;
import io.keypulse.testbed.Node;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.keycloak.events.Event;

/** Every way in which a transaction can end, with an event at every point of its life. */
class TransactionOutcomeTest {
  private static final Runnable NO_OP = () -> {};
  private static final Runnable THROW =
      () -> {
        throw new IllegalStateException("participant failed");
      };

  /** {@code suffix} is null if the events must not be published. */
  enum Ending {
    COMMIT(""),
    MAIN_PARTICIPANT_FAILS(""),
    AFTER_COMPLETION_PARTICIPANT_FAILS(""),
    COMMIT_REPLY_LOST(IN_DOUBT),
    COMMIT_COMPLETION_UNKNOWN(IN_DOUBT),
    COMMIT_VIOLATES_DEFERRED_CONSTRAINT(null),
    COMMIT_SERIALIZATION_FAILURE(null),
    FLUSH_FAILS(null),
    PREPARE_PARTICIPANT_FAILS(null),
    ROLLBACK_ONLY(null),
    EXPLICIT_ROLLBACK(null);

    private final String suffix;

    Ending(String suffix) {
      this.suffix = suffix;
    }
  }

  enum Phase {
    BEFORE_COMPLETION,
    PREPARE,
    FLUSH,
    MAIN_PARTICIPANT,
    AFTER_COMPLETION,
    AFTER_CLOSE
  }

  private final EventSink sink = new EventSink();
  private final Node node = new Node(sink.getSettings());
  private final List<String> emitted = new ArrayList<>();

  static Stream<Arguments> getCases() {
    return Stream.of(Ending.values())
        .flatMap(ending -> Stream.of(Arguments.of(ending, true), Arguments.of(ending, false)));
  }

  @AfterEach
  void close() {
    node.close();
    sink.close();
  }

  @ParameterizedTest
  @MethodSource("getCases")
  void eventsShareTheOutcomeOfTheirTransaction(Ending ending, boolean rejectsLateEnlistment) {
    // Each phase has a turn as that of the first event, which decides whether we can enlist.
    for (Phase first : Phase.values()) {
      FakeTransactionManager request = new FakeTransactionManager();
      request.rejectsLateEnlistment = rejectsLateEnlistment;
      for (Phase phase : Phase.values()) {
        if (phase.compareTo(first) >= 0) {
          scheduleEvent(request, phase, first + "/" + phase);
        }
      }
      endTransaction(request, ending);
      emit(request, first + "/" + Phase.AFTER_CLOSE);
    }
    List<String> expected =
        ending.suffix == null
            ? List.of()
            : emitted.stream().map(label -> label + ending.suffix).toList();
    assertEquals(expected, awaitPublished());
    assertEquals(0, node.factory.getEngine().getLostEventCount());
  }

  @Test
  void countsEventLostToJavaError() {
    node.commit(
        new Event() {
          @Override
          public String getIpAddress() {
            throw new NoSuchMethodError("getIpAddress");
          }
        });
    assertEquals(1, node.factory.getEngine().getLostEventCount());
  }

  @Test
  void countsEventsLostToPanicInPrepare() {
    try (EventSink otherSink = new EventSink()) {
      Node broken = new Node(otherSink.getSettings());
      FakeTransactionManager request = new FakeTransactionManager();
      for (int index = 0; index < 3; index++) {
        broken.factory.create(request.session).onEvent(Events.createLogin());
      }
      // Each call with a released handle panics.
      broken.simulateCrash();
      request.closeSession();
      assertEquals(3, broken.factory.getEngine().getLostEventCount());
    }
  }

  private void scheduleEvent(FakeTransactionManager request, Phase phase, String label) {
    Runnable emit = () -> emit(request, label);
    switch (phase) {
      case BEFORE_COMPLETION -> emit.run();
      case PREPARE -> request.enlistPrepare(createParticipant(emit, NO_OP));
      case FLUSH -> request.runDuringCommit(emit);
      case MAIN_PARTICIPANT -> request.enlist(createParticipant(emit, emit));
      case AFTER_COMPLETION -> request.enlistAfterCompletion(createParticipant(emit, emit));
      default -> {}
    }
  }

  private static void endTransaction(FakeTransactionManager request, Ending ending) {
    switch (ending) {
      case MAIN_PARTICIPANT_FAILS -> request.enlist(createParticipant(THROW, NO_OP));
      case AFTER_COMPLETION_PARTICIPANT_FAILS ->
          request.enlistAfterCompletion(createParticipant(THROW, NO_OP));
      case COMMIT_REPLY_LOST -> request.getDatabase().failCommitWith("08006");
      case COMMIT_COMPLETION_UNKNOWN -> request.getDatabase().failCommitWith("40003");
      case COMMIT_VIOLATES_DEFERRED_CONSTRAINT -> request.getDatabase().failCommitWith("23505");
      case COMMIT_SERIALIZATION_FAILURE -> request.getDatabase().failCommitWith("40001");
      case FLUSH_FAILS -> request.runDuringCommit(THROW);
      case PREPARE_PARTICIPANT_FAILS -> request.enlistPrepare(createParticipant(THROW, NO_OP));
      case ROLLBACK_ONLY -> request.setRollbackOnly();
      case EXPLICIT_ROLLBACK -> request.rollback();
      default -> {}
    }
    if (List.of(Ending.COMMIT, Ending.ROLLBACK_ONLY, Ending.EXPLICIT_ROLLBACK).contains(ending)) {
      request.closeSession();
    } else {
      assertThrows(IllegalStateException.class, request::closeSession);
    }
  }

  private void emit(FakeTransactionManager request, String label) {
    emitted.add(label);
    node.factory.create(request.session).onEvent(Events.createLogin("shop", label));
  }

  private List<String> awaitPublished() {
    node.commit(Events.createLogin("shop", "last"));
    return sink.awaitLabelsBefore("last", body -> body.get("userId").asText());
  }
}
