package org.keycloak.events;

/** A few of the built-in types. */
public enum BuiltinEventType implements EventType {
  LOGIN,
  CLIENT_LOGIN,
  CLIENT_LOGIN_ERROR
}
