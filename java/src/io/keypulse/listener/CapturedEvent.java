package io.keypulse.listener;

import io.keypulse.bridge.EventTypes;
import io.keypulse.bridge.SnapshotWriter;
import io.keypulse.bridge.SnapshotWriter.Field;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.keycloak.events.Event;
import org.keycloak.events.admin.AdminEvent;
import org.keycloak.events.admin.AuthDetails;
import org.keycloak.events.admin.ResourceType;

/** Copies one event while {@code onEvent} runs, since Keycloak reuses the object. */
public final class CapturedEvent {
  /** The engine's error message and {@code docs/guarantees.md} name this limit too. */
  private static final int MAX_EVENT_BYTES = 32 << 20;

  private static final boolean HAS_DETAILS = hasAdminEventGetter("getDetails");
  private static final boolean HAS_RESOURCE_ID = hasAdminEventGetter("getResourceId");

  int flags;
  String clientName;
  String traceParent;
  String subjectUserId;
  String actorUserId;
  List<Map.Entry<String, String>> user;

  private final Event event;
  private final AdminEvent adminEvent;
  private final String representation;

  public CapturedEvent(Event event) {
    this.event = event;
    this.adminEvent = null;
    this.representation = null;
  }

  CapturedEvent(AdminEvent adminEvent, boolean withRepresentation) {
    this.event = null;
    this.adminEvent = adminEvent;
    this.representation =
        withRepresentation || isClientImport(adminEvent) ? adminEvent.getRepresentation() : null;
    flags =
        SnapshotWriter.ADMIN
            | (adminEvent.getAuthDetails() == null ? 0 : SnapshotWriter.HAS_AUTH_DETAILS)
            | (HAS_DETAILS ? SnapshotWriter.DECLARES_DETAILS : 0)
            | (HAS_RESOURCE_ID ? SnapshotWriter.DECLARES_RESOURCE_ID : 0);
  }

  static String getTypeName(Event event) {
    return EventTypes.getName(event.getType());
  }

  public static String getTypeName(AdminEvent event) {
    boolean isComplete = event.getResourceType() != null && event.getOperationType() != null;
    return isComplete
        ? event.getResourceType().name() + "_" + event.getOperationType().name()
        : null;
  }

  /**
   * Returns null if the event has no details, or if this Keycloak's admin events cannot have any.
   */
  Map<String, String> getDetails() {
    if (event != null) {
      return event.getDetails();
    }
    return HAS_DETAILS ? adminEvent.getDetails() : null;
  }

  /**
   * Over a size limit, writes only the header, so that Rust can match routes and then reject the
   * transaction or count the loss.
   */
  public void writeTo(SnapshotWriter out) {
    Map<String, String> details = getDetails();
    if ((flags & SnapshotWriter.TRANSACTION_TOO_LARGE) == 0) {
      long characters = countCharacters(details);
      if (characters <= MAX_EVENT_BYTES) {
        out.preallocate((int) characters);
        writeHeader(out)
            .writePairs(Field.DETAILS, details == null ? null : details.entrySet())
            .writeText(Field.REPRESENTATION, representation)
            .writeText(Field.TRACE_PARENT, traceParent)
            .writePairs(Field.USER, user);
        if (out.getCurrentEventSize() <= MAX_EVENT_BYTES) {
          out.endEvent();
          return;
        }
      }
      flags |= SnapshotWriter.EVENT_TOO_LARGE;
    }
    writeHeader(out).endEvent();
  }

  /** A lower bound for the encoded size, computed without copying. */
  private long countCharacters(Map<String, String> details) {
    long count = getLength(representation);
    if (event != null) {
      count +=
          getLength(event.getId()) + getLength(event.getUserId()) + getLength(event.getSessionId());
      count += getLength(event.getIpAddress()) + getLength(event.getClientId());
    }
    if (details != null) {
      for (Map.Entry<String, String> detail : details.entrySet()) {
        count += getLength(detail.getKey()) + getLength(detail.getValue());
      }
    }
    return count;
  }

  private static long getLength(String text) {
    return text == null ? 0 : text.length();
  }

  private SnapshotWriter writeHeader(SnapshotWriter out) {
    return (event != null ? writeUserHeader(out) : writeAdminHeader(out))
        .writeText(Field.SUBJECT_USER_ID, subjectUserId)
        .writeText(Field.ACTOR_USER_ID, actorUserId);
  }

  private SnapshotWriter writeUserHeader(SnapshotWriter out) {
    return out.beginEvent(flags, event.getTime())
        .writeText(Field.ID, event.getId())
        .writeText(Field.TYPE, getTypeName(event))
        .writeText(Field.REALM_ID, event.getRealmId())
        .writeText(Field.REALM_NAME, event.getRealmName())
        .writeText(Field.CLIENT_ID, event.getClientId())
        .writeText(Field.USER_ID, event.getUserId())
        .writeText(Field.SESSION_ID, event.getSessionId())
        .writeText(Field.IP_ADDRESS, event.getIpAddress())
        .writeText(Field.ERROR, event.getError());
  }

  private SnapshotWriter writeAdminHeader(SnapshotWriter out) {
    out.beginEvent(flags, adminEvent.getTime())
        .writeText(Field.ID, adminEvent.getId())
        .writeText(Field.TYPE, getTypeName(adminEvent))
        .writeText(Field.REALM_ID, adminEvent.getRealmId())
        .writeText(Field.REALM_NAME, adminEvent.getRealmName())
        .writeText(Field.RESOURCE_TYPE, getName(adminEvent.getResourceType()))
        .writeText(Field.RESOURCE_TYPE_AS_STRING, adminEvent.getResourceTypeAsString())
        .writeText(Field.OPERATION, getName(adminEvent.getOperationType()))
        .writeText(Field.RESOURCE_PATH, adminEvent.getResourcePath())
        .writeText(Field.RESOURCE_ID, HAS_RESOURCE_ID ? adminEvent.getResourceId() : null)
        .writeText(Field.ERROR, adminEvent.getError())
        .writeText(Field.CLIENT_NAME, clientName);
    AuthDetails actor = adminEvent.getAuthDetails();
    if (actor != null) {
      out.writeText(Field.AUTH_REALM_ID, actor.getRealmId())
          .writeText(Field.AUTH_REALM_NAME, actor.getRealmName())
          .writeText(Field.CLIENT_ID, actor.getClientId())
          .writeText(Field.USER_ID, actor.getUserId())
          .writeText(Field.IP_ADDRESS, actor.getIpAddress());
    }
    return out;
  }

  /**
   * A partial import reports clients and client roles alike, so Rust needs the representation to
   * find the type. Routes still send it only if the realm includes representations.
   */
  private static boolean isClientImport(AdminEvent event) {
    return event.getResourceType() == ResourceType.REALM
        && event.getResourcePath() != null
        && event.getResourcePath().startsWith("clients/");
  }

  private static String getName(Enum<?> constant) {
    return constant == null ? null : constant.name();
  }

  private static boolean hasAdminEventGetter(String getter) {
    return Arrays.stream(AdminEvent.class.getMethods())
        .anyMatch(method -> method.getName().equals(getter));
  }
}
