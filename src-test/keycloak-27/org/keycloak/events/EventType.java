package org.keycloak.events;

/** A stub with the binary shape that this type has on Keycloak's main branch. */
public interface EventType {
  EventType LOGIN = BuiltinEventType.LOGIN;
  EventType CLIENT_LOGIN = BuiltinEventType.CLIENT_LOGIN;
  EventType CLIENT_LOGIN_ERROR = BuiltinEventType.CLIENT_LOGIN_ERROR;

  String name();

  static EventType valueOf(String name) {
    return EventTypeRegistry.TYPES.get(name);
  }

  static EventType[] values() {
    return EventTypeRegistry.TYPES.values().toArray(new EventType[0]);
  }
}
