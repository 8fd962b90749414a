package io.keypulse.listener;

import java.util.Arrays;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.ModelException;
import org.keycloak.provider.InvalidationHandler.InvalidableObjectType;
import org.keycloak.provider.InvalidationHandler.ObjectType;

/**
 * Fails a request whose transaction became rollback-only during one of our look-ups. Keycloak would
 * roll it back silently when the session closes, and still send the 2xx response.
 *
 * <p>Keycloak swallows exceptions from listeners, from {@code rollback()} and from {@code
 * Provider.close()}. One callback remains: after it has released everything else, {@code
 * KeycloakSession.close()} repeats the session's {@code PROVIDER_FACTORY} invalidations, and an
 * exception from a handler reaches the caller.
 */
final class RollbackGuard {
  /** The id in the invalidation. It names no provider factory, so other handlers ignore it. */
  private static final Object INVALIDATION_ID = RollbackGuard.class;

  private static final String ATTRIBUTE = RollbackGuard.class.getName();

  private RollbackGuard() {}

  static void failOnClose(KeycloakSession session) {
    if (session.getAttribute(ATTRIBUTE) == null) {
      // This also calls the handlers at once, so the attribute is set afterwards.
      session.invalidate(ObjectType.PROVIDER_FACTORY, INVALIDATION_ID);
      session.setAttribute(ATTRIBUTE, true);
    }
  }

  static void handleInvalidation(
      KeycloakSession session, InvalidableObjectType type, Object[] ids) {
    if (type == ObjectType.PROVIDER_FACTORY
        && Arrays.asList(ids).contains(INVALIDATION_ID)
        && session.getAttribute(ATTRIBUTE) != null) {
      throw new ModelException(
          "Transaction rolled back: a database error occurred in a Keypulse look-up");
    }
  }
}
