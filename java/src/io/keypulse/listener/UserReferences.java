package io.keypulse.listener;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.keypulse.bridge.Native;
import io.keypulse.bridge.SnapshotWriter;
import java.util.Map;
import org.keycloak.events.Event;
import org.keycloak.events.admin.AdminEvent;
import org.keycloak.events.admin.OperationType;

/**
 * Finds the ids of the users that Keycloak names in an event's details by user name only. Rust
 * derives the subject, the key and the actor from them.
 */
final class UserReferences {
  private UserReferences() {}

  /** An impersonation names the impersonator, and a token exchange its requested subject. */
  static void resolve(Event event, CapturedEvent capture, Lookups lookups) {
    Map<String, String> details = event.getDetails();
    if (details == null) {
      return;
    }
    String impersonator = details.get("impersonator");
    if (impersonator != null && !details.containsKey("impersonator_id")) {
      String realmName = details.getOrDefault("impersonator_realm", event.getRealmName());
      capture.actorUserId = lookups.findUserId(realmName, impersonator);
    }
    // In a failed request, the name is the caller's text.
    String requestedSubject = details.get("requested_subject");
    if (requestedSubject != null && event.getError() == null) {
      String userId = lookups.findUserId(event.getRealmName(), requestedSubject);
      // Keycloak has accepted the value, so it is an id if it is not a name.
      capture.subjectUserId =
          userId != null ? userId : lookups.confirmUserId(event.getRealmId(), requestedSubject);
    }
  }

  /** The path of a new organization member ends before the member's id. */
  static void resolve(AdminEvent event, CapturedEvent capture, Lookups lookups) {
    if (event.getOperationType() == OperationType.CREATE
        && "ORGANIZATION_MEMBERSHIP".equals(event.getResourceTypeAsString())) {
      Map<String, String> details = capture.getDetails();
      if (details != null && details.containsKey("username")) {
        capture.subjectUserId = lookups.findUserId(event.getRealmName(), details.get("username"));
      }
    }
  }

  /** Call {@code resolve} first. */
  static String getSubjectUserId(Event event, CapturedEvent capture) {
    return capture.subjectUserId != null ? capture.subjectUserId : event.getUserId();
  }

  /** Call {@code resolve} first. Rust knows which paths hold a user's id. */
  static String getSubjectUserId(AdminEvent event, CapturedEvent capture) {
    if (capture.subjectUserId != null) {
      return capture.subjectUserId;
    }
    SnapshotWriter query = new SnapshotWriter().beginEvent(SnapshotWriter.ADMIN, 0);
    query.writeText(SnapshotWriter.Field.RESOURCE_PATH, event.getResourcePath()).endEvent();
    byte[] id = Native.findSubjectUserId(query.getBytes(), query.getLength());
    return id.length == 0 ? null : new String(id, UTF_8);
  }
}
